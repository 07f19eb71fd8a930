"""How close predictions come to measurements, and the interval that this supports."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import ceil, exp, hypot, log, sqrt
from statistics import fmean
from typing import Annotated

from pydantic import Field

# Held-out networks come from the generator, so they do not show the quirks of real models.
_LEAST_FACTOR, _LEAST_OF_FEW = 1.06, 1.1
_ENOUGH = 9


@dataclass(frozen=True)
class Accuracy:
    """Percentages, and the factor either side of a prediction that holds 90% of measurements."""

    mape: float
    within_5: float
    within_10: float
    interval_factor: Annotated[float, Field(ge=1)]


def error_percent(predicted: float, measured: float) -> float:
    return (predicted / measured - 1) * 100


def scores(errors_percent: Sequence[float]) -> dict[str, float]:
    sizes = [abs(error) for error in errors_percent]
    return {
        "mape": fmean(sizes),
        "within_5": 100 * fmean(size <= 5 for size in sizes),
        "within_10": 100 * fmean(size <= 10 for size in sizes),
    }


def accuracy_of(
    predicted: Sequence[float],
    measured: Sequence[float],
    drift: float = 1.0,
    estimated: Collection[int] = (),
    spreads: Sequence[float] | None = None,
) -> Accuracy:
    """The interval is a conformal one: an order statistic of the held-out errors.

    Each error is divided by its network's spread, so that the factor is a typical network's. It
    widens by `drift`, the factor by which the device's own speed varies. It leaves out the
    networks at the `estimated` places if they are few: such a kernel widens its own share.
    """
    pairs = list(zip(predicted, measured, strict=True))
    left_out = estimated if 2 * len(estimated) < len(pairs) else ()
    misses = sorted(
        abs(log(p / m)) / (spreads[i] if spreads else 1)
        for i, (p, m) in enumerate(pairs)
        if i not in left_out
    )
    rank = ceil(COVERAGE * (len(misses) + 1))
    if rank <= len(misses):
        factor = max(exp(misses[rank - 1]), _LEAST_FACTOR)
    else:  # too few for that, so the largest error is widened, and the more so the fewer they are
        factor = max(exp(misses[-1]), _LEAST_OF_FEW) ** (_ENOUGH / len(misses)) ** 0.7
    return Accuracy(
        interval_factor=exp(hypot(log(factor), log(drift))),
        **scores([error_percent(p, m) for p, m in pairs]),
    )


def factor_for(spread: float, typical_factor: float, drift: float) -> float:
    """The interval of a network with this spread. The device's drift is the same for all."""
    own = sqrt(max(log(typical_factor) ** 2 - log(drift) ** 2, 0))
    return typical_factor if spread == 1 else exp(hypot(own * spread, log(drift)))


COVERAGE = 0.9  # of the drift here, and of the prediction interval that it widens
