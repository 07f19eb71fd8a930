"""Simulated annealing that moves and swaps runs of units, for graphs too large to search whole."""

import time
from itertools import count, groupby
from math import inf, log
from random import Random

from latpred.placement.problem import TOLERANCE
from latpred.placement.solvers.search import Search
from latpred.placement.solvers.tally import Tally

_Moves = list[tuple[int, int]]  # units and their hosts
_MOVES_PER_UNIT, _LEAST_MOVES = 20, 2000  # in the first round; each next one has twice as many
_IDLE_ROUNDS = 5
_HEAT = (0.03, 0.0003)  # at a round's start and end, as a share of the value
_POWER = 12  # loads count by this power, so that the second largest matters too


def solve(search: Search, time_share: float = 1.0) -> None:
    numbers, end, random = search.numbers, search.share(time_share), Random(0)
    fastest = numbers.matrix.argmin(axis=1).tolist()
    moves, idle = max(_MOVES_PER_UNIT * len(numbers.units), _LEAST_MOVES), 0
    for turn in count():
        if search.is_proven or time.monotonic() > end or idle >= _IDLE_ROUNDS:
            return
        before = search.value
        _Annealing(search, search.best or fastest, random).run(moves << turn, end)
        idle = 0 if search.value < before * (1 - 1e-5) else idle + 1


def merge_stages(search: Search) -> None:
    """Give each stage to a neighbour's host, wherever that costs nothing."""
    tally, compute = Tally(search, search.best), search.numbers.compute
    limit, hosts, merged = tally.value * (1 + TOLERANCE / 2), tally.hosts, True
    while merged:
        merged = False
        for stage in [list(units) for _, units in groupby(search.numbers.units, hosts.__getitem__)]:
            old, cuts = hosts[stage[0]], tally.cuts
            beside = {hosts[x] for x in (stage[0] - 1, stage[-1] + 1) if 0 <= x < len(hosts)}
            for host in beside - {old} if search.left_s > 0 else ():
                if all(compute[unit][host] < inf for unit in stage):
                    undo = _apply(tally, [(unit, host) for unit in stage])
                    if tally.cuts < cuts and tally.value <= limit and not tally.faults:
                        merged = True
                        break
                    _apply(tally, undo)
    search.offer(hosts)


def _apply(tally: Tally, moves: _Moves) -> _Moves:
    """Returns the moves that undo these."""
    undo = []
    for unit, host in moves:
        if tally.hosts[unit] != host:
            undo.append((unit, tally.hosts[unit]))
            tally.move(unit, host)
    return undo[::-1]


class _Annealing:
    def __init__(self, search: Search, start: list[int], random: Random) -> None:
        self._search, self._numbers, self._random = search, search.numbers, random
        self._tally = Tally(search, start)
        self._scale = self._tally.value or 1.0

    def run(self, moves: int, end: float) -> None:
        """It cools with the moves or with the time, whichever runs out first."""
        tally, search, random = self._tally, self._search, self._random.random
        start, faults = time.monotonic(), tally.faults
        best, best_value = [], search.value
        power = 1 if self._numbers.adds_up else _POWER
        for step in range(moves):
            if not step % 64:
                if (spent := (time.monotonic() - start) / max(end - start, 1e-9)) >= 1:
                    break
                heat = _HEAT[0] * (_HEAT[1] / _HEAT[0]) ** max(step / moves, spent)
            tally.changed = {}
            if not (undo := _apply(tally, self._propose())):
                continue
            loads, scale, now_faults = tally.loads, self._scale, tally.faults
            change = now_faults - faults
            for resource, old in tally.changed.items():
                change += (loads[resource] / scale) ** power - (old / scale) ** power
            if change > -heat * log(1 - random()):
                _apply(tally, undo)
                continue
            faults = now_faults
            if not faults and (value := tally.value) < best_value * (1 - TOLERANCE):
                best, best_value, self._scale = tally.hosts.copy(), value, value or 1.0
        if best:
            search.offer(best)

    def _propose(self) -> _Moves:
        numbers, hosts, random = self._numbers, self._tally.hosts, self._random
        unit, direction = self._some_unit(), random.choice((-1, 1))
        old, choice = hosts[unit], random.random()
        if choice < (0.8 if self._search.limits_cuts else 0.25):  # shift the end of its stage
            while 0 <= unit - direction < len(hosts) and hosts[unit - direction] == old:
                unit -= direction
            beside = unit - direction
            takes_over = 0 <= beside < len(hosts) and random.random() < 0.8
            host = hosts[beside] if takes_over else random.choice(numbers.hosts)
        elif choice < 0.5 and (tensors := numbers.reads[unit] + numbers.makes[unit]):
            tensor = random.choice(tensors)
            host = hosts[max(random.choice([numbers.maker[tensor], *numbers.readers[tensor]]), 0)]
        else:
            host = random.choice(numbers.hosts)
        if host == old:
            return []
        moves = self._run_from(unit, direction, host)
        if moves and random.random() < 0.5:
            others = (random.choice(numbers.units) for _ in range(2 * len(numbers.hosts)))
            if (other := next((x for x in others if hosts[x] == host), None)) is not None:
                moves += self._run_from(other, direction, old)
        return moves

    def _some_unit(self) -> int:
        """More often one on a busy host."""
        hosts, loads = self._tally.hosts, self._tally.loads
        first, second = (self._random.choice(self._numbers.units) for _ in range(2))
        return first if loads[hosts[first]] >= loads[hosts[second]] else second

    def _run_from(self, unit: int, direction: int, host: int) -> _Moves:
        """Most runs are short, and some are a whole stage."""
        hosts, compute = self._tally.hosts, self._numbers.compute
        old, length, moves = hosts[unit], self._random.paretovariate(1) - 1, _Moves()
        while 0 <= unit < len(hosts) and hosts[unit] == old and compute[unit][host] < inf:
            moves.append((unit, host))
            if len(moves) > length:
                break
            unit += direction
        return moves
