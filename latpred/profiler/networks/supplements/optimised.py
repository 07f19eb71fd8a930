"""Cases of ONNX Runtime's own operators, as its optimisers and quantisers write them.

Those that are predicted as their plain forms, such as `FusedConv`, need none.
"""

from latpred.graph.structure import Tensor
from latpred.profiler.networks.supplements.builder import Case, CaseBuilder, Group

_OWN = "com.microsoft:"
_ATTENTION_COST = 6


def _heads(b: CaseBuilder, x: Tensor) -> int:
    return x.shape[2] // (32 if b.draw.coin() else 64)


def _biased_activation(op: str) -> Case:
    return lambda b: b.layer(_OWN + op, x := b.tokens(), b.weight(x.shape[2]))


def _skip_normalisation(op: str, weights: int) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        x = b.tokens(2)
        vectors = [b.weight(x.shape[2]) for _ in range(weights)]
        return b.layer(_OWN + op, x, b.like(x), *vectors, epsilon=1e-5)

    return case


def _root_mean_square(b: CaseBuilder) -> Tensor:
    x, settings = b.tokens(2), {"axis": -1, "epsilon": 1e-5, "stash_type": 1}
    return b.layer("SimplifiedLayerNormalization", x, b.weight(x.shape[2]), **settings)


def _embedding(b: CaseBuilder) -> list[Tensor]:
    _, tokens, features = b.tokens(4).shape
    words, segments, mask = (b.given(1, tokens, dtype="int32") for _ in range(3))
    tables = [b.weight(rows, features) for rows in (256, tokens, 2)]
    inputs = words, segments, *tables, b.weight(features), b.weight(features), mask
    return b.several(2, _OWN + "EmbedLayerNormalization", *inputs, epsilon=1e-12)


def _mask(b: CaseBuilder, x: Tensor) -> list[Tensor]:
    return [b.given(*x.shape[:2], dtype="int32")] if b.draw.coin() else []


def _attention(cost: float = _ATTENTION_COST, **attrs: int) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        x = b.tokens(cost)
        inputs = x, b.weight(x.shape[2], 3 * x.shape[2]), b.weight(3 * x.shape[2]), *_mask(b, x)
        return b.layer(_OWN + "Attention", *inputs, num_heads=_heads(b, x), **attrs)

    return case


def _quantised_attention(b: CaseBuilder) -> Tensor:
    x = b.tokens(_ATTENTION_COST)
    weights = b.stored(x.shape[2], 3 * x.shape[2], dtype="int8"), b.weight(3 * x.shape[2])
    inputs = b.like(x, "uint8"), *weights, b.constant(2**-8), b.constant(2**-10)
    return b.layer(_OWN + "QAttention", *inputs, num_heads=_heads(b, x))


def _multi_head(**attrs: int) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        x = b.tokens(_ATTENTION_COST)
        inputs = x, b.like(x), b.like(x), b.weight(3 * x.shape[2])
        return b.layer(_OWN + "MultiHeadAttention", *inputs, num_heads=_heads(b, x), **attrs)

    return case


def _grouped(has_past: bool) -> Case:
    """A language model reads its whole prompt, and then adds one token at a time."""

    def case(b: CaseBuilder) -> list[Tensor]:
        _, total, features = b.tokens(1 if has_past else _ATTENTION_COST).shape
        tokens, key_heads, depth = 1 if has_past else total, features // 64, 32
        new = [b.given(1, tokens, n * key_heads * depth) for n in (2, 1, 1)]
        past = [b.given(1, key_heads, total - 1, depth) if has_past else None for _ in range(2)]
        lengths = b.constant([total - 1], "int32"), b.constant(total, "int32")
        heads = {"num_heads": 2 * key_heads, "kv_num_heads": key_heads}
        return b.several(3, _OWN + "GroupQueryAttention", *new, *past, *lengths, **heads)

    return case


def _rotary(b: CaseBuilder) -> Tensor:
    x = b.tokens(2)
    tables = [b.weight(x.shape[1], 32) for _ in range(2)]
    positions = b.given(*x.shape[:2], dtype="int64")
    return b.layer(_OWN + "RotaryEmbedding", x, positions, *tables, interleaved=0)


def _packed(is_one_token: bool, bits: int = 4, **attrs: int) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        _, tokens, depth = b.tokens(1 if is_one_token else 12).shape
        width, blocks = b.draw.channels(depth * b.draw.between("cheap_ratio")), depth // 32
        weights = b.stored(width, blocks, 4 * bits, dtype="uint8"), b.weight(width * blocks)
        x = b.given(1, 1 if is_one_token else tokens, depth)
        sizes = {"K": depth, "N": width, "bits": bits, "block_size": 32}
        return b.layer(_OWN + "MatMulNBits", x, *weights, **sizes, **attrs)

    return case


ENCODERS: Group = {
    "Attention": _attention(),
    "Attention.small": _attention(3 * _ATTENTION_COST),
    "SkipLayerNormalization": _skip_normalisation("SkipLayerNormalization", 3),
    "SkipLayerNormalization.unbiased": _skip_normalisation("SkipLayerNormalization", 2),
    "EmbedLayerNormalization": _embedding,
    **{op: _biased_activation(op) for op in ("BiasGelu", "FastGelu")},
}
DECODERS: Group = {
    "MultiHeadAttention": _multi_head(),
    "MultiHeadAttention.causal": _multi_head(unidirectional=1),
    "Attention.causal": _attention(2 * _ATTENTION_COST, unidirectional=1),
    "GroupQueryAttention": _grouped(has_past=False),
    "GroupQueryAttention.past": _grouped(has_past=True),
    "RotaryEmbedding": _rotary,
    "SimplifiedLayerNormalization": _root_mean_square,
    "SkipSimplifiedLayerNormalization": _skip_normalisation("SkipSimplifiedLayerNormalization", 1),
}
QUANTISED: Group = {
    **{
        f"MatMulNBits.{level}{'.token' * is_one}": _packed(is_one, accuracy_level=level)
        for level in (0, 4)
        for is_one in (False, True)
    },
    "QAttention": _quantised_attention,
}
