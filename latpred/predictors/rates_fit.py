"""Fits rates to whole models' times. They move from a prior only as far as those times show.

The logarithms of the rates have a Gaussian prior, and the errors of log times have heavy tails.
A model is given by its `KernelSizes.sums`, flattened.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from latpred.graph.structure import Array
from latpred.predictors.rates import CLASSES, EIGHT_BITS, RATE_GROUPS, RATE_TERMS

_NOISE = 0.04  # of a log time, where the rates are right
_SCALE_VARIANCE = 100.0  # all rates together may be anything
_ROUNDS, _STEP, _LONGEST_STEP = 30, 0.6, 1.0
# How far the rates that have these things in common lie from the prior, together.
_DEVIATIONS = {
    ("term",): 1.0,
    ("class",): 0.4,
    ("class", "term"): 0.6,
    ("group",): 0.3,
    ("group", "term"): 0.6,
    ("bits",): 0.5,
    ("bits", "term"): 0.4,
    ("bits", "class"): 0.3,
    ("bits", "group", "term"): 0.4,
}


@cache
def _usual_covariance() -> Array:
    class_of = {group: name for name, groups in CLASSES.items() for group in groups}
    rates = [
        {"group": plain, "class": class_of[plain], "bits": plain == group, "term": term}
        for group, term in product(RATE_GROUPS, RATE_TERMS)
        for plain in [group.removesuffix(EIGHT_BITS)]
    ]
    covariance = np.zeros((len(rates), len(rates)))
    for shared, deviation in _DEVIATIONS.items():
        keys = np.unique([str([x[key] for key in shared]) for x in rates], return_inverse=True)[1]
        covariance += deviation**2 * (keys[:, None] == keys)
    return covariance


@dataclass(frozen=True)
class Prior:
    logs: Array
    covariance: Array

    @staticmethod
    def of_measured(width: float = 1.0, sizes: float = 0.03) -> "Prior":
        """Like a measured device but for its speed, with each size worth `sizes` of its time."""
        row = [1.0, *[sizes] * (len(RATE_TERMS) - 1)]
        return Prior(
            np.log(row * len(RATE_GROUPS)), width**2 * _usual_covariance() + _SCALE_VARIANCE
        )

    @staticmethod
    def near(logs: Array, width: float, peers: Sequence[Array] = ()) -> "Prior":
        """It is expected to be like one fitted device, and to differ from it as `peers` do."""
        covariance = width**2 * _usual_covariance() + _SCALE_VARIANCE
        if len(peers):
            differences = np.array(peers) - logs
            covariance = covariance + _PEERS_SHARE * differences.T @ differences / len(peers)
        return Prior(logs, covariance)


_PEERS_SHARE = 0.5


def _shares(sums: Array, logs: Array) -> tuple[Array, Array]:
    """Each model's log time, and the share of it that each rate has."""
    parts = sums * np.exp(logs)
    totals = parts.sum(axis=1)
    return np.log(totals), parts / totals[:, None]


def fit_logs(sums: Array, known_ms: Array, prior: Prior) -> Array:
    """The most probable logarithms of the rates, by Gauss and Newton's method."""
    wanted, used = np.log(known_ms), sums.any(axis=0)
    start = prior.logs + np.median(wanted - _shares(sums, prior.logs)[0])
    logs: Array = start.copy()
    covariance, sums = prior.covariance[used], sums[:, used]
    for number in range(_ROUNDS):
        predicted, shares = _shares(sums, logs[used])
        misses = wanted - predicted
        noise = _NOISE**2 * np.maximum(abs(misses) / _NOISE, 1)
        moved = shares @ covariance
        system = moved[:, used] @ shares.T + np.diag(noise)
        pull = np.linalg.solve(system, misses + shares @ (logs - start)[used])
        step = start + pull @ moved - logs
        size = 1.0 if number == _ROUNDS - 1 and len(sums) == 1 else _STEP
        logs += size * step * min(1, _LONGEST_STEP / max(abs(step).max(), 1e-12))
    return logs


def evidence(sums: Array, known_ms: Array, prior: Prior) -> float:
    """How probable these times are under a prior, as a logarithm."""
    predicted, shares = _shares(sums, prior.logs)
    misses = np.log(known_ms) - predicted
    misses -= np.median(misses)
    system = shares @ prior.covariance @ shares.T + _NOISE**2 * np.eye(len(sums))
    return float(-misses @ np.linalg.solve(system, misses) - np.linalg.slogdet(system)[1]) / 2


def most_informative(candidates: Array, usual: Array, prior: Prior, count: int) -> list[int]:
    """The candidates whose times would most narrow the predictions of the `usual` models."""
    own, others = (_shares(sums, prior.logs)[1] for sums in (candidates, usual))
    covariance, chosen = prior.covariance, list[int]()
    for _ in range(min(count, len(candidates))):
        moved = own @ covariance
        variances = (moved * own).sum(axis=1) + _NOISE**2
        gains = ((moved @ others.T) ** 2).sum(axis=1) / variances
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        covariance = covariance - np.outer(moved[best], moved[best]) / variances[best]
    return chosen


def largest_shares(sums: Array, logs: Array) -> dict[str, float]:
    """For each group, its largest share of any model's time."""
    by_group = (
        _shares(sums, logs)[1].reshape(len(sums), len(RATE_GROUPS), -1).sum(axis=2).max(axis=0)
    )
    return {
        group: round(x, 3) for group, x in zip(RATE_GROUPS, by_group.tolist(), strict=True) if x
    }
