"""Chooses a running pipeline's next placement, and the steps by which a cold server takes over."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

from latpred.errors import ClusterError
from latpred.pipeline.conditions import ObservedConditions, differ
from latpred.placement.cost import Cost, cost_of
from latpred.placement.doubt import HostError
from latpred.placement.planner import Goal
from latpred.placement.problem import Objective, Placement, Problem
from latpred.placement.simplicity import SEARCH_SHARE, simplest
from latpred.placement.solvers.choice import attempt
from latpred.placement.upload_order import upload_order

Held = Mapping[str, set[str]]  # the weights on each host
_SEARCH_S = 0.5
_SHORT_UPLOAD_S = 0.5
_LEAST_GAIN, _HORIZON_S = 0.05, 30
_HEADROOM = 0.9
# A gain that a swing in speed could explain must be larger, must last, and is taken only seldom.
_SWING = 1.5
_DOUBTFUL_GAIN, _LASTING_S, _HOLD_S = 0.1, 20, 600
_LINK_STEP = 2


@dataclass(frozen=True)
class _Proposal:
    problem: Problem
    objective: Objective
    present: Placement
    better: Placement

    def costs(self, problem: Problem) -> tuple[Cost, Cost]:
        objective = self.objective
        return cost_of(problem, self.present, objective), cost_of(problem, self.better, objective)

    def gain(self, problem: Problem) -> float:
        now, then = (cost.value(self.objective) for cost in self.costs(problem))
        return 1 - then / max(now, 1e-9)


class Replanner:
    """`problem` gives the problem on the hosts that are there, as the conditions are now."""

    def __init__(
        self, goal: Goal, conditions: ObservedConditions, problem: Callable[[], Problem]
    ) -> None:
        """Begin as the first placement is deployed."""
        self._goal, self._conditions, self._problem = goal, conditions, problem
        self._began, self._why = time.monotonic(), ""
        self._switched_at: deque[float] = deque(maxlen=2)
        self._due_at = inf  # when a doubtful gain will have lasted long enough
        self._note_choice()

    def best(self) -> Placement | None:
        """The placement to take if the present one cannot go on."""
        self._note_choice()
        return self._best(self._problem())[0]

    def reconsider(self, present: Placement, held: Held) -> list[Placement]:
        """After a change that is no noise: the steps to a placement that repays the switch."""
        proposal = self._propose(present, held)
        return self._accept(proposal, held) if proposal else []

    def adapt(
        self, changes: Sequence[str], present: Placement, held: Held
    ) -> tuple[list[Placement], str] | None:
        """Call it on every turn. It gives the steps to a better placement, and the reason."""
        now = time.monotonic()
        if not changes and now < self._due_at:
            return None
        self._why = " and ".join(changes) or self._why
        proposal = self._propose(present, held)
        recent = [at for at in self._switched_at if now < at + _HOLD_S]
        # Each switch is a sign that this cluster swings more than was thought.
        if not (proposal and self._is_clear(proposal, 1 + len(recent))):
            if not proposal or proposal.gain(proposal.problem) <= _DOUBTFUL_GAIN:
                self._due_at = inf
                return None
            if now < self._due_at:
                first = max([now + _LASTING_S, *(at + _HOLD_S for at in recent)])
                self._due_at = min(self._due_at, first)
                return None
        self._switched_at.append(now)
        return self._accept(proposal, held), self._why

    def _note_choice(self) -> None:
        self._links, self._rate = self._conditions.problem().links, self._conditions.frame_rate
        self._due_at = inf

    def _propose(self, present: Placement, held: Held) -> _Proposal | None:
        problem = self._problem()
        placement, objective = self._best(problem)
        if placement is None:
            return None
        proposal = _Proposal(problem, objective, present, placement)
        now, gain = proposal.costs(problem)[0], proposal.gain(problem)
        # An upload takes from the frames only as far as they use its link.
        lost_s = now.latency_ms / 1000 + sum(
            seconds * now.link_ms.get((problem.source, host), 0) / max(now.period_ms, 1e-9)
            for host, seconds in upload_s(problem, placement, held).items()
        )
        repays = (
            gain > _LEAST_GAIN and gain * (_HORIZON_S + time.monotonic() - self._began) > lost_s
        )
        return proposal if repays or self._falls_behind(proposal) else None

    def _accept(self, proposal: _Proposal, held: Held) -> list[Placement]:
        self._note_choice()
        problem, objective = proposal.problem, proposal.objective
        goal = replace(self._goal, objective=objective)
        *steps, final = steps_towards(problem, proposal.better, held, goal)
        better = (x for x in steps if replace(proposal, better=x).gain(problem) > _LEAST_GAIN)
        return [*better, final]

    def _is_clear(self, proposal: _Proposal, caution: int) -> bool:
        """Whether the gain comes from the frame rate, from a link's step, or survives a swing."""
        problem, rate = proposal.problem, self._conditions.frame_rate
        frames_slowed = rate and self._rate and self._rate > _SWING * rate
        if self._falls_behind(proposal) or (frames_slowed and proposal.objective != "throughput"):
            return True
        step = caution * _LINK_STEP
        before = {
            route: old if differ((old := self._links[route]).mbps, link.mbps, step) else link
            for route, link in problem.links.items()
        }
        if proposal.gain(problem) - proposal.gain(replace(problem, links=before)) > _LEAST_GAIN:
            return True
        for swung in _swings(problem, proposal.costs(problem), _SWING**caution):
            now, then = proposal.costs(swung)
            drops_frames = self._keeps_up(now.period_ms) and not self._keeps_up(then.period_ms)
            if drops_frames or proposal.gain(swung) <= _LEAST_GAIN:
                return False
        return True

    def _falls_behind(self, proposal: _Proposal) -> bool:
        now, then = (cost.period_ms for cost in proposal.costs(proposal.problem))
        return not self._keeps_up(now) and self._keeps_up(then) and then < (1 - _LEAST_GAIN) * now

    def _best(self, problem: Problem) -> tuple[Placement | None, Objective]:
        """As in DADS: the goal's own plan while it keeps up, or else the fastest."""
        objective = self._goal.objective
        placement = self._simplest(problem, objective)
        keeps_up = not placement or self._has_headroom(cost_of(problem, placement, objective))
        if objective != "throughput" and not keeps_up:
            return self._simplest(problem, "throughput"), "throughput"
        return placement, objective

    def _simplest(self, problem: Problem, objective: Objective) -> Placement | None:
        end = time.monotonic() + _SEARCH_S
        best = attempt(problem, objective, self._goal.max_cuts, SEARCH_SHARE * _SEARCH_S, "auto")
        # Each host's speed is observed, but how its time is spread over the kernels is predicted.
        errors = dict.fromkeys(problem.hosts, HostError("observed"))
        search, _ = simplest(best, errors, end, self._has_headroom)
        return search.placement_of(search.best) if search.best else None

    def _has_headroom(self, cost: Cost) -> bool:
        return self._keeps_up(cost.period_ms / _HEADROOM)

    def _keeps_up(self, period_ms: float) -> bool:
        return period_ms * (self._conditions.frame_rate or 0) <= 1000


