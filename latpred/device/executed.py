"""Works out which of a model's layers each node of the runtime's executed graph stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from latpred.agent.protocol.measuring import ExecutedNode
from latpred.device.runner import ExecutedKernel
from latpred.graph.operators import macs_of
from latpred.graph.structure import Graph, Layer, Tensor


@dataclass
class _Pending:
    """Nodes that compute part of a layer. They count towards the node that completes it."""

    sources: list[Tensor] = field(default_factory=list)
    samples: list[Sequence[float]] = field(default_factory=list)


def executed_kernels(
    graph: Graph, nodes: Sequence[ExecutedNode], node_ms: Sequence[Sequence[float]] | None = None
) -> tuple[ExecutedKernel, ...]:
    """Match the executed nodes to the layers that they came from."""
    matcher = _Matcher(graph)
    for index, node in enumerate(nodes):
        matcher.add(node, node_ms[index] if node_ms else ())
    return tuple(matcher.kernels)


def executed_phases(
    nodes: Sequence[ExecutedNode], node_ms: Sequence[Sequence[float]]
) -> tuple[ExecutedKernel, ...]:
    """In a training step, a node is one phase of one layer."""
    return tuple(
        ExecutedKernel(tuple(node["origins"]), samples_ms=_totals([ms]), phase=node["op"])
        for node, ms in zip(nodes, node_ms, strict=True)
    )


def _totals(samples: list[Sequence[float]]) -> tuple[float, ...]:
    return tuple(round(sum(run), 5) for run in zip(*samples, strict=True))


class _Matcher:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._order = {layer: index for index, layer in enumerate(graph.layers)}
        self._layers = {layer.name: layer for layer in graph.layers}
        self._tensors = {tensor.name: tensor for tensor in graph.consumers}
        self._meaning = dict(self._tensors)  # by the runtime's names, which it invents freely
        self._blocked: set[str] = set()
        self._pending: dict[str, _Pending] = {}
        self._claimed: set[Layer] = set()
        self._made_by: dict[str, int] = {}
        self.kernels: list[ExecutedKernel] = []

    def add(self, node: ExecutedNode, samples_ms: Sequence[float]) -> None:
        reads_blocked = any(name in self._blocked for name in node["inputs"][:1])
        layout = node["layout"]
        writes_blocked = reads_blocked if layout == "inherited" else "plain" not in layout
        if writes_blocked:
            self._blocked.update(node["outputs"])
        work = self._gather(node, samples_ms)
        layers = self._claim(*self._named_layers(node, work.sources))
        if layers:
            while (follower := self._fused_follower(node, layers, work.sources)) is not None:
                layers += self._claim(follower)
            for name, tensor in zip(node["outputs"], layers[-1].outputs, strict=False):
                self._meaning.setdefault(name, tensor)
        elif layout in ("to_blocked", "to_plain") and work.sources:
            self._meaning.setdefault(node["outputs"][0], work.sources[0])
        else:
            self._pending.update(dict.fromkeys(node["outputs"], work))
            return
        names = tuple(layer.name for layer in layers)
        earlier = self._made_by.get(node["inputs"][0]) if node["inputs"] else None
        if node["is_view"] and earlier is not None and macs_of(layers[-1]):
            kernel = self.kernels[earlier]
            totals = _totals([kernel.samples_ms, *work.samples])
            self.kernels[earlier] = replace(kernel, layers=kernel.layers + names, samples_ms=totals)
            return
        converts = None if layers else work.sources[0].name
        self._made_by.update(dict.fromkeys(node["outputs"], len(self.kernels)))
        self.kernels.append(
            ExecutedKernel(names, reads_blocked, writes_blocked, converts, _totals(work.samples))
        )

    def _gather(self, node: ExecutedNode, samples_ms: Sequence[float]) -> _Pending:
        work = _Pending(samples=[samples_ms])
        for name in node["inputs"]:
            if name in self._pending:
                earlier = self._pending[name]
                work.sources += earlier.sources
                work.samples += earlier.samples
                earlier.samples = []
            elif name in self._meaning:
                work.sources.append(self._meaning[name])
        return work

    def _named_layers(self, node: ExecutedNode, sources: list[Tensor]) -> list[Layer]:
        """The layers that the node's outputs or names point to, or else the one that fits."""
        named = []
        for name in (*node["outputs"], *node["origins"]):
            tensor = self._tensors.get(name)
            layer = self._graph.producers.get(tensor) if tensor else self._layers.get(name)
            named += [layer] if layer else []
        if named or node["layout"] in ("to_blocked", "to_plain"):
            return named
        if node["decomposition"] and sources and (end := self._decomposition_end(node, sources[0])):
            return [end]
        # A layer may run as several nodes, none of which has its operator.
        completes = any(name in self._pending for name in node["inputs"])
        fitting = [
            layer
            for source in sources
            for layer in self._graph.consumers[source]
            if layer not in self._claimed and set(layer.activations) == set(sources)
        ]
        return ([x for x in fitting if x.op == node["op"]] or (fitting if completes else []))[:1]

    def _decomposition_end(self, node: ExecutedNode, tensor: Tensor) -> Layer | None:
        """The end of the layers from `tensor` on that the node's operator decomposes into."""
        layer = None
        for op in node["decomposition"]:
            layer = next((x for x in self._graph.consumers[tensor] if x.op == op), None)
            if layer is None:
                return None
            tensor = layer.output
        return layer

    def _claim(self, *ends: Layer) -> list[Layer]:
        """These layers and their ancestors, where no earlier node computes them."""
        found, waiting = [], list(ends)
        while waiting:
            layer = waiting.pop()
            if layer not in self._claimed:
                self._claimed.add(layer)
                found.append(layer)
                waiting += filter(None, map(self._graph.producers.get, layer.activations))
        return sorted(found, key=self._order.__getitem__)

    def _fused_follower(
        self, node: ExecutedNode, layers: list[Layer], sources: list[Tensor]
    ) -> Layer | None:
        """A later layer that the node must include, having an input or activation to spare."""
        if node["outputs"][0] in self._tensors:
            return None
        readers = [x for x in self._graph.consumers[layers[-1].output] if x not in self._claimed]
        if not readers:
            return None
        made = {tensor for layer in layers for tensor in layer.outputs}
        needed = [t for layer in layers for t in layer.activations if t not in made]
        if node["layout"] == "blocked" and len(sources) > len(needed):
            return readers[0]
        ops = [layer.op for layer in layers]
        decomposed = (
            node["decomposition"] and ops[-len(node["decomposition"]) :] == node["decomposition"]
        )
        built_in = (layer.attrs.get("activation") for layer in layers)  # as in a FusedConv
        if node["activation"] not in ("", *ops, *built_in) and not decomposed:
            return readers[-1]
        return None
