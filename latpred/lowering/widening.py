"""Rounds convolutions' channel counts up to a runtime's block, as padding with zeros would."""

from dataclasses import dataclass, replace

from latpred.graph.assembler import MALFORMED_MODEL_ERRORS
from latpred.graph.operators import operator_of
from latpred.graph.structure import Graph, Layer, Shape, Tensor
from latpred.graph.traits import Category, LayoutUse
from latpred.lowering.rewriting import is_pointwise

_LEAST_CHANNELS = 4  # fewer are an image or a mask, which may be broadcast
_MOST_PASSES = 16
_KEEP_CHANNELS = (Category.POOLING, Category.REDUCTION, Category.VIEW)


@dataclass(frozen=True)
class Widening:
    graph: Graph
    layers: tuple[Layer, ...]  # of the old graph: the convolutions that were widened or regrouped
    counts: dict[int, int]  # the new channel counts, by the old
    merged_groups: bool


def widened(graph: Graph, block: int, merges_groups: bool = False) -> Widening | None:
    """None if nothing changes. With `merges_groups`, narrow groups join until each fills a block.

    A count stays if a model's output has it, or a layer that would not ignore further channels.
    """
    fixed = set[Layer]()
    for _ in range(_MOST_PASSES):
        widener = _Widener(block, merges_groups, fixed)
        layers = tuple(map(widener.adapt, graph.layers))
        widener.blame(graph.outputs)
        if widener.blamed:
            fixed |= widener.blamed
        elif widener.changed:
            result = replace(graph, layers=layers)
            return Widening(result, tuple(widener.changed), widener.counts, widener.merged_groups)
        else:
            break
    return None


class _Widener:
    """One pass. The convolutions whose new counts some layer cannot take end up in `blamed`."""

    def __init__(self, block: int, merges_groups: bool, fixed: set[Layer]) -> None:
        self._block, self._merges_groups, self._fixed = block, merges_groups, fixed
        self._wider: dict[Tensor | None, Tensor] = {}
        self._causes: dict[Tensor, set[Layer]] = {}
        self.blamed = set[Layer]()
        self.changed: list[Layer] = []
        self.counts: dict[int, int] = {}
        self.merged_groups = False

    def blame(self, tensors: tuple[Tensor, ...]) -> None:
        self.blamed |= self._causes_of(tensors)

    def _causes_of(self, tensors: tuple[Tensor, ...]) -> set[Layer]:
        return {layer for tensor in tensors for layer in self._causes.get(tensor, ())}

    def adapt(self, layer: Layer) -> Layer:
        causes = self._causes_of(layer.activations)
        has_weights = layer.activations == layer.inputs[:1]
        is_convolution = layer.op == "Conv" and has_weights and len(layer.output.shape) == 4
        if not causes and not is_convolution:
            return layer
        new = replace(layer, inputs=tuple(self._wider.get(x, x) for x in layer.inputs))
        try:
            if is_convolution:
                draft = self._convolution(layer, new)
                causes = causes if layer.attrs.get("group", 1) > 1 else {layer}
            elif layer.op == "Gemm" and has_weights:
                draft = _with_wider_rows(new)
            else:
                draft = _following(layer, new)
            shape = draft and operator_of(layer.op).outputs(draft)[0][0]
        except MALFORMED_MODEL_ERRORS:
            draft = shape = None
        if draft and shape == layer.output.shape and operator_of(layer.op).affine:
            return draft
        if not draft or not shape or not _has_only_more_channels(layer, shape):
            self.blame(layer.activations)
            return layer
        self._wider[layer.output] = Tensor(layer.output.name, shape, layer.output.dtype)
        self._causes[layer.output] = causes
        return replace(draft, outputs=(self._wider[layer.output],))

    def _convolution(self, old: Layer, new: Layer) -> Layer | None:
        channels, groups = new.image_shape(new.input())[1], old.attrs.get("group", 1)
        outputs, width, *window = old.input(1).shape
        if groups == 1:
            width, rounded = channels, outputs + -outputs % self._block
            if rounded > outputs >= _LEAST_CHANNELS and old not in self._fixed:
                self.counts[outputs], outputs = rounded, rounded
                self.changed.append(old)
        elif outputs == groups * width:  # as many come out of each group as go in
            can_merge = 1 < width < self._block and self._block % width == 0
            if self._merges_groups and can_merge and channels % self._block == 0:
                width, self.merged_groups = self._block, True
                self.changed.append(old)
            outputs, groups = channels, channels // width
        elif new.input() is not old.input():
            return None
        weights = [_resized(old.input(1), (outputs, width, *window))]
        weights += [_resized(bias, (outputs,)) for bias in old.weights[1:]]
        return replace(new, inputs=(new.input(), *weights), attrs={**old.attrs, "group": groups})


def _resized(weight: Tensor, shape: Shape) -> Tensor:
    return weight if weight.shape == shape else replace(weight, shape=shape, value=None)


def _with_wider_rows(dense: Layer) -> Layer:
    features, (rows, columns) = dense.input().shape[-1], dense.input(1).shape
    shape = (rows, features) if dense.attrs.get("transB") else (features, columns)
    weight = _resized(dense.input(1), shape)
    return replace(dense, inputs=(dense.input(), weight, *dense.inputs[2:]))


def _following(old: Layer, new: Layer) -> Layer | None:
    """A layer that treats each channel apart, with its constants for each channel lengthened."""
    operator = operator_of(old.op)
    if len(old.outputs) != 1:
        return None
    moves_pixels = operator.category is Category.MOVEMENT and operator.layout is LayoutUse.NEEDS_NEW
    if operator.category in _KEEP_CHANNELS or moves_pixels or old.op in ("Concat", "Pad"):
        return new
    if not is_pointwise(old) and not operator.statistics_inputs:
        return None
    before = old.image_shape(old.output)[1]
    after = max(new.image_shape(x)[1] for x in new.activations)

    def lengthened(tensor: Tensor | None) -> Tensor | None:
        if tensor is None or not tensor.constant or tensor.elements != before:
            return tensor
        return _resized(tensor, tuple(after if size == before else size for size in tensor.shape))

    return replace(new, inputs=tuple(map(lengthened, new.inputs)))


def _has_only_more_channels(layer: Layer, shape: Shape) -> bool:
    old = layer.output.shape
    differing = [
        axis for axis, sizes in enumerate(zip(old, shape, strict=False)) if sizes[0] != sizes[1]
    ]
    return len(old) == len(shape) and differing == [layer.channel_axis(layer.output)]
