"""Networks made of depthwise convolutions: the MobileNets and ShuffleNet v2."""

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Tensor
from latpred.zoo.blocks import scaled, shuffle_channels, squeeze_excite, with_shortcut

# expansion, channels, repeats, stride
_V2_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
# kernel, expanded channels, channels, squeeze-and-excite, activation, stride
V3_BLOCKS = {
    "large": (
        (3, 16, 16, False, "relu", 1),
        (3, 64, 24, False, "relu", 2),
        (3, 72, 24, False, "relu", 1),
        (5, 72, 40, True, "relu", 2),
        (5, 120, 40, True, "relu", 1),
        (5, 120, 40, True, "relu", 1),
        (3, 240, 80, False, "hard_swish", 2),
        (3, 200, 80, False, "hard_swish", 1),
        (3, 184, 80, False, "hard_swish", 1),
        (3, 184, 80, False, "hard_swish", 1),
        (3, 480, 112, True, "hard_swish", 1),
        (3, 672, 112, True, "hard_swish", 1),
        (5, 672, 160, True, "hard_swish", 2),
        (5, 960, 160, True, "hard_swish", 1),
        (5, 960, 160, True, "hard_swish", 1),
    ),
    "small": (
        (3, 16, 16, True, "relu", 2),
        (3, 72, 24, False, "relu", 2),
        (3, 88, 24, False, "relu", 1),
        (5, 96, 40, True, "hard_swish", 2),
        (5, 240, 40, True, "hard_swish", 1),
        (5, 240, 40, True, "hard_swish", 1),
        (5, 120, 48, True, "hard_swish", 1),
        (5, 144, 48, True, "hard_swish", 1),
        (5, 288, 96, True, "hard_swish", 2),
        (5, 576, 96, True, "hard_swish", 1),
        (5, 576, 96, True, "hard_swish", 1),
    ),
}
_SHUFFLENET_CHANNELS = {0.5: 48, 1.0: 116, 1.5: 176, 2.0: 244}


def mobilenet_v1(b: GraphBuilder, x: Tensor, width: float, classes: int) -> Tensor:
    """MobileNetV1."""
    x = b.conv(x, scaled(32 * width), 3, 2, activation="relu6")
    for channels, repeats in ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2)):
        for index in range(repeats):
            x = b.depthwise(x, 3, 2 if channels > 64 and not index else 1, activation="relu6")
            x = b.conv(x, scaled(channels * width), activation="relu6")
    return b.dense(b.global_average_pool(x), classes)


def mobilenet_v2(b: GraphBuilder, x: Tensor, width: float, classes: int) -> Tensor:
    """MobileNetV2."""
    x = b.conv(x, scaled(32 * width), 3, 2, activation="relu6")
    for expansion, channels, repeats, stride in _V2_STAGES:
        for index in range(repeats):
            y = b.conv(x, x.channels * expansion, activation="relu6") if expansion > 1 else x
            y = b.conv(
                b.depthwise(y, 3, 1 if index else stride, activation="relu6"),
                scaled(channels * width),
            )
            x = b.add(y, x) if index else y
    x = b.conv(x, scaled(1280 * max(width, 1)), activation="relu6")
    return b.dense(b.global_average_pool(x), classes)


def mobilenet_v3(b: GraphBuilder, x: Tensor, width: float, classes: int, size: str) -> Tensor:
    """MobileNetV3."""
    x = b.conv(x, scaled(16 * width), 3, 2, activation="hard_swish")
    for kernel, expanded, channels, excite, activation, stride in V3_BLOCKS[size]:
        inner = scaled(expanded * width)
        y = x if inner == x.channels else b.conv(x, inner, activation=activation)
        y = b.depthwise(y, kernel, stride, activation=activation)
        if excite:
            pooled = b.global_average_pool(y)
            y = squeeze_excite(b, y, pooled, scaled(inner // 4), "relu", "hard_sigmoid")
        x = with_shortcut(b, x, b.conv(y, scaled(channels * width)))
    x = b.global_average_pool(b.conv(x, 6 * x.channels, activation="hard_swish"))
    hidden = scaled((1280 if size == "large" else 1024) * width)
    return b.dense(b.dense(x, hidden, activation="hard_swish"), classes)


def shufflenet_v2(b: GraphBuilder, x: Tensor, width: float, classes: int) -> Tensor:
    """ShuffleNetV2."""

    def branch(x: Tensor, channels: int, stride: int) -> Tensor:
        return b.conv(b.depthwise(x, 3, stride), channels, activation="relu")

    x = b.max_pool(b.conv(x, 24, 3, 2, activation="relu"), 3, 2, 1)
    first_half = _SHUFFLENET_CHANNELS.get(width, scaled(116 * width, 4)) // 2
    for stage, repeats in enumerate((4, 8, 4)):
        half = first_half << stage
        for index in range(repeats):
            kept, changed = b.split(x, [half, half]) if index else (branch(x, half, 2), x)
            changed = branch(b.conv(changed, half, activation="relu"), half, 1 if index else 2)
            x = shuffle_channels(b, b.concat(kept, changed))
    x = b.conv(x, 2048 if width >= 2 else 1024, activation="relu")
    return b.dense(b.global_average_pool(x), classes)
