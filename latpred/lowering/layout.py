"""Moves a graph's images to the other layout, with as few transpositions as a converter leaves.

Convolutions and pooling need the new layout. Layers that work in either follow their inputs, and
all others get their inputs back as they were.
"""

from collections.abc import Callable, Container, Sequence
from operator import itemgetter
from typing import Any

from latpred.graph import parameters as read
from latpred.graph.operators import operator_of
from latpred.graph.structure import Dialect, Graph, Layer, Tensor
from latpred.graph.traits import Category, LayoutUse
from latpred.lowering.rewriting import Rewriter, keeps_element_order, rewired, without

_TO_LAST, _TO_FIRST, _UNMOVED = (0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 2, 3)
_NEEDS_NEW = LayoutUse.NEEDS_NEW


def change_layout(
    graph: Graph, naive: bool = False, images: Container[Tensor] | None = None
) -> Graph:
    """The graph in the other dialect's layout: NHWC for LiteRT, NCHW for ONNX."""
    return _Mover(graph, naive).run(images)


class _Mover:
    def __init__(self, graph: Graph, naive: bool) -> None:
        self._graph, self._naive, self._out = graph, naive, Rewriter(graph)
        self._to_last = graph.dialect is Dialect.ONNX
        self._order = _TO_LAST if self._to_last else _TO_FIRST
        self._back = _TO_FIRST if self._to_last else _TO_LAST
        self._reordered: Callable[[Sequence[Any]], tuple[Any, ...]] = itemgetter(*self._order)
        # What holds each of the old tensors, as it was and in the new layout.
        self._unmoved: dict[Tensor, Tensor] = {}
        self._moved: dict[Tensor, Tensor] = {}

    def run(self, images: Container[Tensor] | None) -> Graph:
        images = self._images() if images is None else images
        for tensor in self._graph.inputs:
            self._note(tensor, moved=tensor in images and not self._naive)
        inputs = tuple(map(self._as_it_lies, self._graph.inputs))
        for layer in self._graph.layers:
            self._place(layer)
        outputs = tuple(map(self._as_it_lies, self._graph.outputs))
        dialect = Dialect.LITERT if self._to_last else Dialect.ONNX
        for layer in self._out.layers:  # all of which were made here
            layer.dialect = dialect
            layer.channels_last = self._to_last or layer.attrs.get("channels_last") == 1
        return self._out.finish(inputs=inputs, outputs=outputs, dialect=dialect)

    def _images(self) -> set[Tensor]:
        """At least the inputs that reach a convolution or pooling without being rearranged."""
        for first in self._graph.layers[:1]:
            needs_new = operator_of(first.op).layout is _NEEDS_NEW
            if needs_new and first.activations == self._graph.inputs:
                return {t for t in first.activations if len(t.shape) == 4}
        images: set[Tensor] = set()
        for layer in reversed(self._graph.layers):
            use = operator_of(layer.op).layout
            passes_on = use is not LayoutUse.KEEPS_OLD and not images.isdisjoint(layer.outputs)
            if use is LayoutUse.NEEDS_NEW or passes_on:
                images.update(t for t in layer.activations if len(t.shape) == 4)
        return images

    def _note(self, tensor: Tensor, moved: bool) -> Tensor:
        if not moved:
            return self._unmoved.setdefault(tensor, tensor)
        value = None if tensor.value is None else tensor.value.transpose(self._order)
        shape = self._reordered(tensor.shape)
        twin = Tensor(tensor.name, shape, tensor.dtype, tensor.constant, value, tensor.container)
        return self._moved.setdefault(tensor, twin)

    def _as_it_lies(self, tensor: Tensor) -> Tensor:
        return self._moved.get(tensor) or self._unmoved.get(tensor, tensor)

    def _transposed(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        if not keeps_element_order(tensor, order):
            return self._out.insert("Transpose", tensor, perm=list(order))
        shape = self._out.constant([tensor.shape[axis] for axis in order], "int64")
        return self._out.insert("Reshape", tensor, shape)

    def _old(self, tensor: Tensor) -> Tensor:
        if not tensor.constant and tensor not in self._unmoved:
            self._unmoved[tensor] = self._transposed(self._moved[tensor], self._back)
        return self._unmoved.get(tensor, tensor)

    def _new(self, tensor: Tensor) -> Tensor:
        """Also for an operand of lower rank, which broadcasting pads in front."""
        if not tensor.constant and tensor in self._moved:
            return self._moved[tensor]
        shape = (1,) * (4 - len(tensor.shape)) + tensor.shape
        if tensor.constant and tensor.elements == 1:
            return tensor
        if tensor.constant:
            value = tensor.value
            value = None if value is None else value.reshape(shape).transpose(self._order)
            return self._out.weight(self._reordered(shape), value, tensor.dtype)
        if len(tensor.shape) < 4:
            sizes = self._out.constant(shape, "int64")
            whole = self._out.insert("Reshape", self._old(tensor), sizes)
            return self._transposed(whole, self._order)
        self._moved[tensor] = self._transposed(self._unmoved[tensor], self._order)
        return self._moved[tensor]

    def _place(self, layer: Layer) -> None:
        on_image = bool(layer.activations) and len(layer.activations[0].shape) == 4
        follows = not (self._naive or self._moved.keys().isdisjoint(layer.activations))
        try:
            if on_image and operator_of(layer.op).layout is _NEEDS_NEW:
                return self._emit(self._on_image(layer), moved=True)
            if on_image and layer.op == "Transpose" and not self._naive:
                return self._transpose(layer)
            if follows and (twin := self._in_new_layout(layer)):
                return self._emit(twin, moved=len(layer.output.shape) == 4 and twin.op != "Reshape")
        except read.UnknownShapeError:
            pass
        layer = rewired(layer, tuple(t and self._old(t) for t in layer.inputs))
        return self._emit(layer, moved=False)

    def _emit(self, layer: Layer, moved: bool) -> None:
        """The layer must be a new one, since its outputs are changed."""
        layer.outputs = tuple([self._note(t, moved) for t in layer.outputs])
        rank = len(layer.output.shape)
        if self._to_last and operator_of(layer.op).category is Category.SOFTMAX and rank:
            axis = layer.attrs.get("axis", -1) % rank
            if axis != rank - 1:
                return self._along_last_axis(layer, axis, rank)
        return self._out.keep(layer)

    def _along_last_axis(self, layer: Layer, axis: int, rank: int) -> None:
        """LiteRT's softmax has no other."""
        swap = list(range(rank))
        swap[axis], swap[-1] = rank - 1, axis
        result = self._out.insert(layer.op, self._transposed(layer.input(), swap), axis=-1)
        self._rearrange(layer, result, swap)

    def _rearrange(self, layer: Layer, source: Tensor, order: Sequence[int]) -> None:
        if keeps_element_order(source, order):
            shape = self._out.constant(layer.output.shape, "int64")
            self._out.become(layer, "Reshape", source, shape)
        else:
            self._out.become(layer, "Transpose", source, perm=list(order))

    def _on_image(self, layer: Layer) -> Layer:
        rest, attrs = layer.inputs[1:], layer.attrs
        if layer.op == "Resize":
            sizes = self._out.constant(self._reordered(layer.output.shape), "int64")
            rest, attrs = (None, None, sizes), without(attrs, "axes", "scales")
        x = self._new(layer.input())
        return rewired(
            layer, (x, *[t if not t or t.constant else self._old(t) for t in rest]), attrs
        )

    def _transpose(self, layer: Layer) -> None:
        """One that only undoes or makes the change of layout disappears."""
        x, order = layer.input(), read.permutation(layer)
        if x in self._moved:
            order = [self._back[axis] for axis in order]
        source = self._as_it_lies(x)
        if tuple(order) == _UNMOVED:
            self._unmoved[layer.output] = source
        elif self._reordered(order) == _UNMOVED:
            self._moved[layer.output] = source
        else:
            self._note(layer.output, moved=False)
            return self._rearrange(layer, source, order)
        return self._out.drop(layer)

    def _in_new_layout(self, layer: Layer) -> Layer | None:
        """The same layer on moved inputs, if its operator works in either layout."""
        x, out, operator = layer.activations[0], self._out, operator_of(layer.op)
        if layer.op == "Reshape" and keeps_element_order(x, self._order):
            return rewired(layer, (self._new(x), *layer.inputs[1:]))
        if operator.category is Category.REDUCTION:
            axes = read.axes(layer, 4) or list(_UNMOVED)
            kept = [axis for axis in self._order if axis not in axes]
            if not layer.attrs.get("keepdims", 1) and kept != sorted(kept):
                return None
            moved = sorted(self._back[axis] for axis in axes)
            if layer.op == "ReduceSum":  # the only one whose axes are an input in opset 17
                operands = (self._new(x), out.constant(moved, "int64"))
                return rewired(layer, operands, without(layer.attrs, "axes"))
            return rewired(layer, (self._new(x),), {**layer.attrs, "axes": moved})
        if layer.op in ("ArgMax", "ArgMin") and not layer.attrs.get("keepdims", 1):
            axis = layer.attrs.get("axis", 0) % 4
            kept = [other for other in self._order if other != axis]
            attrs = {**layer.attrs, "axis": self._back[axis]}
            return rewired(layer, (self._new(x),), attrs) if kept == sorted(kept) else None
        if len(layer.output.shape) != 4:
            return None
        if operator.layout is LayoutUse.EITHER:
            return rewired(layer, tuple(t and self._new(t) for t in layer.inputs))
        if operator.layout is LayoutUse.ALONG_AXIS:
            axis = self._back[layer.attrs.get("axis", operator.default_axis)]
            data = layer.inputs if layer.op == "Concat" else layer.inputs[:1]
            inputs = (*(t and self._new(t) for t in data), *layer.inputs[len(data) :])
            return rewired(layer, inputs, {**layer.attrs, "axis": axis})
        numbers: list[Sequence[int]]
        if layer.op == "Slice" and all(kept.step > 0 for kept in read.slices(layer)):
            ranges = self._reordered(read.slices(layer))
            numbers = [[r.start for r in ranges], [r.stop for r in ranges], _UNMOVED]
            numbers.append([r.step for r in ranges])
        elif layer.op == "Pad" and len(pads := read.integers(layer, "pads", 1)) == 8:
            numbers = [self._reordered(pads[:4]) + self._reordered(pads[4:])]
        elif layer.op == "Tile":
            numbers = [self._reordered(read.integers(layer, "repeats", 1))]
        elif layer.op == "Expand":
            numbers = [self._reordered(layer.output.shape)]
        else:
            return None
        given = [out.constant(each, "int64") for each in numbers]
        given += filter(None, layer.inputs[2:3] if layer.op == "Pad" else ())
        attrs = without(layer.attrs, "starts", "ends", "axes", "pads")
        return rewired(layer, (self._new(x), *given), attrs)
