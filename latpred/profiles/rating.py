"""Applies rates to a model's kernels, and tells how much of it the timed models said nothing of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from latpred.graph.structure import Array
from latpred.predictors.features import Description
from latpred.predictors.rates import RATE_GROUPS, KernelSizes, Rates
from latpred.predictors.statistic import Statistic

# A group is new to the rates where its share passes that in any timed model by this much.
_SAFE_RATIO, _SAFE_SHARE = 1.5, 0.02
_NOTABLE_SHARE = 0.15
_UNSEEN_FACTOR = 2.0  # how far off such a group's time may be, either way
_TRANSFORMER_GROUPS = ("tokens", "attention")


@dataclass(frozen=True)
class WholeModelFit:
    """What makes a measured profile's predictors stand for a device that latpred did not time."""

    rates: Rates
    statistic: Statistic  # the only one that the times tell
    like: str  # what it started from
    scales: dict[str, Annotated[float, Field(gt=0, le=1e9)]]  # for the methods that have no rates
    is_reachable: bool = True  # whether latpred could profile such a device itself


def rated(
    times_ms: Sequence[float], described: Sequence[Description], rates: Rates
) -> tuple[Array, KernelSizes]:
    """The times end with that of the call."""
    sizes = KernelSizes.of(described, times_ms, rates.ms_per_mac)
    return rates.times_ms(sizes), sizes


def carried_over(
    measured_ms: Sequence[float], described: Sequence[Description], rates: Rates
) -> tuple[list[float], float, list[str]]:
    """Also the factor by which the interval widens, and a warning if that is much."""
    times_ms, sizes = rated(measured_ms, described, rates)
    shares = np.bincount(sizes.groups, times_ms, len(RATE_GROUPS)) / times_ms.sum()
    unseen = np.maximum(shares - _SAFE_RATIO * rates.seen_shares - _SAFE_SHARE, 0.0)
    factor = float(_UNSEEN_FACTOR ** (guessed := unseen.sum()))
    if guessed < _NOTABLE_SHARE:
        return times_ms.tolist(), factor, []
    worst = RATE_GROUPS[int(unseen.argmax())]
    cause = f"The profile's models had few kernels of the group '{worst}', unlike this one."
    if worst.startswith(_TRANSFORMER_GROUPS) and not any(
        share > _NOTABLE_SHARE for x, share in rates.seen.items() if x.startswith("tokens")
    ):
        cause = "The profile saw only CNNs, and this model is like a transformer."
    warning = f"{cause} So {guessed:.0%} of its time is a guess, and the interval is wider."
    return times_ms.tolist(), factor, [warning]
