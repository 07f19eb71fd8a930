"""The shapes, MACs and variants of ONNX Runtime's own operators, other than attention."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from latpred.graph import macs, shapes
from latpred.graph import parameters as read
from latpred.graph.structure import Layer, Shape, Tensor

Shapes = Callable[[Layer], list[Shape]]

# NCHWc tensors have whole blocks of channels. A block is 8 wide with AVX2 and 16 with AVX-512.
_SMALLEST_BLOCK = 8


def named(**features: object) -> str:
    """The variant that has these features, where they are true."""
    return "_".join(name for name, applies in features.items() if applies)


def _reshaped(layer: Layer, *new: Shape) -> Layer:
    """The layer with other shapes for its first inputs."""
    first = [Tensor("", shape) for shape in new]
    return replace(layer, inputs=(*first, *layer.inputs[len(new) :]))


def channels_first(shape: Shape) -> Shape:
    """The shape of an image whose channels were last."""
    return (shape[0], shape[-1], *shape[1:-1])


def _channels_last(shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1])


def in_layout(plain: Shapes, channels_last: bool = False) -> Shapes:
    """Extends an image operator to data of any rank that has its channels last."""

    def in_either(layer: Layer) -> list[Shape]:
        if not (channels_last or layer.attrs.get("channels_last")):
            return plain(layer)
        turned = replace(layer, attrs={**layer.attrs, "channels_last": 0})
        results = plain(_reshaped(turned, channels_first(layer.input().shape)))
        return [_channels_last(shape) for shape in results]

    return in_either


def conv_weights_last(layer: Layer) -> list[Shape]:
    """`NhwcConv` has the channels last in its weight too."""
    weight = channels_first(layer.input(1).shape)
    return shapes.conv(_reshaped(layer, layer.input().shape, weight))


def blocked_conv(layer: Layer) -> list[Shape]:
    """The weight tells how far the input's channels were padded, on the machine that saved it."""
    (batch, channels, *image), weight = layer.input().shape, layer.input(1).shape
    padded = max(channels, weight[1] * layer.attrs.get("group", 1))
    return shapes.conv(_reshaped(layer, (batch, padded, *image)))


def reorder_input(layer: Layer) -> list[Shape]:
    """The channels go second, and are padded to whole blocks."""
    shape = layer.input().shape
    batch, channels, *image = channels_first(shape) if layer.attrs.get("channels_last") else shape
    return [(batch, channels + -channels % _SMALLEST_BLOCK, *image)]


def reorder_output(layer: Layer) -> list[Shape]:
    """The padding channels are dropped."""
    batch, _, *image = layer.input().shape
    shape = (batch, layer.attrs["channels"], *image)
    return [_channels_last(shape) if layer.attrs.get("channels_last") else shape]


def upsample(layer: Layer) -> list[Shape]:
    """Each axis times a whole number."""
    return [tuple(n * k for n, k in zip(layer.input().shape, layer.attrs["scales"], strict=True))]


def conv_transpose_padded(layer: Layer) -> list[Shape]:
    """The padding is an input."""
    pads = read.integers(layer, "pads", 2)
    return shapes.conv_transpose(replace(layer, attrs={**layer.attrs, "pads": pads}))


def causal_conv(layer: Layer) -> list[Shape]:
    """The result, and the last inputs, which the next call needs."""
    shape, weight = layer.input().shape, layer.input(1).shape
    length = (weight[-1] - 1) * layer.attrs.get("dilation", 1)
    state = (shape[0], length, *shape[2:]) if layer.attrs.get("channels_last") else None
    past = layer.optional(3)
    return [shape, past.shape if past else state or (*shape[:-1], length)]


def _operand(layer: Layer, index: int) -> Shape:
    shape, name = layer.input(index).shape, "AB"[index]
    if layer.attrs.get(f"transBatch{name}"):
        shape = (*shape[1:-1], shape[0], shape[-1])
    return (*shape[:-2], *shape[:-3:-1]) if layer.attrs.get(f"trans{name}") else shape


