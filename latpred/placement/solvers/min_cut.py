"""DADS (Hu et al., 2019): on two hosts, the least sum over any graph is a minimum s–t cut.

Unlike the paper's graph, this one prices both directions and pins the input and the output.
"""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from math import inf

from latpred.placement.solvers.numbers import NO_MAKER, Numbers
from latpred.placement.solvers.search import Search

_ENDS = (-1, -2)  # the nodes that stand for the two hosts
_STEPS = 2**100  # integer capacities keep the flow exact; rounding down keeps it a bound


def solve(search: Search) -> None:
    """It knows no memory and no limit on cuts, so with those it may give only a bound."""
    numbers = search.numbers
    hosts = _cut(search, [0.0, 0.0])
    # A host's first stage is free, which a cut cannot express. Charging all stages of a host and
    # handing one charge back is exact for the placements that use it, and a bound for the others.
    if hosts and not search.is_proven and any(numbers.per_stage):
        hosts = _cut(search, numbers.per_stage)
        if hosts and not search.is_proven and search.left_s > 0:
            _cut(search, [cost * (x == hosts[0]) for x, cost in enumerate(numbers.per_stage)])


def _cut(search: Search, per_stage: Sequence[float]) -> list[int]:
    import networkx as nx

    edges = _edges(search.numbers, per_stage)
    finite = sum(cost for cost in edges.values() if cost < inf) or 1.0
    network = nx.DiGraph()
    network.add_nodes_from(_ENDS)
    network.add_edges_from(
        (*ends, {"capacity": int(cost / finite * _STEPS) if cost < inf else 4 * _STEPS})
        for ends, cost in edges.items()
        if cost
    )
    flow, (_, second) = nx.minimum_cut(network, *_ENDS, flow_func=nx.flow.boykov_kolmogorov)
    if flow > 2 * _STEPS:
        search.raise_bound(inf)
        return []
    hosts = [int(unit in second) for unit in search.numbers.units]
    search.offer(hosts)
    search.raise_bound(flow / _STEPS * finite - sum(per_stage))
    return hosts


def _edges(numbers: Numbers, per_stage: Sequence[float]) -> dict[tuple[Hashable, Hashable], float]:
    """An edge is paid if its tail is on the first host and its head on the second."""
    edges: dict[tuple[Hashable, Hashable], float] = {}

    def add(tail: Hashable, head: Hashable, cost: float) -> None:
        if tail != head:
            edges[tail, head] = edges.get((tail, head), 0) + cost

    first, second = _ENDS
    for unit, (on_first, on_second) in enumerate(numbers.compute):
        add(first, unit, on_second + per_stage[1] * (unit == 0))
        add(unit, second, on_first + per_stage[0] * (unit == 0))
    for earlier, later in pairwise(numbers.units):
        add(earlier, later, per_stage[1])
        add(later, earlier, per_stage[0])
    for tensor, unit in enumerate(numbers.maker):
        maker = _ENDS[numbers.source] if unit == NO_MAKER else unit
        readers = numbers.readers[tensor] + [_ENDS[numbers.sink]] * (tensor in numbers.results)
        up: Hashable = readers[0]
        down: Hashable = readers[0]
        if len(readers) > 1:  # a helper node for each direction charges the tensor once
            up, down = ("up", tensor), ("down", tensor)
            for reader in readers:
                add(up, reader, inf)
                add(reader, down, inf)
        add(maker, up, numbers.transfer(tensor, 0, 1))
        add(down, maker, numbers.transfer(tensor, 1, 0))
    return edges
