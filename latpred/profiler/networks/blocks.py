"""The kinds of block that random networks are made of. Each draws its own details."""

from collections.abc import Callable, Mapping
from math import exp, gcd, log
from random import Random
from typing import Any

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Tensor
from latpred.zoo.blocks import residual, scaled, shuffle_channels, squeeze_excite, with_shortcut


class Draws:
    """Seeded draws from the catalogue, and the habits that one network keeps throughout."""

    def __init__(self, seed: str, catalogue: Mapping[str, Any]) -> None:
        """Draw what holds for a whole network."""
        self._random = Random(seed)
        self._catalogue = catalogue
        # An architecture search tries kernel sizes and widths that no designer would.
        self._is_searched = self.chance("searched")
        self.multiple = self.number("channel_multiple")
        self.activation = self.name("activation")
        self.decomposes_norms = self.chance("decomposed_norms")

    def name(self, key: str) -> str:
        """One of the weighted choices."""
        choices = self._catalogue["choices"]
        weights = choices["searched"].get(key, choices[key]) if self._is_searched else choices[key]
        return str(self._random.choices(list(weights), list(weights.values()))[0])

    def number(self, key: str) -> int:
        """One of the weighted choices, as an integer."""
        return int(self.name(key))

    def between(self, key: str) -> float:
        """A log-uniform number."""
        low, high = self._catalogue["ranges"][key]
        return exp(self._random.uniform(log(low), log(high)))

    def chance(self, key: str) -> bool:
        """True with the catalogue's probability."""
        return bool(self._random.random() < self._catalogue["chances"][key])

    def coin(self) -> bool:
        return self._random.random() < 0.5

    def channels(self, wanted: float) -> int:
        """A channel count, rounded to this network's multiple."""
        return scaled(wanted, self.multiple)


Block = Callable[[GraphBuilder, Draws, Tensor, int, int], Tensor]


