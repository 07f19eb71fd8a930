"""The published Raspberry Pi 4 results, and the graphs of the models that they are for."""

import csv
import re
import sys
from dataclasses import dataclass
from functools import cache
from math import ceil
from pathlib import Path

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Graph, Tensor
from latpred.zoo.blocks import scaled, with_shortcut
from latpred.zoo.mobile_networks import V3_BLOCKS
from latpred.zoo.names import build_zoo_model

RESULTS = Path(__file__).resolve().parents[2] / "shared" / "data" / "pi4_mlperf.csv"
SERIES = ("v2.1", "rpi4-tflite-v2.7.1-ruy")
# The quantised MobileNets are in TFLite's older, unsigned scheme.
_PRECISIONS = {
    "float32": r"non-quantized$|_float$|^resnet50$",
    "uint8": r"^mobilenet.*(\d-quantized|_uint8)$",
    "int8": r"^efficientnet-lite\d-quantized$",
}
# From Tan and Le, 2019: width, depth, resolution; kernel, expansion, channels, repeats, stride.
_LITE_SIZES = ((1, 1, 224), (1, 1.1, 240), (1.1, 1.2, 260), (1.2, 1.4, 280), (1.4, 1.8, 300))
_LITE_STAGES = (
    (3, 1, 16, 1, 1),
    (3, 6, 24, 2, 2),
    (5, 6, 40, 2, 2),
    (3, 6, 80, 3, 2),
    (5, 6, 112, 3, 1),
    (5, 6, 192, 4, 2),
    (3, 6, 320, 1, 1),
)


@dataclass(frozen=True)
class Result:
    series: tuple[str, str]  # the round and the platform, which are never pooled
    model: str
    p90_ms: float
    precision: str = "float32"

    @property
    def family(self) -> str:
        return re.split(r"(?<=-v\d)-|(?<=lite)\d", self.model)[0]


def published_results() -> list[Result]:
    if not RESULTS.is_file():
        sys.exit(f"The published results are not in {RESULTS}.")
    with RESULTS.open(newline="", encoding="utf-8") as file:
        return [
            Result((row["round"], row["platform"]), row["model"], float(row["p90_ms"]), precision)
            for row in csv.DictReader(file)
            for precision, ending in _PRECISIONS.items()
            if re.search(ending, row["model"])
        ]


@cache
def graph_of(model: str) -> Graph:
    """The architecture of a published model.

    Args:
        model: Its name in the results.
    """
    if found := re.match(r"mobilenet-(v[12])-([\d.]+)-(\d+)", model):
        return build_zoo_model(f"mobilenet_{found[1]},width={found[2]},resolution={found[3]}")
    if found := re.match(r"mobilenet-v3-(large|small)_224_([\d.]+)", model):
        return build_zoo_model(f"mobilenet_v3_{found[1]},width={found[2]}")
    if found := re.match(r"mobilenet-v3-(large|small)-minimalistic_224_1.0", model):
        return _minimalistic(found[1])
    if found := re.match(r"efficientnet-lite(\d)", model):
        return _efficientnet_lite(*_LITE_SIZES[int(found[1])])
    return build_zoo_model(model)


def _inverted(
    b: GraphBuilder, x: Tensor, inner: int, channels: int, kernel: int, stride: int
) -> Tensor:
    y = x if inner == x.channels else b.conv(x, inner, activation="relu6")
    return with_shortcut(b, x, b.conv(b.depthwise(y, kernel, stride, activation="relu6"), channels))


def _minimalistic(size: str) -> Graph:
    """MobileNet v3 without squeeze-and-excite, hard swish and 5×5 windows."""
    b = GraphBuilder()
    x = b.conv(b.input((1, 3, 224, 224)), 16, 3, 2, activation="relu")
    for _, inner, channels, _, _, stride in V3_BLOCKS[size]:
        x = _inverted(b, x, inner, channels, 3, stride)
    x = b.global_average_pool(b.conv(x, 6 * x.channels, activation="relu"))
    return b.build(b.dense(b.dense(x, 1280 if size == "large" else 1024, activation="relu"), 1000))


def _efficientnet_lite(width: float, depth: float, side: int) -> Graph:
    """The Lite variants scale neither the stem, the head, nor the first and last stage's depth."""
    b = GraphBuilder()
    x = b.conv(b.input((1, 3, side, side)), 32, 3, 2, activation="relu6")
    for kernel, expansion, channels, repeats, stride in _LITE_STAGES:
        for index in range(ceil(repeats * depth) if repeats > 1 else 1):
            inner, outputs = x.channels * expansion, scaled(channels * width)
            x = _inverted(b, x, inner, outputs, kernel, 1 if index else stride)
    return b.build(b.dense(b.global_average_pool(b.conv(x, 1280, activation="relu6")), 1000))
