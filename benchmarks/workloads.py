"""Several models on one cluster: the integer program against a swarm-and-genetic search.

The search is in the manner of SPSO-GA (Chen et al., 2022): each particle mutates, and crosses with
its own best and with the swarm's. Both get the same time. The hosts are what-if estimates.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from math import inf
from random import Random

from latpred.errors import ClusterError
from latpred.loading.models import load_model
from latpred.placement.building import build_problem
from latpred.placement.cluster import Cluster, Host
from latpred.placement.problem import Link, Placement
from latpred.placement.workload import Job, Workload, place_together

_SECONDS, _PARTICLES = 5, 60
_MODELS = ("alexnet", "squeezenet", "mobilenet_v1", "resnet18", "vgg16,resolution=96")


def _workload(seed: int) -> Workload:
    random = Random(seed)
    speeds = {
        "camera": (3, 2500),
        "phone": (8, 3500),
        "edge": (40, 30_000),
        "cloud": (300, 150_000),
    }
    hosts = {name: Host(float(speed), power_mw=mw) for name, (speed, mw) in speeds.items()}
    links = {
        route: Link(50, 15, 1500) if "cloud" in route else Link(300, 2, 800)
        for route in permutations(hosts, 2)
    }
    cluster, jobs = Cluster(hosts, links, "camera", "camera"), []
    for name in random.sample(_MODELS, 3):
        source = random.choice(("camera", "phone"))
        built = build_problem(
            load_model(f"zoo:{name}"), replace(cluster, source=source, sink=source)
        )
        jobs.append(Job(name, built.problem, random.uniform(3, 12), random.uniform(90, 250)))
    return Workload(jobs, "energy")


def _swarm(workload: Workload, seconds: float) -> float:
    random, end = Random(0), time.monotonic() + seconds
    hosts = workload.jobs[0].problem.hosts
    length = sum(len(job.problem.units) for job in workload.jobs)

    def fitness(genes: Sequence[str]) -> tuple[float, float]:
        remaining = iter(genes)
        placed: list[Placement] = [
            {unit.name: next(remaining) for unit in job.problem.units} for job in workload.jobs
        ]
        return workload.excess(placed), workload.value_of(placed)

    def crossed(genes: list[str], other: list[str]) -> list[str]:
        start, stop = sorted(random.sample(range(length + 1), 2))
        return genes[:start] + other[start:stop] + genes[stop:]

    # Starting from, and mutating, whole runs of units spares it placements that are all cuts.
    particles = [[random.choice(hosts)] * length for _ in range(_PARTICLES)]
    bests = [(fitness(genes), genes) for genes in particles]
    while time.monotonic() < end:
        leader = min(bests)[1]
        for index, genes in enumerate(particles):
            genes = crossed(crossed(genes, bests[index][1]), leader)
            start, count = random.randrange(length), round(random.paretovariate(0.8))
            genes[start : start + count] = [random.choice(hosts)] * min(count, length - start)
            particles[index], bests[index] = genes, min(bests[index], (fitness(genes), genes))
    excess, value = min(bests)[0]
    return inf if excess else value


def main() -> None:
    print(f"Least mean power in mW, for three models on four hosts, in {_SECONDS} s each way.")
    for seed in range(6):
        workload, start = _workload(seed), time.monotonic()
        try:
            placements, bound = place_together(workload, _SECONDS)
        except ClusterError as error:
            print(f"{seed}: {error}")
            continue
        seconds, value = time.monotonic() - start, workload.value_of(placements)
        swarm = _swarm(workload, _SECONDS)
        print(
            f"{seed}: {value:.0f} in {seconds:.1f} s, gap {1 - bound / value:.2%}. "
            f"The swarm: {swarm:.0f}, {swarm / value - 1:+.1%}."
        )


if __name__ == "__main__":
    main()
