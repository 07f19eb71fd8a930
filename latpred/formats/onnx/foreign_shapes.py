"""Outputs that the table of operators cannot give: from onnx, from the file, or by a guess."""

from collections.abc import Sequence
from functools import cached_property, partial

import onnx

from latpred.formats.onnx import containers
from latpred.formats.onnx.inference import Opsets, declared_shape, dtype_name, inferred_types
from latpred.graph import macs
from latpred.graph import parameters as read
from latpred.graph.assembler import (
    MALFORMED_MODEL_ERRORS,
    MAX_RANK,
    Assembler,
    Doubt,
    ShapeSource,
    Typed,
)
from latpred.graph.operators import operator_of
from latpred.graph.structure import Layer, Shape, Tensor
from latpred.graph.traits import Category

# Where data decides their sizes, these give about as much as they are given.
_KEEP_THEIR_SIZE = ("Pad", "Resize", "Expand", "Tile", "DFT", "MaxUnpool", "CenterCropPad")


class ForeignShapes:
    def __init__(self, model: onnx.ModelProto, opsets: Opsets, assembler: Assembler) -> None:
        """Start on one model."""
        self._model, self._opsets, self._assembler = model, opsets, assembler
        self._uncertain: set[str] = set()

    @cached_property
    def _declared(self) -> dict[str, onnx.TypeProto]:
        graph = self._model.graph
        return {value.name: value.type for value in (*graph.value_info, *graph.output)}

    def source_for(self, node: onnx.NodeProto) -> ShapeSource:
        """The function that gives a node's output shapes where the table of operators cannot."""
        return partial(self._shapes, node)

    def propagate_uncertainty(
        self, inputs: Sequence[Tensor | None], outputs: Sequence[str | None]
    ) -> bool:
        """Whether an input's shape depends on a guess. If so, the outputs are marked too."""
        if not self._uncertain or self._uncertain.isdisjoint(t.name for t in inputs if t):
            return False
        self._uncertain.update(filter(None, outputs))
        return True

    def note_cap(self, name: str, op: str, output: Tensor) -> None:
        """Say that an output was given the largest size that it can have."""
        self._uncertain.add(output.name)
        warning = (
            f"Data decides the size of '{name}' ({op}). It is taken at its cap, "
            f"{list(output.shape)}, so the layers after it may take less time."
        )
        self._assembler.doubts.append(Doubt("capped size", name, warning))

    def note_open_size(self, name: str, what: str, output: str, taken: str) -> None:
        """Say that data decides a size, and that nothing caps it."""
        self._uncertain.add(output)
        subject = f"the size of '{name}' ({what})"
        warning = (
            f"Data decides {subject}. It is taken as {taken}, so the layers after it may take "
            "far longer."
        )
        self._assembler.doubts.append(Doubt("open size", name, warning, f"data decides {subject}"))

    def _shapes(self, node: onnx.NodeProto, layer: Layer) -> Sequence[Typed | Tensor]:
        if layer.op in containers.OPERATIONS:
            is_uncertain = any(t.name in self._uncertain for t in layer.inputs if t)
            made, is_open = containers.result_of(layer, is_uncertain)
            if is_open:
                self.note_open_size(layer.name, layer.op, layer.output.name, str(list(made.shape)))
            return [made]
        inferred = inferred_types(node, layer, self._opsets)
        names = node.output if any(node.output) else [""]
        return [
            self._best(layer, index, inferred.get(own)) if tensor.name else ((), "")
            for index, (own, tensor) in enumerate(zip(names, layer.outputs, strict=False))
        ]

    def _best(self, layer: Layer, index: int, inferred: onnx.TypeProto | None) -> Typed:
        operator, output = operator_of(layer.op), layer.outputs[index].name
        known = [type_ for type_ in (inferred, self._declared.get(output)) if type_ is not None]
        codes = [type_.tensor_type.elem_type for type_ in known if type_.tensor_type.elem_type]
        like = max(layer.activations, key=lambda t: t.elements, default=Tensor("", ()))
        dtype = dtype_name(codes[0]) if codes else like.dtype
        if operator.depends_on_data and inferred is not None:
            known = [inferred]  # the file's sizes are those of the exporter's example
        shapes = [shape for shape in map(declared_shape, known) if shape is not None]
        for shape in shapes:
            if len(shape) == len(shapes[0]) and all(isinstance(size, int) for size in shape):
                return tuple(map(int, shape)), dtype
        if operator.macs is not macs.unknown and _data_decides(layer):
            guess = _filled(shapes, _least(layer, index, len(shapes[0]) if shapes else None))
            self.note_open_size(layer.name, layer.op, output, str(list(guess)))
            return guess, dtype
        guess, subject = _filled(shapes, like.shape), f"'{layer.name}' ({layer.op})"
        self._uncertain.add(output)
        warning = (
            f"The output shape of layer {subject} cannot be worked out, and is taken as "
            f"{list(guess)}. If the guess is wrong, the layers after it may take far longer."
        )
        uncounted = f"the shape of {subject} is a guess"
        self._assembler.doubts.append(Doubt("guessed shape", layer.name, warning, uncounted))
        return guess, dtype


