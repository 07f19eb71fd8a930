"""Divides the difference between two predictions among the edits that cause it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from math import prod
from typing import Any, Literal

from latpred.errors import some_of
from latpred.graph.matching import LayerSignature, match_layers, signature_of
from latpred.graph.modules import module_of
from latpred.graph.operators import PRECISION_CHANGES, macs_of
from latpred.graph.structure import Graph, Layer, Shape
from latpred.profiles.methods import CALL_OVERHEAD
from latpred.profiles.prediction import KernelTime, Prediction

ChangeKind = Literal["added", "removed", "changed", "shifted", "rest"]
# An unchanged layer gets its own row if its time moves by these shares of itself and of the model.
_NOTABLE_OF_ITSELF, _NOTABLE_OF_MODEL = 0.2, 0.01
_ROUNDING = 1e-12
_MOST_TYPES, _MOST_DETAILS = 3, 2


@dataclass(frozen=True)
class LayerChange:
    """One edit, with the time of the kernels that it touches.

    Layers that are `shifted` are the same, but run differently. The `rest` is all the others.
    """

    kind: ChangeKind
    module: str | None
    layers: tuple[str, ...]  # by their new names, or if removed by their old ones
    old_ms: float
    new_ms: float
    description: str
    estimated: bool = False  # one of its kernels was not measured

    @property
    def change_ms(self) -> float:
        return self.new_ms - self.old_ms

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "layers": list(self.layers), "change_ms": self.change_ms}


@dataclass
class _Unit:
    """The least that can be compared: whole kernels on each side, and each layer's counterpart."""

    layers: tuple[list[Layer], list[Layer]] = field(default_factory=lambda: ([], []))
    kernels: tuple[list[KernelTime], list[KernelTime]] = field(default_factory=lambda: ([], []))
    removed: list[Layer] = field(default_factory=list)
    added: list[Layer] = field(default_factory=list)
    changed: list[tuple[Layer, Layer]] = field(default_factory=list)

    @property
    def is_edited(self) -> bool:
        return bool(self.removed or self.added or self.changed)


class _Sets:
    """Union-find. A layer is known by its side too, since both graphs may share it."""

    def __init__(self) -> None:
        self._parents: dict[tuple[int, Layer], tuple[int, Layer]] = {}

    def root(self, side: int, layer: Layer) -> tuple[int, Layer]:
        node, path = (side, layer), []
        while node in self._parents:
            path.append(node)
            node = self._parents[node]
        self._parents.update(dict.fromkeys(path, node))
        return node

    def unite(self, first: tuple[int, Layer], second: tuple[int, Layer]) -> None:
        if (kept := self.root(*first)) != (other := self.root(*second)):
            self._parents[other] = kept


def changes_between(
    graphs: tuple[Graph, Graph], predictions: tuple[Prediction, Prediction]
) -> tuple[LayerChange, ...]:
    """The largest comes first. Their `change_ms` add up to the difference in latency."""
    notable_ms = _NOTABLE_OF_MODEL * max(x.latency_ms for x in predictions)
    changes, rest = [], [0.0, 0.0]
    for part in _parts(graphs, predictions):
        old_ms, new_ms = (sum(k.latency_ms for k in kernels) for kernels in part.kernels)
        is_notable = abs(new_ms - old_ms) >= max(notable_ms, _NOTABLE_OF_ITSELF * old_ms)
        if (part.is_edited or (is_notable and any(part.layers))) and any(part.kernels):
            changes.append(_change(part, float(old_ms), float(new_ms)))
        else:
            rest = [rest[0] + old_ms, rest[1] + new_ms]
    if abs(rest[1] - rest[0]) > _ROUNDING * rest[0]:
        text = "small shifts of unchanged layers"
        changes.append(LayerChange("rest", None, (), rest[0], rest[1], text))
    return tuple(sorted(changes, key=lambda change: -abs(change.change_ms)))


def _parts(graphs: tuple[Graph, Graph], predictions: tuple[Prediction, Prediction]) -> list[_Unit]:
    pairs, sets = match_layers(*graphs), _Sets()
    paired = set(pairs), set(pairs.values())
    for old, new in pairs.items():
        sets.unite((0, old), (1, new))
    kernels = [_with_layers(*x) for x in zip(graphs, predictions, strict=True)]
    for side, graph in enumerate(graphs):
        for _, layers in kernels[side]:
            for layer in layers[1:]:
                sets.unite((side, layers[0]), (side, layer))
        # A block that came or went as a whole is one change.
        fused = (layers for _, layers in kernels[side] if not paired[side].isdisjoint(layers))
        alone = set(graph.layers).difference(paired[side], *fused)
        for layer in alone:
            for source in alone.intersection(_sources(graph, [layer])):
                sets.unite((side, source), (side, layer))
    parts: dict[tuple[int, Layer], _Unit] = defaultdict(_Unit)
    for side, graph in enumerate(graphs):
        for layer in graph.layers:
            part = parts[sets.root(side, layer)]
            part.layers[side].append(layer)
            if layer not in paired[side]:
                (part.added if side else part.removed).append(layer)
            elif not side and signature_of(layer) != signature_of(pairs[layer]):
                part.changed.append((layer, pairs[layer]))
    overhead = _Unit()
    for side, graph in enumerate(graphs):
        for kernel, layers in _with_neighbours(kernels[side], graph):
            near = [parts[sets.root(side, layer)] for layer in layers] or [overhead]
            next((x for x in near if x.is_edited), near[0]).kernels[side].append(kernel)
    return [*parts.values(), overhead]


