"""Turns a graph and each host's kernel times into a problem whose units never cut a kernel."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from latpred.formats.stage_parts import can_cross
from latpred.graph.operators import macs_of
from latpred.graph.structure import Graph, Layer, Tensor
from latpred.placement.cluster import Cluster
from latpred.placement.problem import Problem, Unit
from latpred.profiles.prediction import KernelTime

KernelTimes = Mapping[str, Sequence[KernelTime] | float]  # by host; a number is a speed in gflops


def problem_of_kernels(graph: Graph, cluster: Cluster, times: KernelTimes) -> Problem:
    listed = {id(x): x for x in times.values() if isinstance(x, Sequence)}  # hosts may share them
    together = [x.layers for kernels in listed.values() for x in kernels]
    has_speeds = not all(isinstance(x, Sequence) for x in times.values())
    groups = uncut_groups(graph, together + [(x.name,) for x in graph.layers if has_speeds])
    unit_of = {layer.name: index for index, group in enumerate(groups) for layer in group}
    listed_ms = {key: _unit_times(x, unit_of, len(groups)) for key, x in listed.items()}
    macs = np.array([sum(map(macs_of, group)) for group in groups if has_speeds], float)
    by_host = [
        listed_ms[id(x)] if isinstance(x, Sequence) else macs / (x * 1e6) for x in times.values()
    ]
    by_unit = np.array(by_host).T.tolist()
    folded = _folded_by_unit(graph, unit_of)
    exposed = {tensor for tensor in graph.outputs if not tensor.constant}
    units = []
    for index, group in enumerate(groups):
        made = dict.fromkeys(tensor for layer in group for tensor in layer.outputs)
        read = dict.fromkeys(t for layer in group for t in layer.activations if t not in made)
        leaving = [
            tensor
            for tensor in made
            if tensor in exposed or any(unit_of[x.name] != index for x in graph.consumers[tensor])
        ]
        units.append(
            Unit(
                name=group[0].name,
                ms=dict(zip(times, by_unit[index], strict=True)),
                inputs=tuple(tensor.name for tensor in read),
                outputs=tuple(tensor.name for tensor in leaving),
                weights={t.name: t.size_bytes for layer in group for t in layer.weights},
                layers=(*folded[index], *(layer.name for layer in group)),
            )
        )
    return Problem(
        memory_bytes={name: cluster.hosts[name].memory_bytes for name in times},
        links=cluster.links,
        units=tuple(units),
        tensors={tensor.name: tensor.size_bytes for tensor in graph.consumers},
        outputs=tuple(tensor.name for tensor in graph.outputs if tensor in exposed),
        source=cluster.source,
        sink=cluster.sink,
    )


def uncut_groups(graph: Graph, together: Iterable[Sequence[str]]) -> list[list[Layer]]:
    """In running order. Layers that belong together are made a cycle, and each cycle is a group."""
    import networkx as nx

    position = {layer.name: index for index, layer in enumerate(graph.layers)}
    flow = nx.DiGraph()
    flow.add_nodes_from(range(len(graph.layers)))
    for tensor, maker in graph.producers.items():
        edges = [(position[maker.name], position[x.name]) for x in graph.consumers[tensor]]
        flow.add_edges_from(edges)
        if not can_cross(tensor):
            flow.add_edges_from(edge[::-1] for edge in edges)
    timed: set[str] = set()
    for names in (*together, *graph.blocks):
        timed.update(names)
        for first, second in pairwise(position[name] for name in names):
            flow.add_edges_from(((first, second), (second, first)))
    for layer in graph.layers:
        if layer.name not in timed:  # every host drops it, so it needs no unit of its own
            makers = [graph.producers[t] for t in layer.activations if t in graph.producers]
            flow.add_edges_from((position[layer.name], position[x.name]) for x in makers[:1])
    condensed = nx.condensation(flow)
    members = {node: sorted(found) for node, found in condensed.nodes(data="members")}
    order = nx.lexicographical_topological_sort(condensed, key=lambda node: members[node][-1])
    return [[graph.layers[index] for index in members[node]] for node in order]


def _unit_times(
    kernels: Sequence[KernelTime], unit_of: Mapping[str, int], units: int
) -> list[float]:
    """A kernel without layers, such as a conversion, counts towards the one that it precedes."""
    totals, unit = [0.0] * units, units - 1
    for kernel in reversed(kernels):
        unit = unit_of[kernel.layers[0]] if kernel.layers else unit
        totals[unit] += kernel.latency_ms
    return totals


def _folded_by_unit(graph: Graph, unit_of: Mapping[str, int]) -> dict[int, list[str]]:
    """Constants never cross a link. Their layers are listed with the first unit that needs them."""
    first_need: dict[Tensor, int] = {}

    def note(layer: Layer, unit: int) -> None:
        for tensor in layer.weights:
            first_need[tensor] = min(first_need.get(tensor, unit), unit)

    for layer in graph.layers:
        note(layer, unit_of[layer.name])
    folded = defaultdict(list)
    for layer in reversed(graph.folded):
        unit = min((first_need[t] for t in layer.outputs if t in first_need), default=0)
        note(layer, unit)
        folded[unit].append(layer.name)
    return defaultdict(list, {unit: names[::-1] for unit, names in folded.items()})
