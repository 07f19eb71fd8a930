"""Several models on one cluster, each with a rate and a deadline, as one integer program.

No host or link may be busy for more than all of the time. Waiting for one is not counted.
"""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Literal

from latpred.errors import ClusterError
from latpred.placement.cost import Cost, cost_of
from latpred.placement.problem import Objective, Placement, Problem, Route
from latpred.placement.solvers.choice import solve
from latpred.placement.solvers.integer_program import MOST_VARIABLES, Placing, Program, Sum, size_of
from latpred.placement.solvers.numbers import Numbers
from latpred.placement.stages import loads_of

WorkloadObjective = Literal["delay", "energy", "cost"]
_SLACK = 1 + 1e-6


@dataclass(frozen=True)
class Job:
    name: str
    problem: Problem
    rate: float  # frames a second
    deadline_ms: float = inf


@dataclass(frozen=True)
class Workload:
    """Its value is a frame's mean delay in ms, the mean power in mW, or the price of an hour."""

    jobs: Sequence[Job]
    objective: WorkloadObjective
    prices_per_hour: Mapping[str, float] = field(default_factory=dict)  # of a host's busy time
    prices_per_gb: Mapping[Route, float] = field(default_factory=dict)

    def priced(self, job: Job) -> tuple[Problem, Objective, float]:
        """A problem, an objective and a factor that give the job's part of the value."""
        if self.objective == "delay":
            return job.problem, "latency", job.rate / sum(other.rate for other in self.jobs)
        if self.objective == "energy":
            return job.problem, "energy", job.rate
        # Money is spent as energy is: at a rate, while busy. A link carries 0.45 GB an hour for
        # each Mbit/s.
        links = {
            route: replace(
                x, send_mw=self.prices_per_gb.get(route, 0) * x.mbps * 0.45, receive_mw=0
            )
            for route, x in job.problem.links.items()
        }
        return replace(job.problem, links=links, power_mw=self.prices_per_hour), "energy", job.rate

    def value_of(self, placements: Sequence[Placement]) -> float:
        priced = zip(map(self.priced, self.jobs), placements, strict=True)
        return sum(factor * cost_of(x, where).value(goal) for (x, goal, factor), where in priced)

    def costs_of(self, placements: Sequence[Placement]) -> list[Cost]:
        return [cost_of(job.problem, x) for job, x in zip(self.jobs, placements, strict=True)]

    def utilisation(self, costs: Sequence[Cost]) -> dict[str, float]:
        shares: dict[str, float] = defaultdict(float)
        for job, cost in zip(self.jobs, costs, strict=True):
            for resource, ms in loads_of(cost).items():
                shares[resource] += job.rate * ms / 1000
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    def excess(self, placements: Sequence[Placement]) -> float:
        """How far the placements are from meeting every constraint; zero if they do."""
        costs, held = self.costs_of(placements), dict[str, float]()
        for job, placement in zip(self.jobs, placements, strict=True):
            kept = {
                (placement[u.name], x): n for u in job.problem.units for x, n in u.weights.items()
            }
            for (host, _), size in kept.items():
                held[host] = held.get(host, 0) + size
        memory = self.jobs[0].problem.memory_bytes
        shares = [*self.utilisation(costs).values(), *(n / memory[x] for x, n in held.items() if n)]
        shares += [x.latency_ms / job.deadline_ms for job, x in zip(self.jobs, costs, strict=True)]
        return sum(max(share - _SLACK, 0) for share in shares) + sum(bool(x.fault) for x in costs)