def _swings(problem: Problem, costs: Sequence[Cost], swing: float) -> Iterator[Problem]:
    """The problem with each host or link in use slower by that factor, and faster, in turn."""
    for factor in (swing, 1 / swing):
        for host in {host for cost in costs for host in cost.host_ms}:
            units = (
                replace(x, ms={**x.ms, host: x.ms[host] * factor}) if host in x.ms else x
                for x in problem.units
            )
            yield replace(problem, units=tuple(units))
        for route in {route for cost in costs for route in cost.link_ms}:
            link = replace(problem.links[route], mbps=problem.links[route].mbps / factor)
            yield replace(problem, links={**problem.links, route: link})


def among(problem: Problem, present: Collection[str], able: Collection[str]) -> Problem:
    """The problem on the hosts that are left."""
    units = (
        replace(unit, ms={x: ms for x, ms in unit.ms.items() if x in present and x in able})
        for unit in problem.units
    )
    return replace(
        problem,
        memory_bytes={host: x for host, x in problem.memory_bytes.items() if host in present},
        links={route: x for route, x in problem.links.items() if set(route) <= set(present)},
        units=tuple(units),
    )


def best_placement(
    problem: Problem, objective: Objective, max_cuts: int | None
) -> Placement | None:
    """The best placement that a short search finds, if any."""
    search = attempt(problem, objective, max_cuts, _SEARCH_S, "auto")
    return search.placement_of(search.best) if search.best else None


def weights_by_host(problem: Problem, placement: Placement) -> dict[str, dict[str, int]]:
    """The size of each weight that each host needs."""
    needed: dict[str, dict[str, int]] = {}
    for unit in problem.units:
        needed.setdefault(placement[unit.name], {}).update(unit.weights)
    return needed


def upload_s(problem: Problem, placement: Placement, held: Held) -> dict[str, float]:
    """By host, as if the weights came from the source."""
    return {
        host: link.busy_ms(sum(n for x, n in weights.items() if x not in held.get(host, ()))) / 1000
        for host, weights in weights_by_host(problem, placement).items()
        if (link := problem.links.get((problem.source, host)))
    }


def steps_towards(problem: Problem, final: Placement, held: Held, goal: Goal) -> list[Placement]:
    """The best placement after each piece of IONN's order, as long as each is better."""
    if sum(upload_s(problem, final, held).values()) < _SHORT_UPLOAD_S:
        return [final]
    try:
        pieces = upload_order(problem, final, goal.max_cuts, 2 * _SEARCH_S, held)
    except ClusterError:  # a host has no link from the source
        return [final]
    weights = {unit.name: unit.weights for unit in problem.units}
    there = {host: set(held.get(host, ())) for host in problem.hosts}
    there[problem.source].update(*weights.values())
    steps: list[tuple[float, Placement]] = []
    for piece in pieces[:-1]:
        if piece.host:
            there[piece.host].update(*(weights[unit] for unit in piece.units))
        units = (
            replace(
                x, ms={host: ms for host, ms in x.ms.items() if there[host] >= x.weights.keys()}
            )
            for x in problem.units
        )
        partial = replace(problem, units=tuple(units))
        if placement := best_placement(partial, goal.objective, goal.max_cuts):
            value = cost_of(problem, placement, goal.objective).value(goal.objective)
            if placement != final and (not steps or value < 0.95 * steps[-1][0]):
                steps.append((value, placement))
    return [*(placement for _, placement in steps), final]
