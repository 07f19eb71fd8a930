"""Seeded random networks: what the profiler measures and the predictors learn from."""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from latpred.files import shipped_toml
from latpred.graph.builder import GraphBuilder
from latpred.graph.operators import macs_of
from latpred.graph.structure import Graph, Tensor
from latpred.profiler.networks.blocks import BLOCKS, Draws
from latpred.profiler.networks.hybrids import draw_hybrid
from latpred.profiler.networks.sequences import draw_recurrent, draw_sound, draw_video
from latpred.profiler.networks.transformers import draw_transformer
from latpred.zoo.attention import part

NAME_PREFIX = "random"
_NARROWEST = 0.2
_MOST_TOO_SMALL = 5
_MOST_FLAT_WEIGHTS = 8_000_000


@cache
def _catalogue() -> dict[str, Any]:
    return shipped_toml("kernels/catalogue.toml")


@dataclass(frozen=True)
class Limits:
    multiply_adds: int
    weight_bytes: int
    activation_bytes: int  # of all layers together

    @staticmethod
    def usual() -> "Limits":
        return Limits(**_catalogue()["limits"])

    @staticmethod
    def large() -> "Limits":
        """For some of the networks of a device that has the speed and room for the usual ones."""
        return Limits(**_catalogue()["large_limits"])


def draws_for(seed: str) -> Draws:
    """Random choices from the shipped catalogue."""
    return Draws(seed, _catalogue())


def random_network(
    seed: int,
    limits: Limits | None = None,
    lacking: Container[str] = (),
    family: str = "",
    least_macs: int = 0,
) -> Graph:
    """The same arguments give the same network. It has none of the `lacking` operators.

    One with fewer than `least_macs` is drawn again, a few times.
    """
    limits = limits or Limits.usual()
    size = draws_for(f"{seed}/size")
    if size.chance("small_network") and not least_macs:
        macs = min(round(size.between("small_multiply_adds")), limits.multiply_adds)
        limits = replace(limits, multiply_adds=macs)
    # Small limits are met by smaller images too, so that the networks keep their usual widths.
    room = limits.multiply_adds / Limits.usual().multiply_adds
    zoom, widest = min(room, 1) ** 0.25, max(room, 1) ** 0.5
    draw_layers = _FAMILIES[family or size.name("family")]
    attempt, scale = 0, widest
    while True:
        b = GraphBuilder(f"{NAME_PREFIX}{seed}")
        graph = b.build(draw_layers(b, draws_for(f"{seed}/{attempt}"), scale, zoom))
        macs = sum(map(macs_of, graph.layers))
        excess = max(
            macs / limits.multiply_adds,
            graph.weight_bytes / limits.weight_bytes,
            sum(tensor.size_bytes for tensor in graph.consumers) / limits.activation_bytes,
        )
        suits = not any(layer.op in lacking for layer in graph.layers)
        suits &= macs >= least_macs or attempt >= _MOST_TOO_SMALL
        if excess <= 1 and suits:
            return graph
        scale *= 0.9 / excess**0.5
        if scale < _NARROWEST or not suits:
            attempt, scale = attempt + 1, widest


def _draw_cnn(b: GraphBuilder, draw: Draws, scale: float, zoom: float) -> Tensor:
    side = draw.number("resolution")
    side = side if zoom == 1 else max(round(side * zoom / 8) * 8, 16)
    x = b.input((draw.number("batch"), draw.number("input_channels"), side, side))
    channels, growth = draw.between("first_channels") * scale, draw.between("stage_growth")
    stem = draw.channels(draw.between("stem_channels"))
    x, stem_stride = (_interleaved(b, x), 1) if draw.chance("sliced_stem") else (x, 2)
    x = b.conv(x, stem, draw.number("stem_kernel"), stem_stride, activation=draw.activation)
    last_side = draw.between("last_side")
    stride = 1 if draw.chance("fine_stage") else 2
    while True:
        block, width = BLOCKS[draw.name("block")], draw.channels(channels)
        for index in range(draw.number("blocks_per_stage")):
            x = block(b, draw, x, width, 1 if index else stride)
            if draw.coin():
                block = BLOCKS[draw.name("block")]
        if x.shape[2] <= last_side:
            return _head(b, draw, x, scale)
        channels, stride = channels * growth, 2