def operands(layer: Layer) -> tuple[Shape, Shape]:
    """The shapes that a `FusedMatMul` multiplies, after its transpositions."""
    return _operand(layer, 0), _operand(layer, 1)


def fused_matmul(layer: Layer) -> list[Shape]:
    """A matrix product that transposes its operands first."""
    return shapes.matmul(_reshaped(layer, *operands(layer)))


def fused_matmul_macs(layer: Layer) -> int:
    """The inner dimension for each output element."""
    return layer.output.elements * _operand(layer, 0)[-1]


def packed_matmul(layer: Layer) -> list[Shape]:
    """The weight is a blob, whose sizes are the attributes `K` and `N`."""
    weight = (layer.attrs["K"], layer.attrs["N"])
    untransposed = weight if layer.attrs.get("transB", 1) else weight[::-1]
    return shapes.matmul(_reshaped(layer, layer.input().shape, untransposed))


def blob_matmul(layer: Layer) -> list[Shape]:
    """The weight is a blob, whose shape is the third input."""
    return shapes.matmul(_reshaped(layer, layer.input().shape, tuple(read.integers(layer, "", 2))))


def bits_variant(layer: Layer) -> str:
    """The usual form has 4-bit weights in order, and computes in floating point."""
    bits, level = layer.attrs.get("bits", 4), layer.attrs.get("accuracy_level", 0)
    zero_points = layer.optional(3)
    # No fast kernel takes these, so the whole weight is dequantised on every run.
    unpacked = layer.optional(4) or (zero_points and zero_points.dtype != "uint8")
    return named(**{f"{bits}bit": bits != 4}, int8=level == 4, unpacked=unpacked)


def quantised_gather(layer: Layer) -> list[Shape]:
    """Bytes hold several numbers each, along the last axis."""
    data = layer.input()
    per_element = 8 // layer.attrs.get("bits", 4) if data.dtype == "uint8" else 1
    unpacked = _reshaped(layer, (*data.shape[:-1], data.shape[-1] * per_element))
    return shapes.gather(replace(unpacked, attrs={"axis": layer.attrs.get("gather_axis", 0)}))


def gather_nd(layer: Layer) -> list[Shape]:
    """Each row of indices picks a slice."""
    *picks, depth = layer.input(1).shape
    return [(*picks, *layer.input().shape[depth:])]


def skip_normalised(layer: Layer) -> list[Shape]:
    """The result, two statistics and the sum."""
    shape = layer.input().shape
    statistics = (*shape[:-1], 1)
    return [shape, statistics, statistics, shape]


def embedded(layer: Layer) -> list[Shape]:
    """The normalised embeddings, the length of each mask, and the embeddings' sum."""
    shape = (*layer.input().shape, layer.input(2).shape[1])
    return [shape, shape[:1], shape]


def recurrent(layer: Layer) -> list[Shape]:
    """An LSTM, whose weights may be transposed or wider than its input."""
    (steps, batch, _), directions = layer.input().shape, layer.input(2).shape[0]
    hidden = layer.attrs["hidden_size"]
    return [(steps, directions, batch, hidden)] + [(directions, batch, hidden)] * 2


def experts_macs(layer: Layer, weights: tuple[int, ...] = (2, 4, 6)) -> int:
    """Each token passes through `k` experts. Quantised weights are packed into bytes."""
    per_byte = 8 // layer.attrs.get("expert_weight_bits", 4)
    matrices = filter(None, map(layer.optional, weights))
    expert = sum(prod(t.shape[1:]) * (per_byte if t.dtype == "uint8" else 1) for t in matrices)
    return int(prod(layer.input().shape[:-1]) * layer.attrs.get("k", 1) * expert)


