"""The layers that a module's calls stand for, simplified as PyTorch's tracing exporter would."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latpred.graph.assembler import Assembler
from latpred.graph.structure import Graph, Layer, Shape, Tensor

FLOAT = "float32"
Rule = Callable[..., Any]  # takes a tape and a call's arguments, and gives its tensors


class UnsureError(Exception):
    """The exporter might write something else, so it has to be asked."""


class WrongTypeError(Exception):
    """PyTorch would refuse a tensor's type here, so the inputs have other types."""


def require(holds: object) -> None:
    """Leave the module to the exporter, unless this holds."""
    if not holds:
        raise UnsureError


class Tape:
    def __init__(self) -> None:
        """Start an empty recording."""
        self.assembler = Assembler()
        self.prefix, self.scope = "", ""  # of the module that is running
        self.stored: set[Tensor] = set()  # parameters and buffers, as against computed constants
        self.overwritten: set[Tensor] = set()  # what calls in place read and write
        self.gave_sizes = False  # whether the module has asked for a shape
        self._merged: set[Tensor] = set()
        self._results: dict[Any, Any] = {}
        self._producers: dict[Tensor, Layer] = {}
        self._counts: dict[str, int] = {}

    def unique(self, name: str) -> str:
        """The name, numbered from its second use on."""
        count = self._counts[name] = self._counts.get(name, -1) + 1
        return f"{name}_{count}" if count else name

    def weight(self, shape: Shape, dtype: str = FLOAT) -> Tensor:
        """A constant whose values do not matter."""
        return Tensor(self.unique("constant"), shape, dtype, True)

    def constant(self, value: Any, dtype: str = "int64") -> Tensor:
        """A number or a list of them. A tensor is passed on."""
        if isinstance(value, Tensor):
            return value
        array = np.array(value, dtype)
        return Tensor(self.unique("constant"), array.shape, dtype, True, array)

    def add(self, op: str, *inputs: Tensor | None, **attrs: Any) -> Tensor:
        """Add a layer with one output."""
        return self.add_several(op, inputs, 1, attrs)[0]

    def add_several(
        self, op: str, inputs: Sequence[Tensor | None], count: int, attrs: dict[str, Any]
    ) -> tuple[Tensor, ...]:
        """Add a layer with `count` outputs."""
        name = self.unique(f"{self.prefix}/{op}")
        names = [f"{name}_output_{index}" for index in range(count)]
        outputs = self.assembler.add_layer(name, op, inputs, names, attrs, scope=self.scope)
        if not outputs[0].constant:
            self._producers[outputs[0]] = self.assembler.layers[-1]
        return outputs

    def once(self, rule: Rule, *args: Any, **kwargs: Any) -> Any:
        """Apply a rule. The exporter merges calls that have the same arguments."""
        key = rule, _frozen(args), _frozen(list(kwargs.items()))
        if key not in self._results:
            self._results[key] = rule(self, *args, **kwargs)
        elif (result := self._results[key]) is not args[0]:
            self._merged.update(x for x in (*args, result) if isinstance(x, Tensor))
        return self._results[key]

    def before_transpose(self, x: Tensor) -> tuple[Tensor, Sequence[int]]:
        """The tensor that this one is a permutation of, which may be itself, and the order."""
        layer = self._producers.get(x)
        if layer is not None and layer.op == "Transpose":
            return layer.input(), layer.attrs["perm"]
        return x, range(len(x.shape))

    def finish(self, name: str, outputs: Sequence[Tensor]) -> Graph:
        """The graph of all that the outputs need."""
        require(self._merged.isdisjoint(self.overwritten))  # which may keep calls from merging
        graph = self.assembler.finish(name, outputs)
        made = {tensor for layer in graph.layers for tensor in layer.outputs}
        require(outputs and len(made.intersection(outputs)) == len(outputs))
        uses, needed = Counter[Tensor | None](outputs), []
        for layer in reversed(graph.layers):
            if not uses.keys().isdisjoint(layer.outputs):
                uses.update(layer.activations)
                needed.append(layer)
        layers: dict[Tensor, Layer] = {}
        for layer in reversed(needed):
            if layer.op == "BatchNormalization" and uses[source := layer.input()] == 1:
                before = layers.get(source)
                if before is not None and before.op == "Conv":
                    layer = self._folded(layers.pop(source), layer)
            layers[layer.output] = layer
        inputs = tuple(x for x in graph.inputs if x in uses)
        return replace(graph, inputs=inputs, layers=tuple(layers.values()))

    def _folded(self, conv: Layer, norm: Layer) -> Layer:
        require(self.stored.issuperset([*conv.inputs[1:], *norm.inputs[1:]]))
        shape = conv.input(1).shape
        inputs = conv.input(), self.weight(shape), self.weight(shape[:1])
        self.stored.update(inputs[1:])
        return replace(conv, inputs=inputs, outputs=norm.outputs)


def _frozen(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple([_frozen(x) for x in value])
    return (slice, value.start, value.stop, value.step) if type(value) is slice else value
