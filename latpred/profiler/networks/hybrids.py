"""Random vision backbones that mix their tokens in many ways, between blocks of convolutions.

Much of such a network's time goes to moving large tensors, which plain attention seldom does.
"""

from collections.abc import Callable

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Tensor
from latpred.profiler.networks.blocks import BLOCKS, Draws
from latpred.profiler.networks.transformers import attention_mixer, feed_forward, merged
from latpred.zoo.attention import Attention, layer_norm, linear, part, to_image, to_tokens

_LEAST_SIDE = 4
_MOST_KEYS_SIDE = 16  # more keys than this, squared, are pooled first


def draw_hybrid(b: GraphBuilder, draw: Draws, scale: float, zoom: float) -> Tensor:
    """A few blocks from somewhere in a backbone, at the width that they have there."""
    depth, rows = draw.number("head_depth"), draw.number("grid_side")
    rows = max(round(rows * zoom), _LEAST_SIDE)
    heads = max(round(draw.between("grid_features") * scale / max(rows / 14, 1) / depth), 1)
    patch = min(draw.number("patch"), max(256 // rows, 2))
    x = to_tokens(b, b.conv(_image(b, draw, rows * patch), heads * depth, patch, patch, padding=0))
    for index in range(draw.number("hybrid_blocks")):
        if index and rows % 2 == 0 and rows > 2 * _LEAST_SIDE and draw.coin():
            x, rows = merged(b, draw, x, rows), rows // 2
        if draw.chance("convolved_tokens"):
            y = BLOCKS[draw.name("hybrid_block")](b, draw, to_image(b, x, rows), x.shape[2], 1)
            x = to_tokens(b, y)
        for layers in (_MIXERS[draw.name("mixer")], feed_forward):
            y = layers(b, draw, layer_norm(b, x), rows, x.shape[2] // depth)
            x = b.add(x, b.multiply(b.weight(y.shape[-1]), y) if draw.chance("layer_scale") else y)
    pooled = b.layer("ReduceMean", layer_norm(b, x), axes=[1], keepdims=0)
    return b.dense(pooled, round(draw.between("classes")))


def _image(b: GraphBuilder, draw: Draws, side: int) -> Tensor:
    if not draw.chance("resized_input"):
        return b.input((1, 3, side, side))
    given = b.input((1, 3, side + 16, side + 16))
    sizes = b.constant([1, 3, side, side])
    return b.layer("Resize", given, None, None, sizes, mode=draw.name("resizing"))


def _projected(b: GraphBuilder, draw: Draws, x: Tensor, heads: int, *order: int) -> list[Tensor]:
    """Queries, keys and values from one product, in each of the ways that exporters part them."""
    joint = b.transpose(b.reshape(linear(b, x, 3 * x.shape[2]), *x.shape[:2], 3, heads, -1), *order)
    if draw.chance("indexed_thirds"):
        return [b.layer("Gather", joint, b.constant(index), axis=0) for index in range(3)]
    return [b.layer("Squeeze", t, b.constant([0])) for t in b.split(joint, [1, 1, 1], axis=0)]


def _scores(b: GraphBuilder, queries: Tensor, keys: Tensor) -> Tensor:
    scaled = b.multiply(queries, b.constant(float(queries.shape[-1] ** -0.5)))
    return b.layer("MatMul", scaled, b.transpose(keys, 0, 1, 3, 2))


def _joined(b: GraphBuilder, mixed: Tensor, x: Tensor) -> Tensor:
    return linear(b, b.reshape(b.transpose(mixed, 0, 2, 1, 3), *x.shape), x.shape[2])


def _unit_length(b: GraphBuilder, x: Tensor) -> Tensor:
    length = b.layer("Clip", b.layer("ReduceL2", x, axes=[-1]), b.constant(1e-12))
    return b.layer("Div", x, b.layer("Expand", length, b.constant(x.shape)))


def _across_features(b: GraphBuilder, draw: Draws, x: Tensor, rows: int, heads: int) -> Tensor:
    """Features attend to features, so the cost is linear in the tokens."""
    queries, keys, values = _projected(b, draw, x, heads, 2, 0, 3, 4, 1)
    turned = b.transpose(_unit_length(b, keys), 0, 1, 3, 2)
    scores = b.multiply(b.layer("MatMul", _unit_length(b, queries), turned), b.weight(heads, 1, 1))
    mixed = b.layer("MatMul", b.layer("Softmax", scores, axis=-1), values)
    return linear(b, b.reshape(b.transpose(mixed, 0, 3, 1, 2), *x.shape), x.shape[2])


def _in_blocks(b: GraphBuilder, draw: Draws, x: Tensor, rows: int, heads: int) -> Tensor:
    """Attention inside squares of the image, whose scores are worked on before they are used."""
    side = next(n for n in range(min(rows, draw.number("block_side")), 0, -1) if rows % n == 0)
    cells = b.reshape(x, 1, rows // side, side, rows // side, side, -1)
    turned = b.transpose(cells, 0, 1, 3, 2, 4, 5)
    blocks = b.reshape(turned, -1, side * side, x.shape[2])
    queries, keys, values = _projected(b, draw, blocks, heads, 2, 0, 3, 1, 4)
    shares = _shares(b, draw, queries, keys, side)
    y = b.reshape(_joined(b, b.layer("MatMul", shares, values), blocks), *turned.shape)
    return b.reshape(b.transpose(y, 0, 1, 3, 2, 4, 5), *x.shape)


def _shares(b: GraphBuilder, draw: Draws, queries: Tensor, keys: Tensor, side: int) -> Tensor:
    style = draw.name("scores")
    if style == "cosine":
        queries, keys = _unit_length(b, queries), _unit_length(b, keys)
    scores = _scores(b, queries, keys)
    blocks, heads, tokens, _ = shape = scores.shape
    if style == "mixed_heads":
        scores = b.transpose(linear(b, b.transpose(scores, 0, 2, 3, 1), heads), 0, 3, 1, 2)
    elif style == "relative":
        offsets = b.reshape(linear(b, queries, side, False), blocks * heads, tokens, 1, side)
        if draw.coin():
            offsets = b.layer("Expand", offsets, b.constant([blocks * heads, tokens, side, side]))
            offsets = b.transpose(offsets, 0, 1, 3, 2)
        scores = b.reshape(b.add(b.reshape(scores, -1, tokens, side, side), offsets), *shape)
    else:
        scores = b.add(scores, b.weight(1, heads, tokens, tokens))
    shares = b.layer("Softmax", scores, axis=-1)
    if style != "gated":
        return shares
    shares = b.add(b.multiply(b.weight(1, heads, 1, 1), shares), b.weight(1, heads, tokens, tokens))
    return b.layer("Div", shares, b.layer("ReduceSum", shares, b.constant([-1])))


def _with_class_token(b: GraphBuilder, draw: Draws, x: Tensor, rows: int, heads: int) -> Tensor:
    """One more token joins the image's for attention, and is parted from them again."""
    joint = b.layer("Concat", b.weight(1, 1, x.shape[2]), x, axis=1)
    source = None
    if rows > _MOST_KEYS_SIDE:
        stride = -(-rows // _MOST_KEYS_SIDE)
        source = layer_norm(b, to_tokens(b, b.average_pool(to_image(b, x, rows), stride, stride)))
    y = Attention(heads, scaled=draw.name("attention_scale"))(b, joint, source)
    return b.add(part(b, y, 1, 1, y.shape[1]), part(b, y, 1, 0, 1))


def _token_perceptron(b: GraphBuilder, draw: Draws, x: Tensor, rows: int, heads: int) -> Tensor:
    """A dense layer along the tokens, or along each row of many, which may gate other features."""
    _, tokens, features = x.shape
    gate = None
    if draw.coin():
        wide = b.activation(linear(b, x, 2 * features * draw.number("widening")), "gelu")
        half = wide.shape[2] // 2
        gate, x = part(b, wide, 2, 0, half), layer_norm(b, part(b, wide, 2, half, 2 * half))
    length = tokens if rows <= _MOST_KEYS_SIDE else rows
    lines = x if length == tokens else b.reshape(x, rows, rows, -1)
    y = b.transpose(linear(b, b.transpose(lines, 0, 2, 1), length), 0, 2, 1)
    y = y if length == tokens else b.reshape(y, *x.shape)
    return y if gate is None else linear(b, b.multiply(gate, y), features)


def _recurrent_rows(b: GraphBuilder, draw: Draws, x: Tensor, rows: int, heads: int) -> Tensor:
    """The image's rows are the steps, and its columns the batch."""
    steps = b.reshape(x, rows, rows, -1)
    y = b.recurrent(steps, max(x.shape[2] // 4, 1), draw.name("cell"), bidirectional=draw.coin())
    return linear(b, b.reshape(y, *x.shape[:2], -1), x.shape[2])


_MIXERS: dict[str, Callable[[GraphBuilder, Draws, Tensor, int, int], Tensor]] = {
    "attention": attention_mixer,
    "across_features": _across_features,
    "in_blocks": _in_blocks,
    "class_token": _with_class_token,
    "token_perceptron": _token_perceptron,
    "recurrent_rows": _recurrent_rows,
}
