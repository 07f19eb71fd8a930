"""Seeded random networks: what the profiler measures and the predictors learn from."""

from functools import cache
from typing import Any

from latpred.files import shipped_toml
from latpred.graph.builder import GraphBuilder
from latpred.graph.operators import work_of
from latpred.graph.structure import Graph, Tensor
from latpred.zoo.random_blocks import BLOCKS, Draws

NAME_PREFIX = "random"
_NARROWEST = 0.2


@cache
def _catalogue() -> dict[str, Any]:
    return shipped_toml("kernels/catalogue.toml")


def random_network(seed: int) -> Graph:
    """The same seed gives the same network, within the catalogue's limits of work and weights."""
    limits = _catalogue()["limits"]
    attempt, scale = 0, 1.0
    while True:
        graph = _draw_network(seed, Draws(f"{seed}/{attempt}", _catalogue()), scale)
        work = sum(map(work_of, graph.layers))
        excess = max(work / limits["multiply_adds"], graph.weight_bytes / limits["weight_bytes"])
        if excess <= 1:
            return graph
        scale *= 0.9 / excess**0.5
        if scale < _NARROWEST:
            attempt, scale = attempt + 1, 1.0


def _draw_network(seed: int, draw: Draws, scale: float) -> Graph:
    b = GraphBuilder(f"{NAME_PREFIX}{seed}")
    side = draw.number("resolution")
    x = b.input((draw.number("batch"), draw.number("input_channels"), side, side))
    channels, growth = draw.between("first_channels") * scale, draw.between("stage_growth")
    stem = draw.channels(draw.between("stem_channels"))
    x = b.conv(x, stem, draw.number("stem_kernel"), 2, activation=draw.activation)
    last_side = draw.between("last_side")
    stride = 1 if draw.chance("fine_stage") else 2
    while True:
        block, width = BLOCKS[draw.name("block")], draw.channels(channels)
        for index in range(draw.number("blocks_per_stage")):
            x = block(b, draw, x, width, 1 if index else stride)
            if draw.coin():
                block = BLOCKS[draw.name("block")]
        if x.shape[2] <= last_side:
            return b.build(_head(b, draw, x, scale))
        channels, stride = channels * growth, 2


def _head(b: GraphBuilder, draw: Draws, x: Tensor, scale: float) -> Tensor:
    features = draw.channels(draw.between("head_features") * scale)
    style = draw.name("head")
    if style == "map":
        return b.conv(x, round(draw.between("classes") / 4) + 1)
    if style == "flat":
        x = b.dense(x, min(features, 8_000_000 // x.elements + 1), activation="relu")
    else:
        x = b.conv(x, features, activation=draw.activation) if draw.coin() else x
        x = b.global_average_pool(x)
        x = b.conv(x, features, activation=draw.activation) if draw.chance("pooled_conv") else x
    x = b.dense(x, round(draw.between("classes")))
    return b.layer("Softmax", x) if draw.chance("softmax") else x