def place_together(workload: Workload, seconds: float) -> tuple[list[Placement], float]:
    """Each job's placement, and a lower bound on their value."""
    end, jobs = time.monotonic() + seconds, workload.jobs
    each_s, fastest, cheapest, bound = seconds / (6 * len(jobs)), [], [], 0.0
    for job in jobs:
        try:
            quick = solve(job.problem, "latency", None, each_s)
        except ClusterError as error:
            raise ClusterError(f"{job.name}: {error}") from error
        if quick.bound > job.deadline_ms * _SLACK:
            raise ClusterError(
                f"{job.name} cannot meet its deadline of {job.deadline_ms:g} ms: even alone it "
                f"takes {quick.bound:.4g} ms. Allow that, or use faster hosts or links."
            )
        problem, objective, factor = workload.priced(job)
        cheap = quick if objective == "latency" else solve(problem, objective, None, each_s)
        fastest.append(quick.placement_of(quick.best))
        cheapest.append(cheap.placement_of(cheap.best))
        bound += factor * cheap.bound
    found = [placements for placements in (cheapest, fastest) if not workload.excess(placements)]
    if not found or workload.value_of(found[0]) > bound * _SLACK:
        scale = bound or workload.value_of(fastest)
        placements, joint_bound = _jointly(workload, 0.9 * (end - time.monotonic()), scale)
        found += [placements] if placements and not workload.excess(placements) else []
        if not found:
            raise ClusterError(_why_none(workload, joint_bound == inf, min(seconds, 2)))
        bound = max(bound, joint_bound if joint_bound < inf else 0)
    best = min(found, key=workload.value_of)
    value = workload.value_of(best)
    return best, value if value <= bound * _SLACK**10 else bound


def _jointly(workload: Workload, seconds: float, scale: float) -> tuple[list[Placement], float]:
    program, goal, placings = Program(), Sum(), []
    busy: dict[object, Sum] = defaultdict(dict)
    held: dict[str, Sum] = defaultdict(dict)
    timed = [Numbers(job.problem, "latency") for job in workload.jobs]
    if sum(map(size_of, timed)) > MOST_VARIABLES:
        return [], 0.0
    for job, numbers in zip(workload.jobs, timed, strict=True):
        placings.append(placing := Placing(program, numbers))
        problem, objective, factor = workload.priced(job)
        goal |= {x: factor * cost for x, cost in placing.total(Numbers(problem, objective)).items()}
        if job.deadline_ms < inf:
            program.limit(placing.total(numbers), job.deadline_ms)
        hosts = job.problem.hosts
        for where, load in placing.loads(Numbers(job.problem, "throughput")).items():
            resource = hosts[where] if isinstance(where, int) else tuple(hosts[x] for x in where)
            busy[resource] |= {x: job.rate * ms for x, ms in load.items()}
        for index, (host, room) in enumerate(job.problem.memory_bytes.items()):
            held[host] |= placing.held_bytes(index) if room < inf else {}
    for load in busy.values():
        program.limit(load, 1000)
    for host, weights in held.items():
        if weights:
            program.limit(weights, workload.jobs[0].problem.memory_bytes[host])
    result = program.minimise(goal, seconds, scale)
    if result.values is None:
        return [], result.bound
    return [
        {
            unit.name: job.problem.hosts[host]
            for unit, host in zip(job.problem.units, placing.hosts_in(result.values), strict=True)
        }
        for job, placing in zip(workload.jobs, placings, strict=True)
    ], result.bound


def _why_none(workload: Workload, is_proven: bool, seconds: float) -> str:
    if not is_proven:
        return (
            "No placement of all the models was found, nor proven impossible. Give a longer "
            "--time-limit, ease a deadline, or place fewer models at once."
        )
    relaxed = [replace(job, deadline_ms=inf) for job in workload.jobs]
    if _jointly(replace(workload, jobs=relaxed), seconds, 1)[0]:
        return "The models cannot all meet their deadlines while they share the hosts. Ease one."
    idle = [replace(job, rate=1e-9) for job in relaxed]
    if _jointly(replace(workload, jobs=idle), seconds, 1)[0]:
        return "The hosts and links cannot keep up with these rates. Lower a rate, or add a host."
    return "The models' weights do not fit the hosts' memory together. Raise memory_mb."