def _with_layers(graph: Graph, prediction: Prediction) -> list[tuple[KernelTime, list[Layer]]]:
    named = {name: layer for layer in graph.layers for name in layer.stands_for}
    return [(k, [named[x] for x in k.layers if x in named]) for k in prediction.kernels]


def _sources(graph: Graph, layers: Iterable[Layer]) -> list[Layer]:
    makers = graph.producers
    return [makers[x] for layer in layers for x in layer.activations if x in makers]


def _with_neighbours(
    kernels: Sequence[tuple[KernelTime, list[Layer]]], graph: Graph
) -> Iterator[tuple[KernelTime, list[Layer]]]:
    """A conversion has no layers. It is due to the kernel that reads it, or to one before that."""
    waiting: list[KernelTime] = []

    def placed(readers: list[Layer], sources: list[Layer]) -> Iterator[Any]:
        by_shape = {tensor.shape: [layer] for layer in sources for tensor in layer.outputs}
        for kernel in waiting:
            yield kernel, readers + by_shape.get(next(iter(kernel.output_shapes), ()), [])
        waiting.clear()

    for kernel, layers in kernels:
        if layers and waiting:
            yield from placed(layers[:1], _sources(graph, layers))
        if layers or kernel.type == CALL_OVERHEAD:
            yield kernel, layers[:1]
        else:
            waiting.append(kernel)
    yield from placed([], [graph.producers[x] for x in graph.outputs if x in graph.producers])


def _change(part: _Unit, old_ms: float, new_ms: float) -> LayerChange:
    olds, news = [x for x, _ in part.changed], [x for _, x in part.changed]
    layers = [*news, *part.added, *part.removed] or part.layers[1]
    if all(part.layers) and any(x.op in PRECISION_CHANGES for x in layers):
        layers = [max(part.layers[1], key=_importance), *layers]  # which has another precision now
    module = _common_module(layers) or _common_module(olds) or _common_module(part.layers[0])
    names = tuple(dict.fromkeys(name for layer in layers for name in layer.stands_for))
    estimated = any(kernel.estimated for kernels in part.kernels for kernel in kernels)
    return LayerChange(_kind(part), module, names, old_ms, new_ms, _described(part), estimated)


def _importance(layer: Layer) -> tuple[bool, int]:
    return layer.op not in PRECISION_CHANGES, macs_of(layer)


def _kind(part: _Unit) -> ChangeKind:
    if not part.is_edited:
        return "shifted"
    is_requantised = all(x.op in PRECISION_CHANGES for x in (*part.added, *part.removed))
    if part.changed or (part.added and part.removed) or (is_requantised and all(part.kernels)):
        return "changed"
    return "added" if part.added else "removed"


def _common_module(layers: Iterable[Layer]) -> str | None:
    """The innermost that holds them all, or else the first one's."""
    modules = list(filter(None, map(module_of, layers)))
    levels = zip(*(re.findall(r"[./]?[^./]+", module) for module in modules), strict=False)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    return "".join(shared) or next(iter(modules), None)


def _described(part: _Unit) -> str:
    """Such as `Conv+Relu: kernel 3×3 → 5×5`."""
    old, new = map(_types, part.kernels)
    types = f"{old} → {new}" if old and new and old != new else old or new
    details: list[str] = []
    if part.changed:
        pairs = [(signature_of(a), signature_of(b)) for a, b in part.changed]
        before, after = map(_details, max(pairs, key=lambda pair: pair[0].macs + pair[1].macs))
        details = [f"{x} {before[x]} → {after[x]}" for x in before if before[x] != after[x]]
    elif edited := part.added or part.removed:
        details = [f"output {_details(signature_of(edited[-1]))['output']}"]
    return ": ".join(filter(None, (types, ", ".join(details[:_MOST_DETAILS]))))


def _types(kernels: Sequence[KernelTime]) -> str:
    counts = Counter(x.type for x in sorted(kernels, key=lambda x: (not x.layers, -x.macs)))
    return some_of([f"{n} " * (n > 1) + name for name, n in counts.items()], _MOST_TYPES)


def _details(signature: LayerSignature) -> dict[str, str]:
    def sizes(shape: Shape) -> str:
        return "×".join(map(str, shape)) or "1"

    form = signature.form
    return {
        "kernel": sizes(form.kernel),
        "stride": sizes(form.stride),
        "dilation": sizes(form.dilation),
        "input": sizes(max(signature.inputs, key=prod, default=())),
        "output": sizes(next(iter(signature.outputs), ())),
        "type": "/".join(dict.fromkeys(signature.dtypes)),
    }
