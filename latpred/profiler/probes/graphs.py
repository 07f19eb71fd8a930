"""Builds the small test graphs that `kernels/probes.toml` declares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from latpred.files import shipped_toml
from latpred.fusion.rules import Follower, Given, Layout, PatternLayer
from latpred.graph.builder import GraphBuilder
from latpred.graph.operators import kind_of
from latpred.graph.structure import Graph, Layer, Tensor


@cache
def declared() -> dict[str, Any]:
    return shipped_toml("kernels/probes.toml")


def _layers_of(kind: str) -> list[dict[str, Any]]:
    tables = (declared()["patterns"], *declared()["wide_patterns"].values())
    pattern: list[dict[str, Any]] = next((table[kind] for table in tables if kind in table), [])
    return pattern or [declared()["steps"][kind]]


def has_two_inputs(kind: str) -> bool:
    """Whether the step reads a second activation."""
    return any("y" in layer.get("inputs", ()) for layer in _layers_of(kind))


def links_for(kinds: Sequence[str], layouts: Sequence[Layout]) -> list[Follower]:
    """Each way in which these steps can follow a kernel."""
    joins = [(position, other) for other in layouts for position in (0, 1)]
    return [
        Follower(kind, *join)
        for kind in kinds
        for join in (joins if has_two_inputs(kind) else [()])
    ]


@dataclass(frozen=True)
class Probe:
    graph: Graph
    steps: tuple[tuple[Layer, ...], ...]  # the layers of each step that is under test


class ProbeBuilder:
    def __init__(
        self, form: str, channels: int, side: int = 4, out_channels: int = 0, groups: int = 2
    ) -> None:
        """Start an empty probe."""
        self.builder = GraphBuilder("probe")
        self._out_channels, self._groups = out_channels, groups
        self._shape = {
            "image": (1, channels, side, side),
            "vector": (1, channels),
            "sequence": (1, channels, 2),
            "volume": (1, channels, 1, 1, 2),
            "tokens": (1, side, channels),
            "heads": (1, 3, channels, channels),
            "channels_last": (1, 2, 2, channels),
        }[form]
        self._kept: list[Tensor] = []
        self._steps: list[list[Tensor]] = []

    def source(self, layout: Layout, shape: Sequence[int] | None = None) -> Tensor:
        """A tensor that is in the given layout, if the runtime has such a layout.

        It is an output too, so that the step under test does not fuse with its maker.
        """
        b, shape = self.builder, shape or self._shape
        if layout == "blocked":
            self._kept.append(b.conv(b.input((1, 64, *shape[2:])), shape[1]))
        else:
            self._kept.append(b.layer("Softmax", b.input(shape), axis=1))
        return self._kept[-1]

    def step(self, kind: str, x: Tensor, y: Tensor | None = None) -> Tensor:
        """Add a step's layers, and return its output."""
        layers = _layers_of(kind)
        channels = self._shape[-1] if kind == "MatMul.batched" else x.channels
        groups = self._groups if layers[0].get("free") == "groups" else 1
        sizes = {"C": channels, "O": self._out_channels or channels}
        sizes |= {"G": groups, "I": channels // groups}
        made: list[Tensor] = []

        def resolve(given: Any) -> Tensor | None:
            if isinstance(given, int):
                return made[given]
            if isinstance(given, str):
                return {"x": x, "y": y, "": None}[given]
            if "input" in given:
                return self.source("plain", given["input"] or self._shape)
            if "value" in given:
                return self.builder.constant(given["value"])
            if given["weight"] == "channel":
                return self.builder.weight(channels, *[1] * (len(x.shape) - 2))
            if given["weight"] == "last_axis":
                return self.builder.weight(x.shape[-1])
            return self.builder.weight(*(sizes.get(size, size) for size in given["weight"]))

        for layer in layers:
            attrs = layer.get("attrs", {})
            attrs = {k: sizes.get(v, v) if isinstance(v, str) else v for k, v in attrs.items()}
            inputs = map(resolve, layer.get("inputs", ["x"]))
            made.append(self.builder.layer(layer["op"], *inputs, **attrs))
        self._steps.append(made)
        return made[-1]

    def input_shapes(self, kind: str) -> list[Sequence[int]]:
        """The shape of each activation that the step reads."""
        if not has_two_inputs(kind):
            return [self._shape]
        pooled = _layers_of(kind)[0].get("y") == "pooled"
        return [self._shape, (*self._shape[:2], 1, 1) if pooled else self._shape]

    def head(self, kind: str, given: Given) -> Tensor:
        """Add a step with inputs of its own."""
        layouts: tuple[Layout, ...] = ("blocked", "plain") if given == "mixed" else (given, given)
        return self.step(kind, *map(self.source, layouts, self.input_shapes(kind)))

    def residual_head(self, kind: str, layout: Layout) -> tuple[Tensor, Tensor]:
        """A step at the end of a branch, and the shortcut around that branch."""
        self.source(layout)
        b, shortcut = self.builder, self._kept.pop()
        inner = b.conv(shortcut, shortcut.channels) if layout == "blocked" else None
        self._kept.append(inner or b.layer("Softmax", shortcut, axis=1))
        inputs = [self._kept[-1], *(self.source(layout, s) for s in self.input_shapes(kind)[1:])]
        return self.step(kind, *inputs), shortcut

    def follow(self, link: Follower, x: Tensor, other: Tensor | None = None) -> Tensor:
        """Add a step behind another."""
        if link.other is None:
            return self.step(link.kind, x)
        other = other or self.source(link.other)
        return self.step(link.kind, *((other, x) if link.position else (x, other)))

    def graph(self, *outputs: Tensor) -> Graph:
        """The graph with these outputs, and the sources."""
        return self.builder.build(*outputs, *self._kept)

    def finish(self, *outputs: Tensor) -> Probe:
        """The probe's graph and its steps."""
        graph = self.graph(*(self.builder.layer("Softmax", x, axis=1) for x in outputs))
        return Probe(graph, tuple(tuple(graph.producers[t] for t in made) for made in self._steps))


@cache
def suits(kind: str, form: str) -> bool:
    """Whether the step can follow a tensor of this form, and is still of its kind there."""
    layers = _layers_of(kind)
    if form != "image" and ("kernel_shape" in layers[0].get("attrs", {})):
        return False
    if form == "channels_last" and kind in ("BatchNormalization", "PRelu"):
        return False
    build = ProbeBuilder(form, 8)
    probe = build.finish(build.head(kind, "plain"))
    return len(layers) > 1 or kind_of(probe.steps[0][0]) == kind


def pattern_layers(name: str, form: str = "image") -> tuple[PatternLayer, ...]:
    """A pattern's layers, as a rule stores them."""
    build = ProbeBuilder(form, 8 if form == "image" else 64)
    layers = build.finish(build.head(name, "plain")).steps[0]
    index = {layer.output: position for position, layer in enumerate(layers)}
    given = dict.fromkeys(t for layer in layers for t in layer.activations if t not in index)
    index |= {tensor: -place for place, tensor in enumerate(given, 1)}
    return tuple(
        PatternLayer(kind_of(layer), tuple(index[tensor] for tensor in layer.activations))
        for layer in layers
    )
