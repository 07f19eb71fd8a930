"""From kernels' undisturbed times to the best, the mean and the 90th percentile at present."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, hypot, log

import numpy as np

from latpred.graph.structure import Array
from latpred.predictors.features import Description
from latpred.predictors.load import Load
from latpred.predictors.statistic import Statistic
from latpred.profiles.profile import Profile


@dataclass(slots=True)
class Scaling:
    """What turns undisturbed times into one statistic."""

    kernels: Array  # a factor for each
    whole: float  # their mean, weighted by time
    below: float = 1.0  # how far the truth may lie either way, as factors
    above: float = 1.0


def combined(first: float, second: float) -> float:
    """Two independent uncertainties, each a factor."""
    return first if second == 1 else exp(hypot(log(first), log(second)))


def scalings(
    profile: Profile, kernels: Sequence[Description], times_ms: Sequence[float], load: Load | None
) -> dict[Statistic, Scaling]:
    """For each statistic that the profile knows."""
    slowdown = profile.record.slowdown
    profile.check_load(load)

    found: dict[Statistic, Scaling] = {"best": Scaling(np.ones(len(kernels)), 1.0)}
    if slowdown is None and load is None:
        return found
    usual = slowdown.overall("mean") if slowdown else 1.0  # for a model that is only a call
    total_ms = (weights_ms := np.array(times_ms)).sum()

    def scaling(factors: Array, below: float = 1.0, above: float = 1.0) -> Scaling:
        whole = float((factors * weights_ms).sum() / total_ms) if len(factors) else usual
        return Scaling(factors, whole, below, above)

    if slowdown is not None:
        best = found["best"].kernels * slowdown.best
        found["best"] = Scaling(best, slowdown.best, *slowdown.movement("best"))
        mean = slowdown.mean_factors(kernels)
        if load is not None and load.neighbours:
            mean = mean * (1 + load.neighbours * (profile.required_neighbour_cost() - 1))
        found["mean"] = scaling(mean, *slowdown.movement("mean"))
    if load is not None and profile.needs_load_model(load):
        model, idle = profile.required_load_model(), found.get("mean")
        factors = model.slowdowns(kernels, load)
        if idle is not None:  # the device's own slowdown at that time gives way to the present one
            factors = idle.kernels * np.maximum(factors / model.slowdowns(kernels, Load()), 1)
        error = model.record.accuracy.interval_factor
        below, above = (idle.below, idle.above) if idle else (1.0, 1.0)
        found["mean"] = scaling(factors, combined(error, below), combined(error, above))
    elif slowdown is not None and slowdown.tails:
        tail = slowdown.tail(max(float(total_ms), 1e-6) * found["mean"].whole)
        factors = np.maximum(found["mean"].kernels * tail, slowdown.best)
        found["p90"] = scaling(factors, *slowdown.movement("p90"))
    return found
