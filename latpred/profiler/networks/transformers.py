"""Random networks of attention blocks, on patches of an image, on words or on sound."""

from math import isqrt

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Tensor
from latpred.profiler.networks.blocks import Draws
from latpred.zoo.attention import (
    Attention,
    activated,
    layer_norm,
    linear,
    part,
    perceptron,
    to_image,
    to_tokens,
)

_LEAST_SIDE = 4


def draw_transformer(b: GraphBuilder, draw: Draws, scale: float, zoom: float) -> Tensor:
    """A random transformer."""
    source, depth = draw.name("token_source"), draw.number("head_depth")
    side = max(round(draw.between("token_side") * zoom), _LEAST_SIDE)
    # As in real networks, many tokens go with few features.
    heads = max(round(draw.between("token_features") * scale / max(side / 14, 1) / depth), 1)
    x = _embedded(b, draw, source, side, heads * depth)
    rows = side if source == "patches" else None
    for index in range(draw.number("token_blocks")):
        if rows and index and rows % 2 == 0 and rows > _LEAST_SIDE and draw.coin():
            x, rows = merged(b, draw, x, rows), rows // 2
        x = _block(b, draw, x, rows, x.shape[2] // depth)
    return _head(b, draw, layer_norm(b, x), rows)


def _embedded(b: GraphBuilder, draw: Draws, source: str, side: int, features: int) -> Tensor:
    batch, tokens = draw.number("batch"), side * side
    if source == "words":
        table = b.weight(round(draw.between("vocabulary")), features)
        x = b.layer("Gather", table, b.input((batch, tokens), "int64"))
    elif source == "sound":
        x = b.input((batch, draw.number("sound_channels"), 2 * tokens))
        for stride in (1, 2):
            size = draw.number("conv_kernel") | 1
            weights = b.weight(features, x.channels, size), b.weight(features)
            x = b.layer("Conv", x, *weights, strides=[stride], pads=[size // 2] * 2)
            x = b.activation(x, "gelu")
        x = b.transpose(x, 0, 2, 1)
    else:
        patch = min(draw.number("patch"), max(320 // side, 2))
        image = b.input((batch, 3, side * patch, side * patch))
        size = 2 * patch - 1 if patch <= 4 and draw.coin() else patch
        x = to_tokens(b, b.conv(image, features, size, patch, padding=(size - patch + 1) // 2))
    return b.add(x, b.weight(1, tokens, features)) if draw.coin() else layer_norm(b, x)


def _block(b: GraphBuilder, draw: Draws, x: Tensor, rows: int | None, heads: int) -> Tensor:
    norm_first = not draw.chance("late_norm")
    for layers in (attention_mixer, feed_forward):
        y = layers(
            b, draw, layer_norm(b, x, draw.decomposes_norms) if norm_first else x, rows, heads
        )
        y = b.multiply(y, b.weight(y.shape[-1])) if draw.chance("layer_scale") else y
        x = b.add(x, y) if norm_first else layer_norm(b, b.add(y, x), draw.decomposes_norms)
    return x


def attention_mixer(
    b: GraphBuilder, draw: Draws, x: Tensor, rows: int | None, heads: int
) -> Tensor:
    """Attention of some reach, or a depthwise convolution in its place."""
    attend = Attention(heads, draw.coin(), draw.name("attention_scale"), draw.chance("guard"))
    style, (batch, tokens, features) = draw.name("mixing") if rows else "global", x.shape
    divisor = next((n for n in range(min(isqrt(tokens) // 2, 8), 1, -1) if (rows or 1) % n == 0), 0)
    if rows and style == "depthwise":
        return to_tokens(b, b.depthwise(to_image(b, x, rows), draw.number("depthwise_kernel")))
    if rows and rows % 2 == 0 and style == "grid":
        return to_tokens(b, _on_grid(b, to_image(b, x, rows), attend))
    if rows and divisor and style == "reduced":
        fewer = b.conv(to_image(b, x, rows), features, divisor, divisor, padding=0)
        return attend(b, x, layer_norm(b, to_tokens(b, fewer)))
    if rows and divisor and style == "windows":
        shift = divisor // 2 * draw.coin()
        grid = _rolled(b, b.reshape(x, batch, rows, rows, features), shift)
        cells = b.reshape(grid, batch, rows // divisor, divisor, rows // divisor, divisor, -1)
        turned = b.transpose(cells, 0, 1, 3, 2, 4, 5)
        y = attend(
            b,
            b.reshape(turned, -1, divisor**2, features),
            None,
            _biases(b, draw, heads, divisor**2),
        )
        y = b.transpose(b.reshape(y, *turned.shape), 0, 1, 3, 2, 4, 5)
        return b.reshape(_rolled(b, b.reshape(y, *grid.shape), shift), *x.shape)
    return attend(b, x, None, _biases(b, draw, 1, tokens))


def _on_grid(b: GraphBuilder, image: Tensor, attend: Attention) -> Tensor:
    """Pixels attend to those at the same place in every other 2×2 cell."""
    batch, features, rows, _ = image.shape
    cells = b.transpose(b.reshape(image, -1, 2, rows // 2, 2), 0, 2, 1, 3)
    places = b.transpose(b.reshape(cells, batch, features, -1, 4), 0, 3, 2, 1)
    y = b.reshape(attend(b, b.reshape(places, 4 * batch, -1, features)), *places.shape)
    y = b.reshape(b.transpose(y, 0, 3, 2, 1), *cells.shape)
    return b.reshape(b.transpose(y, 0, 2, 1, 3), *image.shape)


def _biases(b: GraphBuilder, draw: Draws, heads: int, tokens: int) -> list[Tensor]:
    rows = tokens if heads > 1 or draw.coin() else 1
    return [b.weight(1, heads, rows, tokens)] if draw.chance("score_bias") else []


def _rolled(b: GraphBuilder, x: Tensor, shift: int) -> Tensor:
    for axis in (1, 2) if shift else ():
        halves = part(b, x, axis, shift, x.shape[axis]), part(b, x, axis, 0, shift)
        x = b.layer("Concat", *halves, axis=axis)
    return x


def feed_forward(b: GraphBuilder, draw: Draws, x: Tensor, rows: int | None, heads: int) -> Tensor:
    """The layers that work on each token."""
    hidden, activation = x.shape[2] * draw.number("token_widening"), draw.name("token_activation")
    if rows and draw.chance("inner_depthwise"):
        y = to_tokens(b, b.depthwise(to_image(b, linear(b, x, hidden), rows)))
        return linear(b, activated(b, y, activation), x.shape[2])
    if draw.chance("gated"):
        gate = activated(b, linear(b, x, hidden, False), activation)
        return linear(b, b.multiply(gate, linear(b, x, hidden, False)), x.shape[2], False)
    return perceptron(b, x, hidden, activation)


def merged(b: GraphBuilder, draw: Draws, x: Tensor, rows: int) -> Tensor:
    """A quarter of the tokens, with twice the features."""
    batch, tokens, features = x.shape
    if draw.coin():
        return layer_norm(b, to_tokens(b, b.conv(to_image(b, x, rows), 2 * features, 3, 2)))
    cells = b.reshape(x, batch, rows // 2, 2, rows // 2, 2, features)
    stacked = b.reshape(b.transpose(cells, 0, 1, 3, 4, 2, 5), batch, tokens // 4, -1)
    return linear(b, layer_norm(b, stacked), 2 * features, False)


def _head(b: GraphBuilder, draw: Draws, x: Tensor, rows: int | None) -> Tensor:
    classes = round(draw.between("classes"))
    if rows and draw.chance("token_map"):
        factor = max(min(draw.number("map_factor"), 128 // rows), 2)
        features = draw.channels(draw.between("map_features"))
        maps = [
            b.upsample(to_image(b, linear(b, x, features), rows), factor, "linear")
            for _ in range(draw.number("branches"))
        ]
        return b.conv(b.conv(b.concat(*maps), features, activation="relu"), classes // 16)
    if draw.coin():
        return b.dense(b.layer("Gather", x, b.constant(0), axis=1), classes)
    return b.dense(b.layer("ReduceMean", x, axes=[1], keepdims=0), classes)
