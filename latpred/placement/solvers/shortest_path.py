"""The least sum over any number of hosts, as a shortest path through the units in order.

A node says where each tensor that is still needed lies, so a chain has one for each host, and
branches have more. Past a number of nodes only the most promising go on, and the rest give a bound.
"""

import time
from math import inf
from typing import Any

from latpred.placement.problem import TOLERANCE
from latpred.placement.solvers.bounds import least_remaining
from latpred.placement.solvers.numbers import Held, Numbers
from latpred.placement.solvers.search import Search

# The last host, the cuts and the hosts used if they matter, and for each live tensor its origin
# above a mask of the hosts that have it. Last, what the hosts hold, if that is counted.
_Node = tuple[int, int, int, tuple[int, ...], Held | None]
_Path = tuple[float, int, Any]  # its cost, its cuts, and its hosts as a linked list, last first
_SECONDS_PER_EDGE = 6e-6
_MOST_NODES = 20_000
_FEW_SIZES = 5


def solve(search: Search, time_share: float = 1.0) -> None:
    """Where memory binds and cannot be counted, it may give only a bound."""
    numbers, end = search.numbers, search.share(time_share)
    remaining, count = least_remaining(numbers), len(numbers.hosts)
    live = list(numbers.given)
    started = [_made(numbers, tensor, numbers.source) for tensor in live]
    places = tuple(place for place, _ in started)
    start = -1, 0, 0, places, ((0.0,) * count, 0, 0) if counts_memory(numbers) else None
    paths: dict[_Node, _Path] = {start: (sum(cost for _, cost in started), 0, None)}
    left_out = search.value
    for unit in numbers.units:
        if (left_s := end - time.monotonic()) < 0:
            return
        paths, live = _advance(search, unit, paths, live, remaining[unit])
        seconds = count * _SECONDS_PER_EDGE * (len(numbers.units) - unit) * (1 + len(live) / 8)
        room = min(max(int(left_s / seconds), 1), _MOST_NODES)
        if len(paths) > room:
            hopes = {node: path[0] + remaining[unit][node[0]] for node, path in paths.items()}
            ranked = sorted(hopes, key=hopes.__getitem__)
            left_out = min(left_out, hopes[ranked[room]])
            paths = {node: paths[node] for node in ranked[:room]}
    ends = sorted(paths.values(), key=lambda path: path[:2])
    for _, _, linked in ends[:count]:
        hosts = []
        while linked:
            hosts.append(linked[0])
            linked = linked[1]
        search.offer(hosts[::-1])
    search.raise_bound(min(left_out, ends[0][0] if ends else inf))


def counts_memory(numbers: Numbers) -> bool:
    """A chain of like units, such as a language model's blocks, can fill the hosts in few ways."""
    is_chain = all(len(tensors) <= 1 for tensors in numbers.reads)
    return numbers.memory_binds and is_chain and len(set(numbers.own_bytes)) <= _FEW_SIZES


def _made(numbers: Numbers, tensor: int, host: int) -> tuple[int, float]:
    """Where a new tensor lies, and what it costs to hand a result to the sink."""
    place = host << len(numbers.hosts) | 1 << host
    if tensor not in numbers.results:
        return place, 0.0
    return place | 1 << numbers.sink, numbers.transfer(tensor, host, numbers.sink)


def _advance(
    search: Search, unit: int, paths: dict[_Node, _Path], live: list[int], remaining: list[float]
) -> tuple[dict[_Node, _Path], list[int]]:
    numbers, limit = search.numbers, search.value * (1 + TOLERANCE)
    count, reads = len(numbers.hosts), [(live.index(t), t) for t in numbers.reads[unit]]
    kept = [i for i, t in enumerate(live) if max(numbers.readers[t][-1:], default=-1) > unit]
    new = [tensor for tensor in numbers.makes[unit] if numbers.readers[tensor]]
    longer: dict[_Node, _Path] = {}
    everyone = (1 << count) - 1
    for host, compute in enumerate(numbers.compute[unit]):
        own = compute + sum(_made(numbers, tensor, host)[1] for tensor in numbers.makes[unit])
        born = tuple(_made(numbers, tensor, host)[0] for tensor in new)
        bit, per_stage = 1 << host, numbers.per_stage[host]
        for (last, _, used, places, held), (cost, cuts, linked) in (
            paths.items() if own < inf else ()
        ):
            cost += own + (per_stage if last != host and used & bit else 0)
            cuts += host != last >= 0
            moved = list(places)
            for position, tensor in reads:
                if not (place := places[position]) & bit:
                    cost += numbers.transfer(tensor, place >> count, host, place & everyone)
                    moved[position] |= bit
            if cuts > search.max_cuts or not inf > cost + remaining[host] <= limit:
                continue
            if held and not (held := numbers.holding(held, unit, host)):
                continue
            lying = (*map(moved.__getitem__, kept), *born)
            node = host, cuts * search.limits_cuts, used | bit * (per_stage > 0), lying, held
            if node not in longer or (cost, cuts) < longer[node][:2]:
                longer[node] = cost, cuts, (host, linked)
    return longer, [live[position] for position in kept] + new
