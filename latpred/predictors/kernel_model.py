"""For each kernel type, a linear model times a random forest on its log residual.

The linear part extrapolates to sizes that were not measured, which a forest alone cannot.
"""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import hypot

import numpy as np

from latpred.graph.structure import Array
from latpred.predictors.features import BASIC_TERMS, TERMS, Description
from latpred.predictors.forest import Forests
from latpred.predictors.linear import fit_non_negative

_PRECISION = re.compile(r"\[\w+\]")
_LEAST_SAMPLES = 3
_SAMPLES_FOR_ALL_TERMS, _SAMPLES_FOR_A_TERM = 25, 4
_FOREST = {"n_estimators": 20, "min_samples_leaf": 4, "max_leaf_nodes": 500, "max_features": 0.35}
# A sample's weight is its time to this power: long kernels matter most, but short ones are many.
_TIME_WEIGHT = 0.5
_LEAST_DOUBT, _TYPICAL_DOUBT = 0.03, 0.07


@dataclass(frozen=True)
class KernelModel:
    types: tuple[str, ...]
    coefficients: Array  # a row for each type, then one for all others, from work and bytes
    forests: Forests
    largest: Array | None = None  # for each type, the most work and bytes that were measured
    errors: Array | None = None  # for each type, how far off one kernel is expected to be

    @cached_property
    def _rows(self) -> dict[str, int]:
        """A type that was not measured borrows from the same kind in another layout."""
        kinds = {name.partition("/")[0]: row for row, name in enumerate(self.types)}
        forms = {name.rpartition("/")[0]: row for row, name in enumerate(self.types)}
        return kinds | forms | {name: row for row, name in enumerate(self.types)}

    def _row_of(self, name: str) -> int:
        if name in self._rows:
            return self._rows[name]
        kind, layout = name.partition("/")[0], name.rpartition("/")[2]
        choices = (f"{kind}//{layout}", name.rpartition("/")[0], kind)
        return next((self._rows[key] for key in choices if key in self._rows), len(self.types))

    def _stand_in_for(self, name: str) -> int:
        """An operator that was measured in another precision or place says more than its sizes."""
        name = name.replace("backward-first:", "backward:")
        names = (_PRECISION.sub(other, name) for other in ("[int8]", "[uint8]", ""))
        return next((row for x in names if (row := self._row_of(x)) < len(self.types)), -1)

    def predict(self, kernels: Sequence[Description]) -> tuple[Array, Array]:
        """Each kernel's traced milliseconds, and whether that is a mere estimate."""
        return self.predict_with_spread(kernels)[:2]

    def predict_with_spread(self, kernels: Sequence[Description]) -> tuple[Array, Array, float]:
        """Also how much less sure their sum is than that of a typical network."""
        if not kernels:
            return np.zeros(0), np.zeros(0, dtype=bool), 1.0
        kernels, places = _distinct(kernels)
        rows = np.array([self._row_of(kernel.type) for kernel in kernels])
        terms = np.array([kernel.terms for kernel in kernels], dtype=float)
        known = rows < len(self.types)
        rows[~known] = [
            self._stand_in_for(kernels[i].type) for i in np.flatnonzero(~known).tolist()
        ]
        times_ms = (terms * self.coefficients[rows]).sum(axis=1)
        features = np.array([kernel.features for kernel in kernels], dtype=float)
        leaves = self.forests.leaves(rows[known], features[known])
        times_ms[known] *= np.exp(leaves.mean(axis=1, dtype=np.float64))
        spread = 1.0
        if self.errors is not None and (total_ms := times_ms[places].sum()):
            # Trees disagree where samples are few. Errors of different kernels partly cancel.
            shares = (times_ms * np.bincount(places) / total_ms)[known]
            errors = float(np.linalg.norm(shares * self.errors[rows[known]]))
            spread = hypot(_LEAST_DOUBT, shares @ leaves.std(axis=1), errors) / _TYPICAL_DOUBT
        return times_ms[places], ~known[places], spread

    def excess(self, kernels: Sequence[Description]) -> Array:
        """How many times larger each kernel is than any measured one of its type; at least 1."""
        if self.largest is None or not kernels:
            return np.ones(len(kernels))
        kernels, places = _distinct(kernels)
        largest = np.vstack([self.largest.clip(1), [np.inf, np.inf]])
        sizes = _sizes(np.array([kernel.terms[:BASIC_TERMS] for kernel in kernels], dtype=float))
        ratios: Array = sizes / largest[[self._row_of(kernel.type) for kernel in kernels]]
        return np.asarray(ratios.max(axis=1).clip(1)[places])


def _distinct(kernels: Sequence[Description]) -> tuple[list[Description], Array]:
    """Each shared description once, and the place of every kernel's among them."""
    distinct = {id(kernel): kernel for kernel in kernels}
    places = {key: place for place, key in enumerate(distinct)}
    return list(distinct.values()), np.array([places[id(kernel)] for kernel in kernels])


def _sizes(terms: Array) -> Array:
    return np.column_stack([terms[:, 1], terms[:, 2] + terms[:, 3]])


def fit_linear_part(terms: Array, times_ms: Array) -> Array:
    # A term that few samples have would take their noise, and multiply it in a larger kernel.
    used = np.count_nonzero(terms, axis=0) >= _SAMPLES_FOR_A_TERM
    used &= len(times_ms) >= _SAMPLES_FOR_ALL_TERMS
    used[:BASIC_TERMS] = True
    coefficients = np.zeros(TERMS)
    coefficients[used] = fit_non_negative(terms[:, used], times_ms, times_ms**_TIME_WEIGHT)
    return coefficients


def fit_kernel_model(kernels: Sequence[Description], times_ms: Array) -> KernelModel:
    from sklearn.ensemble import RandomForestRegressor

    names = np.array([kernel.type for kernel in kernels])
    terms = np.array([kernel.terms for kernel in kernels], dtype=float)
    features = np.array([kernel.features for kernel in kernels], dtype=np.float32)
    found, counts = np.unique(names, return_counts=True)
    types = found[counts >= min(_LEAST_SAMPLES, counts.max())].tolist()
    coefficients, forests = np.zeros((len(types) + 1, TERMS)), []
    errors = np.zeros(len(types))
    for row, name in enumerate(types):
        chosen = names == name
        own_terms, own_ms = terms[chosen], times_ms[chosen]
        weights = own_ms**_TIME_WEIGHT
        coefficients[row] = fit_linear_part(own_terms, own_ms)
        residuals = np.log(own_ms / (own_terms @ coefficients[row]).clip(1e-6))
        forest = RandomForestRegressor(random_state=0, oob_score=len(own_ms) > 1, **_FOREST)
        with warnings.catch_warnings(action="ignore"):  # that a sample is in every tree
            forests.append(forest.fit(features[chosen], residuals, sample_weight=weights))
        misses = abs(residuals - getattr(forest, "oob_prediction_", 0))
        errors[row] = min(np.average(misses, weights=weights) + len(own_ms) ** -0.5, 1)
    coefficients[-1, :BASIC_TERMS] = fit_non_negative(terms[:, :BASIC_TERMS], times_ms)
    largest = np.array([_sizes(terms[names == name]).max(axis=0) for name in types])
    return KernelModel(tuple(types), coefficients, Forests.from_fitted(forests), largest, errors)