def _draw_stage(b: GraphBuilder, draw: Draws, scale: float, zoom: float) -> Tensor:
    """A few blocks of a large network, which have its kernels and are quick to load and run."""
    side = max(round(draw.between("stage_side") * zoom), 4)
    channels = draw.channels(draw.between("stage_breadth") * scale * zoom / side)
    stride = 1 + draw.coin()
    x = b.input((1, 16, side * stride, side * stride))
    x = b.conv(x, draw.channels(channels / stride), activation=draw.activation)
    for index in range(draw.number("branches")):
        x = BLOCKS[draw.name("block")](b, draw, x, channels, 1 if index else stride)
    return b.global_average_pool(x)


def _interleaved(b: GraphBuilder, x: Tensor) -> Tensor:
    """Halve the image by stacking every second row and column along the channels."""
    end = x.shape[2] // 2 * 2
    halves = [part(b, x, 2, start, end, 2) for start in (0, 1)]
    return b.concat(*(part(b, half, 3, start, end, 2) for half in halves for start in (0, 1)))


def _head(b: GraphBuilder, draw: Draws, x: Tensor, scale: float) -> Tensor:
    features = draw.channels(draw.between("head_features") * scale)
    style = draw.name("head")
    if draw.chance("wide_conv"):
        wide = draw.channels(draw.between("wide_channels") * scale)
        x = b.conv(b.conv(x, wide, activation=draw.activation), wide, 3, activation=draw.activation)
    if style == "map":
        return b.conv(x, round(draw.between("classes") / 4) + 1)
    if style == "segments":
        x = b.conv(
            b.conv(x, features // 8 + 1, activation=draw.activation), draw.number("segments")
        )
        sizes = b.constant([*x.shape[:2], *[round(draw.between("segment_side") * scale)] * 2])
        grid = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
        return b.layer(
            "ArgMax", b.layer("Resize", x, None, None, sizes, **grid), axis=1, keepdims=0
        )
    if style == "flat":
        most_weights = round(_MOST_FLAT_WEIGHTS * max(scale, 1) ** 2)
        x = b.dense(x, min(features, most_weights // x.elements + 1), activation="relu")
    else:
        x = b.conv(x, features, activation=draw.activation) if draw.coin() else x
        x = (
            b.average_pool(x, x.shape[2])
            if draw.chance("window_pool")
            else b.global_average_pool(x)
        )
        x = b.conv(x, features, activation=draw.activation) if draw.chance("pooled_conv") else x
    x = b.dense(x, round(draw.between("classes")))
    return b.layer("Softmax", x) if draw.chance("softmax") else x


def _draw_for_small_images(b: GraphBuilder, draw: Draws, scale: float, zoom: float) -> Tensor:
    """Few channels and no stem, as in the networks that small devices train."""
    side = round(draw.between("small_side"))
    x = b.input((1, 1 if draw.coin() else 3, side, side))
    channels = draw.between("small_channels") * scale
    while x.shape[2] > draw.between("last_side"):
        block = BLOCKS[draw.name("small_block")] if x.channels > 3 else BLOCKS["plain"]
        x = block(b, draw, x, max(round(channels), 4), 1)
        if draw.coin() or x.shape[2] == side:
            x = b.max_pool(x) if x.shape[2] > 1 else x
            channels *= draw.between("stage_growth")
    for _ in range(draw.number("blocks_per_stage")):
        x = b.dense(x, round(draw.between("small_features") * scale), activation="relu")
    return b.dense(x, round(draw.between("small_classes")))


_FAMILIES = {
    "small_images": _draw_for_small_images,
    "cnn": _draw_cnn,
    "stage": _draw_stage,
    "hybrid": draw_hybrid,
    "transformer": draw_transformer,
    "recurrent": draw_recurrent,
    "sound": draw_sound,
    "video": draw_video,
}
