"""Seeded variants of the zoo's CNNs, after those of nn-Meter's evaluation (Zhang et al., 2021)."""

from collections.abc import Iterator
from itertools import cycle, islice
from random import Random
from statistics import fmean
from typing import Any

from benchmarks.comparison import Row, compare, judge
from benchmarks.setting import report
from latpred import GraphBuilder, ModelError
from latpred.graph.operators import macs_of
from latpred.graph.structure import Graph, Tensor
from latpred.zoo.names import ARCHITECTURES

_FAMILIES = (
    *("alexnet", "mobilenet_v1", "mobilenet_v2", "mobilenet_v3_large", "mobilenet_v3_small"),
    *("resnet18", "resnet50", "shufflenet_v2", "squeezenet", "vgg16"),
)
_MOST_WORK = 4e9  # so that 200 can be measured in minutes


class _Resampling(GraphBuilder):
    """Channels become 0.2 to 1.8 times as many, and a window takes any odd size up to 9."""

    def __init__(self, name: str, random: Random, keeps_channels: bool) -> None:
        super().__init__(name)
        self._random, self._keeps_channels = random, keeps_channels
        self._widths: dict[int, int] = {}  # the same everywhere, or shortcuts would not fit

    def conv(self, x: Tensor, channels: int, kernel: Any = 1, *rest: Any, **named: Any) -> Tensor:
        is_tied = named.get("groups", 1) > 1 or channels in self._widths.values()
        if not is_tied and not self._keeps_channels:
            drawn = max(round(channels * self._random.uniform(0.2, 1.8)), 2)
            channels = self._widths.setdefault(channels, drawn)
        if kernel != 1 and named.get("padding") is None:
            kernel = self._random.choice((1, 3, 5, 7, 9))
        return super().conv(x, channels, kernel, *rest, **named)


def _variant(family: str, seed: int, by_layer: bool) -> Graph:
    architecture = ARCHITECTURES[family]
    for attempt in range(1000):
        random = Random(f"{seed}/{attempt}")
        name = f"{family} {'resampled' if by_layer else 'scaled'} {seed}"
        splits_channels = family == "shufflenet_v2"
        b = _Resampling(name, random, splits_channels) if by_layer else GraphBuilder(name)
        side, width = random.randrange(96, 257, 32), 1 if by_layer else random.uniform(0.25, 1.5)
        try:
            graph = b.build(architecture.build(b, b.input((1, 3, side, side)), width, 1000))
        except ModelError:
            continue
        if sum(map(macs_of, graph.layers)) <= _MOST_WORK:
            return graph
    raise ModelError(f"No variant of {family} is small enough.")


def zoo_variants(number: int = 200, first_seed: int = 0) -> Iterator[Graph]:
    """Half have another width and resolution. The others are resampled layer by layer."""
    for index, family in enumerate(islice(cycle(_FAMILIES), number)):
        yield _variant(family, first_seed + index, by_layer=index // len(_FAMILIES) % 2 == 1)


def judge_variants(first_seed: int = 0) -> list[Row]:
    rows = compare(list(zoo_variants(200, first_seed)), each=False)
    for way in ("scaled", "resampled"):
        judge(f"The {way} variants", [row for row in rows if way in row.name])
    for percent, goal in ((10, 0.99), (5, 0.85)):
        share = fmean(abs(row.error_without_drift) <= percent for row in rows)
        with_drift = fmean(abs(row.errors["kernel"]) <= percent for row in rows)
        figure = f"{share:.1%} without drift, {with_drift:.1%} with it"
        report(f"Variants within {percent}%", figure, f"{goal:.0%}", share >= goal)
    return rows
