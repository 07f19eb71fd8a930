"""What every lowering pass needs: new layers that remember which of the user's they stand for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from math import prod
from typing import Any

import numpy as np

from latpred.graph.modules import module_of
from latpred.graph.operators import OPERATORS, operator_of
from latpred.graph.structure import Array, Dialect, Graph, Layer, Shape, Tensor
from latpred.graph.traits import Category

_MOST_COMPUTED_ELEMENTS = 2**16
_POINTWISE = (Category.ACTIVATION, Category.ARITHMETIC, Category.ELEMENTWISE)


class Rewriter:
    def __init__(self, graph: Graph, dialect: Dialect = Dialect.ONNX) -> None:
        """Start a new graph with no layers."""
        self.graph, self._dialect = graph, dialect
        self.layers: list[Layer] = []
        self._dropped: list[Layer] = []
        self._stand_ins: dict[Tensor | None, Tensor] = {}
        self._numbers = count()
        self._taken: set[str] = set()

    def fresh_name(self) -> str:
        if not self._taken:  # many passes need none
            layers = (*self.graph.layers, *self.graph.folded)
            self._taken = {t.name for x in layers for t in (*x.inputs, *x.outputs) if t}
            self._taken.update([layer.name for layer in layers])
        while (name := f"lowered{next(self._numbers)}") in self._taken:
            pass
        return name

    def constant(self, value: Any, dtype: str = "float32") -> Tensor:
        """A new constant."""
        array = np.asarray(value, dtype)
        return Tensor(self.fresh_name(), array.shape, dtype, True, array)

    def weight(self, shape: Shape, value: Array | None, dtype: str = "float32") -> Tensor:
        """A new weight."""
        known = None if value is None else np.asarray(value, dtype).reshape(shape)
        return Tensor(self.fresh_name(), shape, dtype, True, known)

    def computed(self, shape: Shape, values: Callable[[], Array], dtype: str = "float32") -> Tensor:
        """A new constant, whose values are worked out only if it is small."""
        return self.weight(
            shape, values() if prod(shape) <= _MOST_COMPUTED_ELEMENTS else None, dtype
        )

    def reshaped(self, tensor: Tensor, shape: Shape) -> Tensor:
        """The tensor in another shape. A constant needs no layer for that."""
        if tensor.shape == shape:
            return tensor
        if tensor.constant:
            return self.weight(shape, tensor.value, tensor.dtype)
        return self.insert("Reshape", tensor, self.constant(shape, "int64"))

    def transposed(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        """The tensor with its axes in another order."""
        shape = tuple(tensor.shape[axis] for axis in order)
        if keeps_element_order(tensor, order):
            return self.reshaped(tensor, shape)
        if tensor.constant:
            value = None if tensor.value is None else tensor.value.transpose(order)
            return self.weight(shape, value, tensor.dtype)
        return self.insert("Transpose", tensor, perm=list(order))

    def as_int32(self, tensor: Tensor) -> Tensor:
        """The tensor in the only integer type that all of LiteRT's operators take."""
        if tensor.constant:
            return self.weight(tensor.shape, tensor.value, "int32")
        return tensor if tensor.dtype == "int32" else self.insert("Cast", tensor, to="int32")

    def insert(self, op: str, *inputs: Tensor | None, **attrs: Any) -> Tensor:
        """Add a layer that stands for none of the user's."""
        name, operator = self.fresh_name(), OPERATORS[op]
        if op == "Reshape" and inputs[0] and not inputs[0].elements:
            attrs["allowzero"] = 1  # or else a size of 0 would stand for the input's
        draft = Layer(name, op, inputs, (Tensor(name, ()),), attrs, (), self._dialect)
        output = Tensor(self.fresh_name(), *operator.outputs(draft)[0])
        draft.outputs = (output,)
        self.keep(draft)
        return output

    def make(
        self, op: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], attrs: Mapping[str, Any]
    ) -> None:
        """Like `insert`, for outputs that exist already."""
        name = self.fresh_name()
        self.keep(Layer(name, op, tuple(inputs), tuple(outputs), attrs, (), self._dialect))

    def name_last_after(self, layer: Layer) -> None:
        """The layer that was just added does this one's work."""
        last, scope = self.layers[-1], module_of(layer) or ""
        self.layers[-1] = replace(last, name=layer.name, origins=layer.origins, scope=scope)

    def end_as(self, layer: Layer) -> None:
        """The layer that was just added takes over this one's name and outputs."""
        last = self.layers.pop()
        self.become(layer, last.op, *last.inputs, **last.attrs)

    def fold(self, op: str, inputs: Sequence[Tensor], result: Tensor, **attrs: Any) -> None:
        """Add a layer on constants."""
        self._dropped.append(Layer(self.fresh_name(), op, tuple(inputs), (result,), attrs, ()))

    def become(self, layer: Layer, op: str, *inputs: Tensor | None, **attrs: Any) -> None:
        """Add a layer that takes over this one's name and outputs."""
        scope = module_of(layer) or ""  # which its old weights' names may be alone in telling
        x = layer
        self.keep(Layer(x.name, op, inputs, x.outputs, attrs, x.origins, x.dialect, scope))

    def keep(self, layer: Layer) -> None:
        """Add a layer as it is."""
        if self._stand_ins and not self._stand_ins.keys().isdisjoint(layer.inputs):
            layer = replace(layer, inputs=tuple(self._stand_ins.get(t, t) for t in layer.inputs))
        self.layers.append(layer)

    def drop(self, layer: Layer) -> None:
        """List a layer among the folded ones."""
        self._dropped += [layer]

    def bypass(self, layer: Layer) -> None:
        """Drop a layer that changes nothing."""
        source = layer.activations[0]
        self._stand_ins[layer.output] = self._stand_ins.get(source, source)
        self.drop(layer)

    def finish(self, **changes: Any) -> Graph:
        """The new graph."""
        outputs = tuple(self._stand_ins.get(tensor, tensor) for tensor in self.graph.outputs)
        folded = (*self.graph.folded, *self._dropped)
        return replace(
            self.graph,
            **{"layers": tuple(self.layers), "outputs": outputs, "folded": folded, **changes},
        )


