"""The geometry of a page's charts of kernels. The page draws them as SVG, with tooltips."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import groupby
from math import ceil, floor, log10, sqrt

from latpred.profiles.prediction import KernelTime
from latpred.report.breakdown import (
    count_text,
    kernel_label,
    module_tree,
    outline,
    place_of,
    shape_text,
    total_ms,
)
from latpred.report.terminal import megabytes, milliseconds

_COLOURS = 5  # and grey for the rest
_MOST_MARKS = 600
_LEAST_PLOTTED_SHARE, _LEAST_COLOURED_SHARE = 1e-3, 1e-2
_LETTERS_ACROSS = 140
_STEP_START = re.compile(r"^|(?<=[./])")


@dataclass(frozen=True)
class Axis:
    """Places on it run from 0 to 1."""

    low: float
    high: float
    ticks: tuple[float, ...]
    is_log: bool = False

    def place(self, value: float) -> float:
        if self.is_log:
            return log10(value / self.low) / log10(self.high / self.low)
        return value / self.high


@dataclass(frozen=True)
class Mark:
    """A bar or a dot. `x` and `y` are places on the axes."""

    x: float
    y: float
    size: float  # a bar's width as a place, or a dot's radius in pixels
    text: str
    colour: int = 0


@dataclass(frozen=True)
class Bars:
    axis: Axis
    marks: list[Mark]


@dataclass(frozen=True)
class RooflinePlot:
    x: Axis
    y: Axis
    dots: list[Mark]
    roof: list[tuple[float, float]]
    gmacs_per_s: float
    gb_per_s: float


def _linear_axis(most: float) -> Axis:
    unit = 10.0 ** floor(log10(most / 4))
    step = next(x * unit for x in (1, 2, 5, 10, 20) if 4 * x * unit >= most)
    ticks = tuple(step * index for index in range(ceil(most / step) + 1))
    return Axis(0, ticks[-1], ticks)


def _log_axis(values: Sequence[float]) -> Axis:
    low, high = min(values) / 1.6, max(values) * 1.6
    steps = (1, 2, 5) if high < 300 * low else (1,)
    powers = range(floor(log10(low)), ceil(log10(high)))
    ticks = (step * 10.0**power for power in powers for step in steps)
    return Axis(low, high, tuple(x for x in ticks if low <= x <= high), is_log=True)


def _kind(kernel: KernelTime) -> str:
    return kernel.type.partition("+")[0]


class KernelCharts:
    def __init__(self, kernels: Sequence[KernelTime]) -> None:
        self._kernels = kernels
        by_kind = defaultdict[str, float](float)
        for kernel in kernels:
            by_kind[_kind(kernel)] += kernel.latency_ms
        least_ms = _LEAST_COLOURED_SHARE * total_ms(kernels)
        largest = nlargest(_COLOURS, by_kind, key=by_kind.__getitem__)
        self._colours = {kind: n for n, kind in enumerate(largest) if by_kind[kind] >= least_ms}
        self.legend = {colour: kind for kind, colour in self._colours.items()}
        if len(by_kind) > len(self._colours):
            self.legend[_COLOURS] = "other"

    def _mark(self, kernel: KernelTime, x: float, y: float, size: float, figure: str) -> Mark:
        kind, what = _kind(kernel), f"{kernel_label(kernel)} {shape_text(kernel)}".strip()
        colour = self._colours.get(kind, _COLOURS)
        return Mark(x, y, size, f"{place_of(kernel)}: {what}, {figure}", colour)

    def _bars(self, values: Sequence[float], unit: str) -> Bars:
        """Where there are too many to draw, each bar is the highest of several neighbours."""
        axis, count = _linear_axis(max(values)), len(values)
        stride, marks = ceil(count / _MOST_MARKS), []
        for start in range(0, count, stride):
            among = range(start, min(start + stride, count))
            index = max(among, key=values.__getitem__)
            x, y, figure = start / count, axis.place(values[index]), milliseconds(values[index])
            kernel = self._kernels[index]
            marks.append(self._mark(kernel, x, y, len(among) / count, f"{figure} {unit}"))
        return Bars(axis, marks)

    def time(self) -> Bars:
        return self._bars([kernel.latency_ms for kernel in self._kernels], "ms")

    def memory(self) -> Bars | None:
        sizes_mb = [kernel.live_bytes / 1e6 for kernel in self._kernels]
        return self._bars(sizes_mb, "MB") if any(sizes_mb) else None

    def module_bands(self) -> list[Mark]:
        """Stretches of kernels in one module. Each has as much of its name's end as fits."""
        if (tree := module_tree(self._kernels)) is None:
            return []
        names = {id(x): part.name for part in outline(tree) for x in part.kernels if x.module}
        named = [(index, names[id(x)]) for index, x in enumerate(self._kernels) if x.module]
        bands, count = [], len(self._kernels)
        for name, run in groupby(named, key=lambda pair: pair[1]):
            indices = [index for index, _ in run]
            width = (indices[-1] + 1 - indices[0]) / count
            endings = (name[found.start() :] for found in _STEP_START.finditer(name))
            label = next((x for x in endings if len(x) <= width * _LETTERS_ACROSS), "")
            if len(named) <= _MOST_MARKS or label:
                bands.append(Mark(indices[0] / count, 0, width, label))
        return bands

    def roofline(self) -> RooflinePlot | None:
        """Its roof is the most that any of these kernels reaches, and not the hardware's limit."""
        least_ms = _LEAST_PLOTTED_SHARE * total_ms(self._kernels)
        shown = [x for x in self._kernels if x.macs and x.moved_bytes and x.latency_ms >= least_ms]
        if not shown:
            return None
        shown.sort(key=lambda x: -x.latency_ms)  # so that small dots lie on top
        intensities = [x.macs / x.moved_bytes for x in shown]
        rates = [x.macs / x.latency_ms / 1e6 for x in shown]
        across, up, top = _log_axis(intensities), _log_axis(rates), max(rates)
        bandwidth = max(x.moved_bytes / x.latency_ms / 1e6 for x in shown)
        corners = max(across.low, up.low / bandwidth), top / bandwidth, across.high
        dots = [
            self._mark(
                kernel,
                across.place(intensity),
                up.place(rate),
                3 + 9 * sqrt(kernel.latency_ms / shown[0].latency_ms),
                f"{milliseconds(kernel.latency_ms)} ms for {count_text(kernel.macs)} MACs "
                f"and {megabytes(kernel.moved_bytes)} MB",
            )
            for kernel, intensity, rate in zip(shown, intensities, rates, strict=True)
        ]
        roof = [(across.place(x), up.place(min(x * bandwidth, top))) for x in corners]
        return RooflinePlot(across, up, dots, roof, top, bandwidth)
