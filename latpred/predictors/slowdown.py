"""How much slower than its best a device runs at present. What kernels cost is learned apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import exp, hypot, log, sqrt
from statistics import median
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import AwareDatetime, Field

from latpred.graph.decoding import TOKEN
from latpred.graph.structure import Array
from latpred.predictors.features import MOST_DESCRIPTIONS, Description
from latpred.predictors.statistic import STATISTICS, Statistic

# Other tenants take execution units, caches and memory bandwidth, each from other kernels.
Bottleneck = Literal["dispatch", "arithmetic", "activations", "weights"]
BOTTLENECKS: tuple[Bottleneck, ...] = get_args(Bottleneck)
TAIL_RUNS_MS = (0.3, 2.0, 10.0, 40.0, 160.0)
MOST_HISTORY = 500
_LOG_RUNS = np.log(TAIL_RUNS_MS)

_SMALL_MACS, _SMALL_BYTES = 1_000_000, 100_000
_MACS_PER_BYTE = 8
_CALM = 1.05
_LATEST_WINDOWS = 20
# A few minutes show little of an hour. A busy host may get busier by this power of its slowdown,
# or calm down altogether: on a shared Xeon, 1.56 became 1.1 within 45 minutes.
_UNSEEN_POWER = 0.5
_MOST_FROM_NEIGHBOURS = 1.5  # beyond this, other work takes the core's time itself

Factor = Annotated[float, Field(gt=1e-4, lt=1e4)]
Milliseconds = Annotated[float, Field(gt=0, lt=1e9)]


@lru_cache(maxsize=MOST_DESCRIPTIONS)
def bottleneck_of(kernel: Description) -> Bottleneck:
    sizes = kernel.features
    if sizes.macs < _SMALL_MACS and sizes.activation_bytes + sizes.weight_bytes < _SMALL_BYTES:
        return "dispatch"
    if sizes.macs_per_byte >= _MACS_PER_BYTE:
        return "arithmetic"
    return "weights" if sizes.weight_bytes > sizes.activation_bytes else "activations"


def _streams_floats(kernel: Description) -> bool:
    """Of a token's kernel. Unpacking integer weights keeps the core busy, and so does attention."""
    return kernel.features.weight_bytes >= 2 * kernel.features.macs


def slowdown_of_a_token(usual: float) -> float:
    """A token's step mostly waits for memory, so it loses about half as much of a shared core."""
    return usual / sqrt(min(max(usual, 1 / _MOST_FROM_NEIGHBOURS), _MOST_FROM_NEIGHBOURS))


@dataclass(frozen=True)
class ReferenceTimes:
    """Those of one reference network."""

    profiled_ms: Milliseconds  # its best at the speed that the kernels' predictors are for
    present_ms: dict[Statistic, Milliseconds]  # empty if the latest run did not time it


@dataclass(frozen=True)
class Slowdown:
    """Each factor multiplies the time that the kernels' predictors give."""

    measured_at: AwareDatetime
    references: Annotated[dict[str, ReferenceTimes], Field(min_length=1)]
    best: Factor
    mean: Annotated[dict[Bottleneck, Factor], Field(min_length=len(BOTTLENECKS))]
    # The 90th percentile over the mean, for runs of `TAIL_RUNS_MS`. A long run averages out more.
    tails: Annotated[tuple[Factor, ...], Field(min_length=5, max_length=5)] | None
    # The overall factor of each statistic in each half minute, oldest first.
    history: dict[Statistic, Annotated[tuple[Factor, ...], Field(max_length=MOST_HISTORY)]]
    neighbours: Factor | None = None  # the mean beside busy cores, over that beside idle ones
    # How much more the validation networks were slowed than `mean` says, and at what slowdown.
    mean_scale: Factor = 1.0
    scaled_slowdown: Factor = 1.0
    # False if the kernels were profiled without reference networks, so that no speed compares.
    knows_speed: bool = True

    @property
    def measured_at_text(self) -> str:
        return self.measured_at.isoformat(timespec="seconds")

    @cached_property
    def ratio(self) -> float:
        """The reference networks' present mean over their present best."""
        return self.overall("mean") / self.best

    @property
    def swing(self) -> float:
        """The highest of the latest half minutes' means, over the lowest."""
        latest = self.history.get("mean", ())[-_LATEST_WINDOWS:] or (1.0,)
        return max(latest) / min(latest)

    def overall(self, statistic: Statistic) -> float:
        """The factor of the reference networks together."""
        return self._overall[statistic]

    @cached_property
    def _overall(self) -> dict[Statistic, float]:
        return {name: overall_factor(self.references, name) for name in STATISTICS}

    def mean_factors(self, kernels: Sequence[Description]) -> Array:
        factors = map(self._scaled_means.__getitem__, map(bottleneck_of, kernels))
        scaled = np.fromiter(factors, float, len(kernels))
        for index, kernel in enumerate(kernels):
            if kernel.type.form == TOKEN and _streams_floats(kernel):
                scaled[index] = self.best * slowdown_of_a_token(scaled[index] / self.best)
        return scaled

    @cached_property
    def _scaled_means(self) -> dict[Bottleneck, float]:
        """The scale may be the busy spell's doing, so it fades as the device calms down."""
        excess, then = (log(max(x, _CALM)) for x in (self.ratio, self.scaled_slowdown))
        scale = self.mean_scale ** min(excess / then, 1)
        return {name: float(max(scale * factor, self.best)) for name, factor in self.mean.items()}

    def tail(self, mean_ms: float) -> float:
        assert self.tails is not None
        return float(np.interp(log(mean_ms), _LOG_RUNS, self.tails))

    def movement(self, statistic: Statistic) -> tuple[float, float]:
        """The factors by which the device's state may lie below and above the present one."""
        return self._movements[statistic]

    @cached_property
    def _movements(self) -> dict[Statistic, tuple[float, float]]:
        return {name: self._movement(name) for name in STATISTICS}

    def _movement(self, statistic: Statistic) -> tuple[float, float]:
        present = self.best if statistic == "best" else self.overall(statistic)
        low, high = np.quantile(self.history.get(statistic) or (present,), (0.05, 0.95)).tolist()
        if statistic == "best":
            # In a spell with no calm moment, a loop's fastest run is slow too. To a refresh, such
            # a spell looks like a slower clock.
            return max(present, 1), max(high, present, 1) / present
        unseen = _UNSEEN_POWER * log(max(present / self.best, 1))
        below = max(present / min(low, _CALM * self.best), 1)
        return below, exp(hypot(max(log(high / present), 0), unseen))

    def summary(self) -> dict[str, Any]:
        return {
            "measured_at": self.measured_at_text,
            "best": self.best,
            "mean": self.overall("mean"),
            "p90": self.overall("p90") if self.tails else None,
            "neighbours": self.neighbours,
        }


def overall_factor(references: Mapping[str, ReferenceTimes], statistic: Statistic) -> float:
    """The median, since a network that is bound by memory can move far more than the others."""
    timed = [x for x in references.values() if statistic in x.present_ms]
    return median([x.present_ms[statistic] / x.profiled_ms for x in timed] or [1.0])
