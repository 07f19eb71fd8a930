"""Placements as an integer program, for HiGHS."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf

import numpy as np

from latpred.graph.structure import Array
from latpred.placement.solvers.numbers import NO_MAKER, Numbers
from latpred.placement.solvers.search import Search

Sum = dict[int, float]  # a factor for each variable
MOST_VARIABLES = 60_000  # beyond this HiGHS overruns its time limit while it prepares
_OPTIMAL, _INFEASIBLE = 0, 2
_PRECISION = 1e-6


@dataclass(frozen=True)
class Result:
    values: Array | None
    bound: float  # infinite if nothing is feasible
    is_optimal: bool


class Program:
    def __init__(self) -> None:
        self._whole: list[bool] = []
        self._highest: list[float] = []
        self._rows: list[tuple[Mapping[int, float], float, float]] = []
        self.one = self.variable()
        self.require({self.one: 1}, 1, 1)

    def variable(self, highest: float = 1, whole: bool = False) -> int:
        self._whole.append(whole)
        self._highest.append(highest)
        return len(self._whole) - 1

    def require(self, terms: Mapping[int, float], low: float = -inf, high: float = inf) -> None:
        self._rows.append((terms, low, high))

    def limit(self, terms: Mapping[int, float], most: float) -> None:
        """In units of the limit, since HiGHS's tolerances are absolute."""
        unit = most or 1
        self.require(
            {variable: factor / unit for variable, factor in terms.items()}, high=most / unit
        )

    def minimise(self, terms: Mapping[int, float], seconds: float, scale: float) -> Result:
        """`scale` is a typical value of the sum."""
        from scipy.optimize import Bounds, LinearConstraint, milp
        from scipy.sparse import csr_array

        scale = (scale if 0 < scale < inf else 1) / 1000
        costs = np.zeros(len(self._whole))
        costs[list(terms)] = np.array(list(terms.values())) / scale
        rows, lows, highs = zip(*self._rows, strict=True)
        columns = np.array([variable for row in rows for variable in row], np.int32)
        starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        factors = [factor for row in rows for factor in row.values()]
        matrix = csr_array((factors, columns, starts), (len(rows), len(costs)), float)
        with _silenced():
            result = milp(
                costs,
                integrality=self._whole,
                bounds=Bounds(0, self._highest),
                constraints=LinearConstraint(matrix, lows, highs),
                options={"time_limit": max(seconds, 0.01), "mip_rel_gap": 0},
            )
        bound = inf if result.status == _INFEASIBLE else max(result.mip_dual_bound or 0, 0)
        return Result(result.x, bound * scale * (1 - _PRECISION), result.status == _OPTIMAL)


@contextmanager
def _silenced() -> Iterator[None]:
    """HiGHS prints past Python, which would spoil `--json`."""
    sys.stdout.flush()
    saved = os.dup(1)
    try:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def size_of(numbers: Numbers) -> int:
    count = len(numbers.hosts)
    return len(numbers.units) * count + sum(map(len, numbers.ways)) * count**2