def _data_decides(layer: Layer) -> bool:
    """Whether a size is among the values of an input, or follows from them."""
    operator = operator_of(layer.op)
    if operator.is_opaque:
        return operator.depends_on_data or any(len(t.shape) < 2 for t in layer.activations)
    try:
        operator.outputs(layer)
    except read.UnknownShapeError:
        return True
    except MALFORMED_MODEL_ERRORS:
        pass  # it contradicts an earlier guess
    return False


def _filled(shapes: Sequence[Sequence[int | str]], guess: Shape) -> Shape:
    """The first of these shapes, with the guess's sizes where it has none."""
    if not shapes:
        return guess
    stand_ins = guess if len(guess) == len(shapes[0]) else (1,) * len(shapes[0])
    pairs = zip(shapes[0], stand_ins, strict=True)
    return tuple(size if isinstance(size, int) else other for size, other in pairs)


def _least(layer: Layer, index: int, rank: int | None) -> Shape:
    """The smallest output that is not empty, so that the prediction is a lower bound."""
    given = layer.input()
    if layer.op in _KEEP_THEIR_SIZE:
        return given.shape if rank is None else ((1,) * rank + given.shape)[-rank or None :]
    if operator_of(layer.op).category is Category.VIEW:
        rank = layer.input(1).elements if layer.op == "Reshape" else rank
        if rank is None or rank == len(given.shape):
            return given.shape
        return (1,) * (min(rank, MAX_RANK + 1) - 1) + (given.elements,) * (rank > 0)
    if layer.op == "ImageDecoder":
        return (1, 1, 1 if layer.attrs.get("pixel_format") == "Grayscale" else 3)
    if layer.op == "MelWeightMatrix":
        return (1, 1)
    if layer.op == "Unique" and index == 2 and "axis" not in layer.attrs:
        return (given.elements,)
    if (axes := _chosen_axes(layer)) is not None and rank in (None, len(given.shape)):
        return tuple(min(n, 1) if axis in axes else n for axis, n in enumerate(given.shape))
    return (1,) * (len(given.shape) if rank is None else rank)


def _chosen_axes(layer: Layer) -> Sequence[int] | None:
    """The only axes that the layer shortens, if that is known."""
    rank = len(layer.input().shape)
    if layer.op == "Slice":
        try:
            return read.axes(layer, rank, 3) or range(layer.input(1).elements)
        except read.UnknownShapeError:
            return None
    axis = layer.attrs.get("axis", {"TopK": -1, "Split": 0}.get(layer.op))
    return None if axis is None or not -rank <= axis < rank else [axis % rank]
