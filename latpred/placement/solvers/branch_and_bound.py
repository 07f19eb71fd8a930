"""Branch and bound over the units in order, after Feltin et al. (2023), for any objective.

Its bounds count only transfers whose two ends are placed, and the compute that is left. Of hosts
that are alike, only the first unused one is tried. For throughput it leaves the choice of encodings
to the cost function, and counts on each host and link the least that any could add.
"""

import time
from bisect import bisect_right
from itertools import accumulate
from math import inf
from typing import Any

from latpred.placement.problem import TOLERANCE
from latpred.placement.solvers.bounds import host_prices, least_remaining
from latpred.placement.solvers.numbers import Held
from latpred.placement.solvers.search import Search

# The next unit, the hosts so far as a linked list, the cuts, a mask of the hosts used, the loads
# of hosts and then links, where each tensor lies, and what each host's memory holds.
_Node = tuple[int, Any, int, int, list[float], list[int], Held]
_NODES_TO_SIMPLIFY = 4000
_MOST_COPIED = 2_000_000  # units times tensors, since each node on the stack has its own list


def suits(search: Search) -> bool:
    numbers = search.numbers
    return len(numbers.units) * (len(numbers.sizes) + len(numbers.hosts) ** 2) <= _MOST_COPIED


def solve(search: Search, time_share: float = 1.0) -> None:
    if suits(search):
        tree, count = _Tree(search, search.share(time_share), inf), len(search.numbers.hosts)
        unsure = search.unsure_offers
        is_done = tree.explore(search.value * (1 - TOLERANCE), search.max_cuts, count)
        if is_done and search.unsure_offers == unsure:
            search.raise_bound(inf)


def simplify(search: Search) -> None:
    """Look for an equal plan with fewer cuts, and then for one with fewer hosts."""
    if not search.cuts or not suits(search):
        return
    tree, count = _Tree(search, search.end, _NODES_TO_SIMPLIFY), len(search.numbers.hosts)
    for fewer_hosts in (False, True):
        while search.cuts and (search.hosts_used > 2 or not fewer_hosts):
            before, limit = search.best, search.value * (1 + TOLERANCE) + 1e-300
            most = (search.cuts, search.hosts_used - 1) if fewer_hosts else (search.cuts - 1, count)
            tree.explore(limit, *most)
            if search.best is before:
                break