def _entry(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """Bring the input to the size of a block that keeps its shape."""
    if stride > 1:
        x = pooled(b, draw, x, stride)
        x = b.activation(x, draw.activation if draw.chance("late_activation") else None)
    return x if x.channels == channels else b.conv(x, channels, activation=draw.activation)


def _padded(b: GraphBuilder, x: Tensor, before: int, after: int) -> Tensor:
    return b.layer("Pad", x, b.constant([0, 0, before, before, 0, 0, after, after]))


def pooled(b: GraphBuilder, draw: Draws, x: Tensor, stride: int) -> Tensor:
    """Max or average pooling."""
    pool = b.max_pool if draw.coin() else b.average_pool
    if stride > 1 and draw.coin() and min(x.shape[2:]) > 1:
        return pool(x, 2, stride)
    kernel = 3 if stride > 1 else draw.number("pool_kernel")
    if draw.chance("explicit_pad"):
        return pool(_padded(b, x, kernel // 2, kernel // 2), kernel, stride)
    return pool(x, kernel, stride, kernel // 2)


def _maybe_excite(b: GraphBuilder, draw: Draws, x: Tensor) -> Tensor:
    if not draw.chance("squeeze_excite"):
        return x
    summary = b.layer("ReduceMean", x, axes=[2, 3]) if draw.coin() else b.global_average_pool(x)
    squeezed = scaled(x.channels * draw.between("squeeze_ratio"), draw.number("squeeze_multiple"))
    gate = "sigmoid" if draw.coin() else "hard_sigmoid"
    if draw.chance("dense_excite"):
        weights = b.dense(
            b.dense(summary, squeezed, activation="relu"), x.channels, activation=gate
        )
        weights = b.reshape(weights, *summary.shape)
        if draw.chance("expanded_gate"):
            weights = b.layer("Expand", weights, b.constant(x.shape))
        return b.multiply(x, weights)
    return squeeze_excite(b, x, summary, squeezed, draw.activation if draw.coin() else "relu", gate)


def plain(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """A convolution, sometimes behind a Pad."""
    kernel = draw.number("conv_kernel")
    if draw.chance("explicit_pad"):
        padded = _padded(b, x, (kernel - 1) // 2, kernel // 2 + stride - 1)
        return b.conv(padded, channels, kernel, stride, padding=0, activation=draw.activation)
    if stride > 1 and draw.coin():
        x, stride = pooled(b, draw, x, stride), 1
    padding = 0 if draw.chance("no_padding") and min(x.shape[2:]) > 2 * kernel else None
    dilation = 2 if padding is None and draw.chance("dilation") else 1
    y = b.conv(
        x, channels, kernel, stride, padding=padding, dilation=dilation, activation=draw.activation
    )
    return b.layer("LRN", y, size=5) if draw.chance("response_norm") else y


def basic(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """ResNet's basic block."""
    y = b.conv(x, channels, draw.number("residual_kernel"), stride, activation=draw.activation)
    y = b.conv(y, channels, draw.number("residual_kernel"))
    return residual(b, x, _maybe_excite(b, draw, y), stride, draw.activation)


def bottleneck(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """ResNet's bottleneck block."""
    inner = draw.channels(channels * draw.between("bottleneck_ratio"))
    y = b.conv(x, inner, activation=draw.activation)
    y = b.conv(y, inner, draw.number("residual_kernel"), stride, activation=draw.activation)
    return residual(b, x, b.conv(y, channels * draw.number("widening")), stride, draw.activation)


def grouped(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """A bottleneck with a grouped convolution, as in RegNet."""
    width = draw.number("group_width")
    groups = max(round(channels / width), 2)
    if draw.chance("few_groups"):
        groups = draw.number("branches")
        width = draw.channels(channels / groups)
    y = b.conv(x, groups * width, activation=draw.activation)
    kernel, outputs = draw.number("group_kernel"), y.channels * draw.number("group_widening")
    y = b.conv(y, outputs, kernel, stride, groups=groups, activation=draw.activation)
    return residual(b, x, b.conv(_maybe_excite(b, draw, y), channels), stride, draw.activation)


def separable(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """A depthwise-separable convolution."""
    activation = draw.activation if draw.coin() else None
    y = b.depthwise(x, draw.number("depthwise_kernel"), stride, activation=activation)
    if channels < x.channels or not draw.chance("padded_shortcut"):
        return b.conv(y, channels, activation=draw.activation)
    x = b.max_pool(x, 3, stride, 1) if stride > 1 else x
    if channels > x.channels:
        x = b.layer("Pad", x, b.constant([0, 0, 0, 0, 0, channels - x.channels, 0, 0]))
    return b.activation(b.add(b.conv(y, channels), x), draw.activation)


def inverted(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """MobileNetV2's inverted residual block."""
    inner = draw.channels(min(x.channels, channels) * draw.between("expansion"))
    y = b.conv(x, inner, activation=draw.activation)
    y = b.depthwise(y, draw.number("depthwise_kernel"), stride, activation=draw.activation)
    return with_shortcut(b, x, b.conv(_maybe_excite(b, draw, y), channels))


def cheap_features(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """Part of the features come from a depthwise convolution of the rest."""
    x = b.depthwise(x, draw.number("depthwise_kernel"), stride) if stride > 1 else x
    activation = draw.activation if draw.coin() else None
    half = scaled(channels * draw.between("cheap_ratio"), 4)
    first = b.conv(x, half, activation=activation)
    y = b.concat(first, b.depthwise(first, 3, activation=activation))
    y = _channel_slice(b, y, 0, y.channels) if draw.coin() else y
    return b.add(y, b.conv(x, y.channels)) if draw.coin() else _maybe_excite(b, draw, y)


def _channel_slice(b: GraphBuilder, x: Tensor, start: int, end: int) -> Tensor:
    return b.layer("Slice", x, *(b.constant([number]) for number in (start, end, 1)))


def mixed_kernels(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """An inverted residual block whose channels are split between several kernel sizes."""
    count = draw.number("branches")
    width = draw.channels(min(x.channels, channels) * draw.between("expansion") / count)
    parts = b.split(b.conv(x, count * width, activation=draw.activation), [width] * count)
    y = b.concat(*(b.depthwise(y, 3 + 2 * index, stride) for index, y in enumerate(parts)))
    y = b.activation(b.batch_norm(y), draw.activation)
    return with_shortcut(b, x, b.conv(_maybe_excite(b, draw, y), channels))


def dense(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """Each layer adds a few channels to all that came before."""
    x = _entry(b, draw, x, channels * draw.number("widening"), stride)
    growth = draw.channels(draw.between("growth"))
    for _ in range(draw.number("branches")):
        y = b.conv(b.activation(b.batch_norm(x), "relu"), 4 * growth, activation="relu")
        x = b.concat(x, b.conv(y, growth, 3, bias=False))
    return x


def parallel(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """Branches with different kernel sizes, joined along the channels."""
    x = pooled(b, draw, x, stride) if stride > 1 else x
    branches = []
    for _ in range(draw.number("branches")):
        width = draw.channels(channels * draw.between("branch_ratio"))
        y = pooled(b, draw, x, 1) if draw.chance("pool_branch") else x
        y = b.conv(y, width, activation=draw.activation)
        kernel = draw.number("conv_kernel")
        for window in ((1, kernel), (kernel, 1)) if draw.coin() else ((kernel, kernel),):
            y = b.conv(y, width, window, activation=draw.activation) if kernel > 1 else y
        branches.append(y)
    return b.activation(
        b.concat(*branches), draw.activation if draw.chance("late_activation") else None
    )


def divided(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """Only part of the channels is worked on."""
    x = _entry(b, draw, x, 2 * max(channels // 2, 1), stride)
    half = x.channels // 2
    if draw.coin():
        kept, y = b.split(x, [half, half])
    else:
        kept, y = _channel_slice(b, x, 0, half), _channel_slice(b, x, half, 2 * half)
    if draw.coin():
        y = b.depthwise(y, draw.number("depthwise_kernel"))
        return shuffle_channels(b, b.concat(kept, b.conv(y, half, activation=draw.activation)))
    return b.concat(kept, b.conv(b.add(y, kept), half, 3, activation=draw.activation))


def selective(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """Branches are stacked, and summed with weights that depend on the input."""
    y = b.conv(x, 2 * channels, draw.number("conv_kernel"), stride, activation=draw.activation)
    batch, _, rows, columns = y.shape
    stack = b.reshape(y, batch, 2, channels, rows, columns)
    total = b.layer("ReduceSum", stack, b.constant([1]), keepdims=0)
    scores = b.conv(b.layer("ReduceMean", total, axes=[2, 3]), 2 * channels)
    shares = b.layer("Softmax", b.reshape(scores, batch, 2, channels), axis=1)
    shares = b.layer("Unsqueeze", shares, b.constant([3, 4]))
    return b.layer("ReduceSum", b.multiply(stack, shares), b.constant([1]), keepdims=0)


def two_scales(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """A coarser copy is enlarged and merged back."""
    x = b.conv(x, channels, 3, stride, activation=draw.activation)
    if x.shape[2] % 2 or x.shape[3] % 2:
        return x
    coarse = b.conv(x, channels, draw.number("conv_kernel"), 2)
    mode = draw.name("upsampling")
    if mode == "transposed":
        y = b.layer("ConvTranspose", coarse, b.weight(channels, channels, 2, 2), strides=[2, 2])
    else:
        y = b.upsample(coarse, 2, mode)
    return b.activation(b.add(x, y), draw.activation) if draw.coin() else b.concat(x, y)


def pointwise_mix(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """A small perceptron at every position, with the channels last."""
    x = _entry(b, draw, x, channels, stride)
    y = b.transpose(b.depthwise(x, draw.number("depthwise_kernel")), 0, 2, 3, 1)
    y = b.layer("LayerNormalization", y, b.weight(channels), b.weight(channels))
    inner = draw.channels(channels * draw.between("expansion"))
    for outputs, activation in ((inner, "gelu"), (channels, None)):
        y = b.add(b.layer("MatMul", y, b.weight(y.shape[-1], outputs)), b.weight(outputs))
        y = b.activation(y, activation)
    return b.add(x, b.transpose(y, 0, 3, 1, 2))


def normalised(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """Instance normalisation, or group normalisation as exporters write it."""
    y = b.conv(x, channels, draw.number("conv_kernel"), stride)
    if draw.coin():
        y = b.layer("InstanceNormalization", y, b.weight(channels), b.weight(channels))
        return b.activation(y, draw.activation)
    groups = gcd(channels, draw.number("norm_groups"))
    rows = b.reshape(y, y.shape[0], groups, -1)
    y = b.reshape(
        b.layer("InstanceNormalization", rows, b.weight(groups), b.weight(groups)), *y.shape
    )
    y = b.add(b.multiply(y, b.weight(channels, 1, 1)), b.weight(channels, 1, 1))
    return b.activation(y, draw.activation)


def _formula(b: GraphBuilder, name: str, x: Tensor) -> Tensor:
    """Each keeps its values finite."""
    if name in ("Sqrt", "Log"):
        return b.layer(name, b.add(b.layer("Abs", x), b.constant(1.5)))
    if name == "Exp":
        return b.layer("Exp", b.layer("Neg", b.layer("Abs", x)))
    positive = b.layer("Greater", x, b.constant(0.0))
    if name == "Cast":
        return b.multiply(x, b.layer("Cast", positive, to="float32"))
    return b.layer("Where", positive, x, b.constant(0.5))


def arithmetic(b: GraphBuilder, draw: Draws, x: Tensor, channels: int, stride: int) -> Tensor:
    """Element-wise layers that stand alone, as in gates and hand-written normalisation."""
    y = x = _entry(b, draw, x, channels, stride)
    for _ in range(draw.number("branches")):
        if draw.chance("formula"):
            y = _formula(b, draw.name("formula"), y)
        else:
            y = b.activation(y, draw.name("lone_activation"))
        match draw.name("operand"):
            case "scalar":
                y = b.layer(draw.name("arithmetic"), y, b.constant(1.5))
            case "channel":
                y = b.layer(draw.name("arithmetic"), y, b.weight(channels, 1, 1))
            case "broadcast":
                op = draw.name("reduction")
                axes = [2, 3] if draw.coin() else [1]
                summary = (
                    b.layer(op, y, b.constant(axes))
                    if op == "ReduceSum"
                    else b.layer(op, y, axes=axes)
                )
                y = b.layer("Add" if draw.coin() else "Mul", x, summary)
            case _:
                y = b.layer("Sub" if draw.coin() else "Mul", y, x)
    return b.conv(b.layer("Softmax", y) if draw.chance("softmax") else y, channels)


BLOCKS: dict[str, Block] = {
    block.__name__: block
    for block in (
        plain,
        basic,
        bottleneck,
        grouped,
        separable,
        inverted,
        cheap_features,
        mixed_kernels,
        dense,
        parallel,
        divided,
        selective,
        two_scales,
        pointwise_mix,
        normalised,
        arithmetic,
    )
}