class Placing:
    """One problem's variables in a program. Any objective's numbers for it can price them."""

    def __init__(self, program: Program, numbers: Numbers, max_cuts: int | None = None) -> None:
        self._program, self._numbers = program, numbers
        self._runs = [
            {host: program.variable(whole=True) for host, cost in enumerate(row) if cost < inf}
            for row in numbers.compute
        ]
        for choices in self._runs:
            program.require(dict.fromkeys(choices.values(), 1), 1, 1)
        self._sends: dict[tuple[int, int, int, int], int] = {}  # by tensor, way and the two ends
        self._forms: dict[tuple[int, int, int], int] = {}  # by tensor, way and sender
        for tensor in range(len(numbers.sizes)):
            self._deliver(tensor)
        self._further_stages: dict[int, int] = {}
        if max_cuts is not None or any(numbers.problem.cut_ms.values()):
            self._count_stages(max_cuts)

    def _deliver(self, tensor: int) -> None:
        program, numbers, maker = self._program, self._numbers, self._numbers.maker[tensor]
        origins = {numbers.source: program.one} if maker == NO_MAKER else self._runs[maker]
        readers = [self._runs[unit] for unit in numbers.readers[tensor]]
        readers += [{numbers.sink: program.one}] * (tensor in numbers.results)
        ways = range(len(numbers.ways[tensor]))
        for origin, made in origins.items():
            forms = [program.variable(whole=True) for _ in ways] if len(ways) > 1 else [made]
            self._forms |= {(tensor, way, origin): form for way, form in enumerate(forms)}
            if len(ways) > 1:  # where it is made, it takes one encoding
                program.require({**dict.fromkeys(forms, 1), made: -1}, 0, 0)
        for host in sorted({host for reader in readers for host in reader}):
            arrives: Sum = {origins[host]: 1} if host in origins else {}
            for origin in origins:
                if origin != host and numbers.per_tensor[origin][host] < inf:
                    for way in ways:
                        sent = self._sends[tensor, way, origin, host] = program.variable()
                        program.require({sent: 1, self._forms[tensor, way, origin]: -1}, high=0)
                        arrives[sent] = 1
            for needed in (reader[host] for reader in readers if host in reader):
                program.require({**arrives, needed: arrives.get(needed, 0) - 1}, low=0)

    def _count_stages(self, max_cuts: int | None) -> None:
        program, starts = self._program, defaultdict(list)
        for earlier, choices in zip([{}, *self._runs], self._runs, strict=False):
            for host, runs in choices.items():
                starts[host].append(start := program.variable())
                goes_on = {earlier[host]: 1} if host in earlier else {}
                program.require({start: 1, runs: -1, **goes_on}, low=0)
        if max_cuts is not None:
            program.require({x: 1 for own in starts.values() for x in own}, high=max_cuts + 1)
        for host, own in starts.items():
            further = self._further_stages[host] = program.variable(inf)
            program.require({**dict.fromkeys(own, 1), further: -1}, high=1)

    def loads(self, numbers: Numbers) -> dict[int | tuple[int, int], Sum]:
        """By host, and by the two ends of a link."""
        loads: dict[int | tuple[int, int], Sum] = defaultdict(dict)
        for row, choices in zip(numbers.compute, self._runs, strict=True):
            for host, runs in choices.items():
                loads[host][runs] = row[host]
        for host, further in self._further_stages.items():
            loads[host][further] = numbers.per_stage[host]
        for (tensor, way, sender), form in self._forms.items():
            if way:
                loads[sender][form] = numbers.ways[tensor][way].encode[sender]
        for (tensor, way, sender, receiver), sent in self._sends.items():
            link, *ends = numbers.sending(numbers.ways[tensor][way], sender, receiver, False)
            loads[sender, receiver][sent] = link
            if numbers.loads_hosts:
                loads[sender][sent], loads[receiver][sent] = ends
        return loads

    def total(self, numbers: Numbers) -> Sum:
        total: Sum = defaultdict(float)
        for load in self.loads(numbers).values():
            for variable, factor in load.items():
                total[variable] += factor
        return total

    def held_bytes(self, host: int) -> Sum:
        program, numbers = self._program, self._numbers
        holds = [program.variable() for _ in numbers.shared_bytes]
        held: Sum = dict(zip(holds, numbers.shared_bytes, strict=True))
        for unit, choices in enumerate(self._runs):
            if host in choices:
                held[choices[host]] = numbers.own_bytes[unit]
                for weight in numbers.shares[unit]:
                    program.require({holds[weight]: 1, choices[host]: -1}, low=0)
        return held

    def keep_to_end_rooms(self, host: int) -> None:
        """Each of the four limits gives way unless the host has just those ends."""
        program, whole = self._program, self._numbers.weight_bytes
        held = self.held_bytes(host)
        for ends, room in enumerate(self._numbers.end_rooms[host]):
            terms, most = defaultdict(float, held), room
            for choices, is_meant in ((self._runs[0], ends & 1), (self._runs[-1], ends >> 1)):
                most += whole * is_meant
                if host in choices:
                    terms[choices[host]] += whole if is_meant else -whole
            program.limit(terms, most)

    def hosts_in(self, values: Array) -> list[int]:
        return [max(choices, key=lambda host: values[choices[host]]) for choices in self._runs]


def solve(search: Search, time_share: float = 1.0) -> None:
    numbers, program = search.numbers, Program()
    if size_of(numbers) > MOST_VARIABLES:
        return
    placing = Placing(program, numbers, search.max_cuts if search.limits_cuts else None)
    for host, room in enumerate(numbers.memory):
        if numbers.end_rooms[host]:
            placing.keep_to_end_rooms(host)
        elif room < inf:
            program.limit(placing.held_bytes(host), room)
    if numbers.adds_up:
        goal = placing.total(numbers)
    else:
        unit = search.bound or 1
        goal = {(period := program.variable(inf)): unit}
        for load in placing.loads(numbers).values():
            program.require({x: ms / unit for x, ms in load.items()} | {period: -1}, high=0)
    result = program.minimise(
        goal, time_share * search.left_s, min(search.value, search.bound or inf)
    )
    if result.values is not None:
        search.offer(placing.hosts_in(result.values))
    is_met = result.is_optimal and search.value <= result.bound * (1 + 10 * _PRECISION)
    if result.bound < inf or not search.best:
        search.raise_bound(search.value if is_met else result.bound)