class _Tree:
    def __init__(self, search: Search, end: float, most_nodes: float) -> None:
        self._search, self._numbers = search, search.numbers
        self._end, self._nodes_left = end, most_nodes
        self._count = len(search.numbers.hosts)
        numbers = search.numbers
        if numbers.adds_up:
            self._remaining = least_remaining(numbers)
        else:
            prices, compute = host_prices(numbers, improve=False), numbers.matrix
            self._prices = prices.tolist()
            self._priced_rest = [*(compute * prices).min(axis=1)[::-1].cumsum()[::-1].tolist(), 0]
            self._least_sums = [0.0, *accumulate(map(min, numbers.compute))]

    def explore(self, limit: float, max_cuts: int, max_hosts: int) -> bool:
        """Offer ever better placements below `limit`. True if it went through them all."""
        numbers, search = self._numbers, self._search
        self._max_cuts, self._max_hosts = max_cuts, max_hosts
        self._set_limit(limit)
        loads, places = [0.0] * (self._count * (1 + self._count)), [0] * len(numbers.sizes)
        self._make(numbers.given, numbers.source, loads, places)
        stack: list[_Node] = [(0, None, 0, 0, loads, places, ((0.0,) * self._count, 0, 0))]
        while stack:
            self._nodes_left -= 1
            if self._nodes_left < 0 or time.monotonic() > self._end:
                return False
            node = stack.pop()
            value = sum(node[4]) if numbers.adds_up else max(node[4])
            if value >= self._limit:
                continue
            if node[0] < len(numbers.units):
                stack += self._children(node)
                continue
            hosts, linked = [], node[1]
            while linked:
                hosts.append(linked[0])
                linked = linked[1]
            if (is_kept := search.offer(hosts[::-1])) and search.is_proven:
                return True
            if not numbers.has_encodings:
                self._set_limit(value * (1 - TOLERANCE))
            elif is_kept:
                self._set_limit(search.value * (1 - TOLERANCE))
        return True

    def _set_limit(self, limit: float) -> None:
        self._limit = limit
        if not self._numbers.adds_up:
            self._stages_needed = self._count_stages(limit)

    def _count_stages(self, limit: float) -> list[float]:
        """By the furthest that the present stage can reach, how many more there must be."""
        numbers, sums = self._numbers, self._least_sums
        rates = [
            rate
            for a, row in enumerate(numbers.per_byte)
            for b, rate in enumerate(row)
            if a != b and numbers.per_tensor[a][b] < inf
        ]
        fastest, last_cuts = min(rates, default=inf), [0]
        for unit in numbers.units[1:]:
            handed = (t for t in numbers.reads[unit] if numbers.maker[t] == unit - 1)
            size = sum(min(way.size for way in numbers.ways[tensor]) for tensor in handed)
            last_cuts.append(last_cuts[-1] if size and size * fastest >= limit else unit)
        needed = [inf] * len(numbers.units) + [0.0]
        for position in reversed(numbers.units):
            reach = bisect_right(sums, sums[last_cuts[position]] + limit * (1 + TOLERANCE)) - 1
            needed[position] = 1 + needed[reach] if reach > position else inf
        return needed

    def _make(self, tensors: list[int], host: int, loads: list[float], places: list[int]) -> None:
        numbers, count = self._numbers, self._count
        for tensor in tensors:
            places[tensor] = host << count | 1 << host
            if tensor in numbers.results and host != numbers.sink:
                self._send(tensor, numbers.sink, loads, places)

    def _send(self, tensor: int, receiver: int, loads: list[float], places: list[int]) -> None:
        numbers, count = self._numbers, self._count
        sender, holders = divmod(places[tensor], 1 << count)
        places[tensor] |= 1 << receiver
        link = count * (1 + sender) + receiver
        if numbers.adds_up or not numbers.loads_hosts:
            loads[link] += numbers.transfer(tensor, sender, receiver, holders)
            return
        least = [inf, inf, inf]
        for way in numbers.ways[tensor]:
            added = numbers.sending(way, sender, receiver, encodes=holders == 1 << sender)
            after = loads[link] + added[0], loads[sender] + added[1], loads[receiver] + added[2]
            if max(after) < self._limit:
                least = list(map(min, least, after))
        loads[link], loads[sender], loads[receiver] = least

    def _children(self, node: _Node) -> list[_Node]:
        """The most promising comes last."""
        unit, linked, cuts, used, old_loads, old_places, old_held = node
        numbers, limit = self._numbers, self._limit
        last, ranked = linked[0] if linked else None, []
        for host in numbers.hosts if last is None or cuts < self._max_cuts else (last,):
            bit, twin, moves = 1 << host, numbers.earlier_twin[host], last not in (None, host)
            load = old_loads[host] + numbers.compute[unit][host]
            if used & bit:
                load += numbers.per_stage[host] * moves
            elif used.bit_count() >= self._max_hosts or not (twin is None or used >> twin & 1):
                continue
            if load >= limit:
                continue
            loads, places = old_loads.copy(), old_places.copy()
            loads[host] = load
            for tensor in numbers.reads[unit]:
                if not places[tensor] & bit:
                    self._send(tensor, host, loads, places)
            self._make(numbers.makes[unit], host, loads, places)
            if numbers.adds_up:
                bound = sum(loads) + self._remaining[unit][host]
            elif (bound := max(loads)) < limit:
                spare_cuts = self._max_cuts - cuts - moves
                bound = bound if self._has_room(unit + 1, host, loads, spare_cuts) else inf
            held = numbers.holding(old_held, unit, host) if numbers.memory_binds else old_held
            if bound < limit and held:
                child = unit + 1, (host, linked), cuts + moves, used | bit, loads, places, held
                ranked.append(((bound, moves) if numbers.adds_up else (moves, bound), child))
        ranked.sort(key=lambda pair: pair[0], reverse=True)
        return [child for _, child in ranked]

    def _has_room(self, unit: int, host: int, loads: list[float], spare_cuts: int) -> bool:
        limit, sums = self._limit * (1 + TOLERANCE), self._least_sums
        reach = bisect_right(sums, sums[unit] + limit - loads[host]) - 1
        if self._stages_needed[reach] > spare_cuts:
            return False
        room = [price * (limit - load) for price, load in zip(self._prices, loads, strict=False)]
        own = room.pop(host)
        if spare_cuts < len(room):
            room = sorted(room)[len(room) - spare_cuts :]
        return bool(own + sum(room) >= self._priced_rest[unit])
