"""The shapes, MACs and variants of ONNX Runtime's attention operators."""

from dataclasses import dataclass
from math import prod

from latpred.graph.operators.contrib_shapes import named
from latpred.graph.parameters import UnknownShapeError
from latpred.graph.structure import Layer, MalformedLayerError, Shape

# The input that has a row of cosines for each position.
ROTARY_TABLE_INPUTS = {"GroupQueryAttention": 7, "RotaryEmbedding": 2}


@dataclass(frozen=True)
class Sizes:
    """What every form of attention has in common."""

    batch: int
    queries: int
    keys: int  # that the queries attend to, the past among them
    heads: int
    key_heads: int
    key_size: int  # of one head
    value_size: int
    cache: int  # the length of the key-value cache that it gives back

    @property
    def outputs(self) -> list[Shape]:
        """The result, the cached keys and values, and the scores."""
        return [
            (self.batch, self.queries, self.heads * self.value_size),
            (self.batch, self.key_heads, self.cache, self.key_size),
            (self.batch, self.key_heads, self.cache, self.value_size),
            (self.batch, self.heads, self.queries, self.keys),
        ]

    @property
    def macs(self) -> int:
        """Of both products. A mask is counted as saving nothing."""
        scores = self.batch * self.heads * self.queries * self.keys
        return scores * (self.key_size + self.value_size)


def _head_size(width: int, heads: int) -> int:
    if heads < 1 or width % heads:
        raise MalformedLayerError(f"a width of {width} does not divide into {heads} heads")
    return width // heads


def _given_length(layer: Layer, index: int, otherwise: int) -> int:
    length = layer.optional(index)
    return otherwise if length is None or length.value is None else int(length.value.item())


def _projected(layer: Layer, past_index: int) -> Sizes:
    (batch, tokens, width), (rows, columns) = layer.input().shape, layer.input(1).shape
    if width != rows:
        raise MalformedLayerError(f"cannot multiply {width} columns by {rows} rows")
    _, key_width, value_width = layer.attrs.get("qkv_hidden_sizes") or [columns // 3] * 3
    heads, past = layer.attrs["num_heads"], layer.optional(past_index)
    keys = cache = tokens + (past.shape[3] if past else 0)
    if past and layer.attrs.get("past_present_share_buffer"):
        cache = past.shape[3]
        keys = tokens + _given_length(layer, 6, cache - tokens)
    sizes = _head_size(key_width, heads), _head_size(value_width, heads)
    return Sizes(batch, tokens, keys, heads, heads, *sizes, cache)


def projected(layer: Layer, past_index: int = 4) -> list[Shape]:
    """`Attention` projects its input itself, and stacks the cached keys and values."""
    result, cache, *_ = _projected(layer, past_index).outputs
    return [result, (2, *cache)]


def projected_macs(layer: Layer, past_index: int = 4) -> int:
    """The three projections, and both products."""
    projections = layer.input().elements * layer.input(1).shape[1]
    return projections + _projected(layer, past_index).macs


def multi_head(layer: Layer, past_index: int = 6) -> Sizes:
    """The keys and values are apart, packed together, packed with the queries, or in heads."""
    query, key, heads = layer.input().shape, layer.optional(1), layer.attrs["num_heads"]
    size = value_size = _head_size(prod(query[2:]) // (1 if key else 3), heads)
    keys = key.shape[2 if len(key.shape) == 4 else 1] if key else query[1]
    if value := layer.optional(2):
        in_heads = len(value.shape) == 4
        value_size = value.shape[3] if in_heads else _head_size(value.shape[2], heads)
    past = layer.optional(past_index)
    new, cache = keys, keys + (past.shape[2] if past else 0)
    keys = cache
    if past and layer.optional(past_index + 2):  # a shared buffer
        cache = past.shape[2]
        keys = new + _given_length(layer, past_index + 2, cache - new)
    return Sizes(query[0], query[1], keys, heads, heads, size, value_size, cache)


def grouped(layer: Layer, length_index: int = 6) -> Sizes:
    """Several query heads share each key head. The cache may be longer than what it holds."""
    (batch, tokens, width), past = layer.input().shape, layer.optional(3)
    heads, key_heads = layer.attrs["num_heads"], layer.attrs["kv_num_heads"]
    size = _head_size(width, heads if layer.optional(1) else heads + 2 * key_heads)
    held = past.shape[2] if past else 0
    keys = _given_length(layer, length_index, held + tokens)
    cache = held if layer.attrs.get("sliding_window_cache") else max(keys, held)
    return Sizes(batch, tokens, keys, heads, key_heads, size, size, cache)


def grouped_shapes(layer: Layer, length_index: int = 6) -> list[Shape]:
    """A cache of 4-bit numbers is packed, so its width is the past one's."""
    result, keys, values, scores = grouped(layer, length_index).outputs
    if past := layer.optional(3):
        keys = values = (*keys[:3], past.shape[3])
    return [result, keys, values, scores]


def cache_type(layer: Layer) -> str:
    """The cache may be quantised."""
    return (layer.optional(3) or layer.input()).dtype


def masking(layer: Layer) -> str:
    """The usual form lets each token see all others."""
    return "causal" if layer.attrs.get("unidirectional") else ""


def grouped_variant(layer: Layer) -> str:
    """The usual form is causal, with no window and a cache of floats."""
    return named(
        bidirectional=not layer.attrs.get("causal", 1),
        local=0 < layer.attrs.get("local_window_size", -1) < grouped(layer).keys,
        capped=layer.attrs.get("softcap", 0) > 0,
        quantised=cache_type(layer) != layer.input().dtype,
    )


def linear(layer: Layer) -> list[Shape]:
    """`LinearAttention` keeps one matrix for each key head."""
    batch, tokens, width = layer.input().shape
    heads, key_heads = layer.attrs["q_num_heads"], layer.attrs["kv_num_heads"]
    value_size = _head_size(layer.input(2).shape[2], key_heads)
    state = (batch, key_heads, _head_size(width, heads), value_size)
    window = layer.attrs.get("state_window", 0)
    result = (batch, tokens, max(heads, key_heads) * value_size)
    return [result, (window, *state) if window else state]


def gated_delta(layer: Layer) -> list[Shape]:
    """`GatedDeltaNet` has its heads on an axis of their own, unless its inputs are packed."""
    query, value, past = layer.input().shape, layer.optional(2), layer.optional(6)
    if len(layer.outputs) > 2 and layer.outputs[2].name:
        raise UnknownShapeError
    if past:
        return [value.shape if value else (*query[:-1], *past.shape[1:3]), past.shape]
    values, bounds = layer.input(2).shape, layer.optional(3)
    batch = bounds.elements - 1 if bounds else prod(query[:-3])
    return [values, (batch, *values[-2:], query[-1])]


def gated_delta_macs(layer: Layer) -> int:
    """Each token decays, reads, updates and queries the state."""
    return 4 * layer.output.elements * (layer.optional(6) or layer.input()).shape[-1]


def linear_macs(layer: Layer) -> int:
    """Each token decays, reads and updates the state, and then queries it."""
    result, state = linear(layer)
    return 3 * result[1] * prod(state[-4:]) + prod(result) * state[-2]
