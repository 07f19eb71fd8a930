"""What the solvers share: the best placement so far, the best bound, and the time that is left."""

import time
from collections.abc import Mapping, Sequence
from math import inf

from latpred.placement.cost import Cost, cost_of, single_hosts
from latpred.placement.problem import TOLERANCE, Objective, Placement, Problem
from latpred.placement.solvers.numbers import Numbers


class Search:
    def __init__(
        self, problem: Problem, objective: Objective, max_cuts: int | None, seconds: float
    ) -> None:
        self.end = time.monotonic() + seconds
        self.problem, self.objective = problem, objective
        self.numbers = Numbers(problem, objective)
        most = len(problem.units) - 1
        self.max_cuts = most if max_cuts is None else min(max_cuts, most)
        self.limits_cuts = self.max_cuts < most
        self.best: list[int] = []  # each unit's host, by index
        self.value, self.bound = inf, 0.0
        self.cuts = self.hosts_used = 0
        self.encodings: Mapping[str, str] = {}
        self.loss: list[int] = []
        self.unsure_offers = 0  # those that other encodings might make cheaper
        self.found_by = self.running = ""

    @property
    def left_s(self) -> float:
        return self.end - time.monotonic()

    @property
    def is_proven(self) -> bool:
        """That nothing is better, or else that there is no placement at all."""
        return self.bound >= self.value * (1 - TOLERANCE)

    def share(self, part: float) -> float:
        """The moment at which that part of the remaining time is used up."""
        return time.monotonic() + part * self.left_s

    def placement_of(self, hosts: Sequence[int]) -> Placement:
        names = self.problem.hosts
        return {unit.name: names[x] for unit, x in zip(self.problem.units, hosts, strict=True)}

    def offer(self, hosts: Sequence[int]) -> bool:
        """Keep it if it is better, or is as good with less loss, fewer cuts or fewer hosts."""
        cost = cost_of(self.problem, self.placement_of(hosts), self.objective)
        return self._consider(hosts, cost)

    def offer_single_hosts(self) -> None:
        for host, cost in single_hosts(self.problem, self.objective).items():
            self._consider([self.problem.hosts.index(host)] * len(self.problem.units), cost)

    def _consider(self, hosts: Sequence[int], cost: Cost) -> bool:
        value, size = cost.value(self.objective), (cost.loss, cost.cuts, len(cost.host_ms))
        self.unsure_offers += not cost.has_best_encodings
        if cost.fault or cost.cuts > self.max_cuts or value > self.value * (1 + TOLERANCE):
            return False
        is_simpler = size < (self.loss, self.cuts, self.hosts_used)
        if value >= self.value * (1 - TOLERANCE) and not is_simpler:
            return False
        self.best, self.value, (self.loss, self.cuts, self.hosts_used) = list(hosts), value, size
        self.found_by, self.encodings = self.running, cost.encodings
        return True

    def raise_bound(self, bound: float) -> None:
        self.bound = max(self.bound, min(bound, self.value))
