"""Random networks over time: recurrent ones, convolutions on sound, and convolutions on video."""

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Tensor
from latpred.profiler.networks.blocks import Draws
from latpred.zoo.attention import linear


def draw_recurrent(b: GraphBuilder, draw: Draws, scale: float, zoom: float) -> Tensor:
    """A stack of recurrent layers."""
    steps = round(draw.between("steps") * zoom) or 1
    x = b.input((steps, draw.number("sequence_batch"), round(draw.between("step_features"))))
    for _ in range(draw.number("recurrent_layers")):
        hidden = draw.channels(draw.between("hidden") * scale)
        x = b.recurrent(x, hidden, draw.name("cell"), bidirectional=draw.chance("bidirectional"))
    return b.layer("Sigmoid", linear(b, x, round(draw.between("step_features"))))


def _window(
    b: GraphBuilder, x: Tensor, channels: int, size: list[int], strides: list[int], groups: int = 1
) -> Tensor:
    weights = b.weight(channels, x.channels // groups, *size), b.weight(channels)
    return b.layer(
        "Conv", x, *weights, strides=strides, pads=[n // 2 for n in size] * 2, group=groups
    )


def draw_sound(b: GraphBuilder, draw: Draws, scale: float, zoom: float) -> Tensor:
    """Long filters on a waveform, then windows along time, or over time and frequency."""
    x = b.input((1, 1, 1, round(draw.between("samples") * zoom * scale)))
    for _ in range(draw.number("filter_stages")):
        x = b.conv(x, 1, (1, round(draw.between("filter_length"))), (1, 2))
    hop = min(round(draw.between("hop")), max(x.shape[3] // 16, 1))
    size, bands = (1, round(draw.between("filter_length"))), round(draw.between("bands"))
    parts = [b.conv(x, bands, size, (1, hop)) for _ in range(2)]
    power = b.add(*(b.layer("Pow", part, b.constant(2.0)) for part in parts))
    x = b.layer("Log", b.add(b.layer("Sqrt", power), b.constant(1.5)))
    if draw.coin():
        x = b.reshape(x, 1, bands, -1)
        for _ in range(2 * draw.number("branches")):
            groups = x.channels if draw.coin() else 1
            channels = x.channels if groups > 1 else draw.channels(draw.between("hidden") * scale)
            x = _window(b, x, channels, [draw.number("depthwise_kernel")], [1], groups)
            x = b.activation(x, draw.activation)
        return x
    x = b.transpose(x, 0, 2, 3, 1)
    for _ in range(draw.number("branches") + 1):
        size = draw.number("conv_kernel"), round(draw.between("band_window")) | 1
        channels = 1 if draw.chance("one_channel") else draw.channels(draw.between("sound_maps"))
        x = b.conv(x, channels, size, activation=draw.activation)
    return x


def draw_video(b: GraphBuilder, draw: Draws, scale: float, zoom: float) -> Tensor:
    """A network of 3-D convolutions."""
    side = max(round(draw.between("frame_side") * zoom), 4)
    x = b.input((1, 3, round(draw.between("frames")), side, side))
    channels = draw.between("stem_channels") * scale
    for _ in range(draw.number("branches")):
        for strides in ([1 + draw.coin(), 2, 2], [1, 1, 1]):
            size = [3 if draw.coin() else 1, *[3 if draw.coin() else 1] * 2]
            x = b.activation(_window(b, x, draw.channels(channels), size, strides), "relu")
        channels *= draw.between("stage_growth")
    return b.dense(b.global_average_pool(x), round(draw.between("classes")))