def rewired(
    x: Layer, inputs: tuple[Tensor | None, ...], attrs: Mapping[str, Any] | None = None
) -> Layer:
    """A new layer on other inputs, or with other attributes. `replace` takes far longer."""
    attrs = x.attrs if attrs is None else attrs
    return Layer(x.name, x.op, inputs, x.outputs, attrs, x.origins, x.dialect, x.scope)


def keeps_element_order(tensor: Tensor, order: Sequence[int]) -> bool:
    """Whether a transposition moves only axes of size 1."""
    long_axes = [axis for axis in order if tensor.shape[axis] > 1]
    return long_axes == sorted(long_axes)


def is_pointwise(layer: Layer) -> bool:
    """Whether each element of its one output comes from the same place in its inputs."""
    has_its_shape = any(x.shape == layer.output.shape for x in layer.activations)
    return operator_of(layer.op).category in _POINTWISE and has_its_shape and not layer.outputs[1:]


def origins_of(layers: Sequence[Layer]) -> tuple[str, ...]:
    """The names that these layers have in the user's model."""
    names: list[str] = []
    for layer in layers:
        names += (layer.name,) if layer.origins is None else layer.origins
    return tuple(names)


def without(attrs: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """A copy of the attributes that lacks some."""
    return {name: value for name, value in attrs.items() if name not in names}


def scalar_of(tensor: Tensor | None) -> float | None:
    """The value of a known constant with one element, or else None."""
    if tensor is None or tensor.value is None or tensor.elements != 1:
        return None
    return float(tensor.value.item())


def only_reader(graph: Graph, tensor: Tensor) -> Layer | None:
    """The one layer that reads a tensor, if it is no output and has no other reader."""
    readers = graph.consumers.get(tensor, ())
    return readers[0] if len(readers) == 1 and tensor not in graph.outputs else None


def as_original(graph: Graph) -> Graph:
    """The graph as a model in its own right, whose layers stand for themselves."""
    layers, folded = (
        tuple(replace(layer, origins=None) for layer in part)
        for part in (graph.layers, graph.dequantisers.values())
    )
    return replace(graph, layers=layers, folded=folded)
