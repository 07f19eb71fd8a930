"""ONNX's attention, and the operators that language models use beside it."""

from math import prod

from latpred.graph import macs, shapes
from latpred.graph import parameters as read
from latpred.graph.operators.families import inferred
from latpred.graph.structure import Layer, MalformedLayerError, Shape
from latpred.graph.traits import Category, Operator, first_input_type

MODIFIERS = "modifiers"  # an attribute from the reader: the layers that each score goes through
_STATE_PASSES = 3  # a step decays the state, updates it and reads it


def _by_heads(layer: Layer, index: int) -> Shape:
    """(batch, heads, tokens, depth), also where the heads are packed into the last axis."""
    shape = read.dims(layer, index, 3, 4)
    if len(shape) == 4:
        return shape
    heads = read.positive(layer, "kv_num_heads" if index else "q_num_heads")
    if shape[2] % heads:
        raise MalformedLayerError(f"{shape[2]} features do not divide into {heads} heads")
    return shape[0], heads, shape[1], shape[2] // heads


def _attended(layer: Layer) -> list[Shape]:
    """The result, the cached keys and values, and the scores."""
    (batch, heads, tokens, depth), keys, values = (_by_heads(layer, i) for i in range(3))
    if keys[3] != depth:
        raise MalformedLayerError(f"queries of {depth} features do not suit keys of {keys[3]}")
    total = keys[2] + (read.dims(layer, 4, 4)[2] if layer.optional(4) else 0)
    is_packed = len(layer.input().shape) == 3
    return [
        (batch, tokens, heads * values[3]) if is_packed else (batch, heads, tokens, values[3]),
        (*keys[:2], total, depth),
        (*values[:2], total, values[3]),
        (batch, heads, tokens, total),
    ]


def _attention_macs(layer: Layer) -> int:
    """Both products and the softmax, for every score. Runtimes mask scores after they have them."""
    _, keys, values, scores = _attended(layer)
    return prod(scores) * (keys[3] + values[3] + 1 + int(layer.attrs.get(MODIFIERS, 0)))


def _linear_attention_macs(layer: Layer) -> int:
    depth = read.dims(layer, 0, 3)[2] // read.positive(layer, "q_num_heads")
    return _STATE_PASSES * max(layer.output.elements, layer.input(2).elements) * depth


ROWS: dict[str, Operator] = {
    "Attention": Operator(
        Category.MATRIX_PRODUCT,
        _attended,
        _attention_macs,
        dtypes=(first_input_type, first_input_type, lambda x: x.input(2).dtype, first_input_type),
    ),
    "ai.onnx.preview:FlexAttention": Operator(Category.MATRIX_PRODUCT, _attended, _attention_macs),
    "LinearAttention": inferred(Category.MATRIX_PRODUCT, _linear_attention_macs),
    "CausalConvWithState": inferred(Category.CONVOLUTION, macs.conv),
    "RotaryEmbedding": Operator(Category.ELEMENTWISE, shapes.same, lambda x: 2 * x.output.elements),
}