def experts_variant(layer: Layer) -> str:
    """The usual form has 4-bit weights."""
    bits = layer.attrs.get("expert_weight_bits", 4)
    return "" if bits == 4 else f"{bits}bit"


def routed(layer: Layer) -> list[Shape]:
    """Scores of each expert for each token."""
    return [(prod(layer.input().shape[:-1]), layer.input(1).elements)] * 3


def routed_macs(layer: Layer) -> int:
    """It may project the tokens first."""
    return layer.output.elements * (layer.input().shape[-1] if layer.optional(2) else 1)


def mixed_streams(layer: Layer) -> list[Shape]:
    """Several streams become one. They have an axis of their own, or share the last."""
    *leading, width = layer.input().shape
    branches = layer.attrs.get("num_branches")
    return [(*leading, width // branches) if branches else (*leading[:-1], width)]


def hashed(layer: Layer) -> list[Shape]:
    """One hash for each head, and the last tokens, which the next call needs."""
    shape = layer.input().shape
    return [(*shape, layer.input(2).elements), (shape[0], layer.attrs["max_ngram_size"] - 1)]


def quantised_where(layer: Layer) -> list[Shape]:
    """Each choice is followed by its scale and zero point."""
    return [shapes.broadcast_together([layer.input(i).shape for i in (0, 1, 4)])]


def halved(layer: Layer) -> list[Shape]:
    """One half of the last axis gates the other."""
    *leading, width = layer.input().shape
    return [(*leading, width // 2)]


def expand_dims(layer: Layer) -> list[Shape]:
    """An axis of size 1 is inserted."""
    return shapes.unsqueeze(replace(layer, attrs={"axes": read.integers(layer, "axis", 1)}))


def unfolded(layer: Layer) -> list[Shape]:
    """Windows along one axis, whose elements go last."""
    sizes, size = list(layer.input().shape), layer.attrs["size"]
    axis = read.axis_in(layer.attrs.get("dim", -1), len(sizes))
    sizes[axis] = (sizes[axis] - size) // layer.attrs.get("step", 1) + 1
    return [(*sizes, size)]


def cropped(layer: Layer) -> list[Shape]:
    """An image without its border, or a piece of a given size."""
    (batch, channels, height, width), attrs = layer.input().shape, layer.attrs
    left, top, right, bottom = attrs["border"]
    return [(batch, channels, *attrs.get("scale", (height - top - bottom, width - left - right)))]


def crops(layer: Layer) -> list[Shape]:
    """One image of the given size for each region."""
    return [(layer.input(1).shape[0], layer.input().shape[1], *read.integers(layer, "", 3))]


def sampled(layer: Layer) -> list[Shape]:
    """One pixel for each point of the grid."""
    return [(*layer.input().shape[:2], *layer.input(1).shape[1:-1])]


def distances(layer: Layer) -> list[Shape]:
    """One for each pair of rows."""
    return [(layer.input().shape[0], layer.input(1).shape[0])]


def word_embeddings_macs(layer: Layer) -> int:
    """Every filter, at each character of each word."""
    return layer.input().elements * layer.input(1).elements


def passes(count: int) -> Callable[[Layer], int]:
    """For an operator that does the work of several element-wise ones."""
    return lambda layer: count * macs.per_element(layer)


def activation_variant(plain: Callable[[Layer], str]) -> Callable[[Layer], str]:
    """A fused clamp costs next to nothing, and an exponential does not."""

    def variant(layer: Layer) -> str:
        activation = layer.attrs.get("activation", "Relu")
        costly = activation not in ("Relu", "Clip", "LeakyRelu", "HardSigmoid")
        return "_".join(filter(None, (plain(layer), activation.lower() * costly)))

    return variant


def transposed_variant(layer: Layer) -> str:
    """The usual form multiplies by a constant matrix, and reads its input row by row."""
    return named(dynamic=not layer.input(1).constant, transposed=layer.attrs.get("transA"))
