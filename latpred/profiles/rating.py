"""Applies rates to a model's kernels, and tells how much of it the timed models said nothing of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from latpred.predictors.features import Description
from latpred.predictors.rates import RATE_GROUPS, KernelSizes, Rates
from latpred.predictors.statistic import Statistic
from latpred.profiles.prediction import KernelTime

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
    kernels: Sequence[KernelTime], described: Sequence[Description], rates: Rates
) -> tuple[list[KernelTime], KernelSizes]:
    """`kernels` end with the call."""
    sizes = KernelSizes.of(described, [x.latency_ms for x in kernels], rates.ms_per_mac)
    return list(map(KernelTime.lasting, kernels, rates.times_ms(sizes).tolist())), sizes


def carried_over(
    kernels: Sequence[KernelTime], described: Sequence[Description], rates: Rates
) -> tuple[list[KernelTime], float, list[str]]:
    """Also the factor by which the interval widens, and a warning if that is much."""
    kernels, sizes = rated(kernels, described, rates)
    # How well the measured device's predictor fits says little of this one.
    kernels = [replace(x, is_rough=False) if x.is_rough else x for x in kernels]
    times_ms = np.array([x.latency_ms for x in kernels])
    shares = np.bincount(sizes.groups, times_ms, len(RATE_GROUPS)) / times_ms.sum()
    seen = np.array([rates.seen.get(group, 0) for group in RATE_GROUPS])
    unseen = (shares - _SAFE_RATIO * seen - _SAFE_SHARE).clip(0)
    factor = float(_UNSEEN_FACTOR ** unseen.sum())
    if unseen.sum() < _NOTABLE_SHARE:
        return kernels, factor, []
    worst = RATE_GROUPS[int(unseen.argmax())]
    cause = f"The profile's models had few kernels of the group '{worst}', unlike this one."
    if worst.startswith(_TRANSFORMER_GROUPS) and not any(
        share > _NOTABLE_SHARE for x, share in rates.seen.items() if x.startswith("tokens")
    ):
        cause = "The profile saw only CNNs, and this model is like a transformer."
    warning = f"{cause} So {unseen.sum():.0%} of its time is a guess, and the interval is wider."
    return kernels, factor, [warning]
