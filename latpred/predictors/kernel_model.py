"""For each kernel type, a linear model times a random forest on its log residual.

The linear part extrapolates to sizes that were not measured, which a forest alone cannot.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import hypot

import numpy as np

from latpred.fusion.kernel_type import KernelType
from latpred.graph.precision import EIGHT_BIT
from latpred.graph.structure import Array
from latpred.predictors.columns import BASIC_TERMS, TERMS, as_matrix
from latpred.predictors.features import Description
from latpred.predictors.forest import Forests
from latpred.predictors.linear import fit_non_negative

_LEAST_SAMPLES = 3
_SAMPLES_FOR_ALL_TERMS, _SAMPLES_FOR_A_TERM = 25, 4
_FOREST = {"n_estimators": 20, "min_samples_leaf": 4, "max_leaf_nodes": 500, "max_features": 0.35}
# A sample's weight is its time to this power: long kernels matter most, but short ones are many.
_TIME_WEIGHT = 0.5
_LEAST_UNCERTAINTY, _TYPICAL_UNCERTAINTY = 0.03, 0.07


@dataclass(frozen=True)
class KernelModel:
    types: tuple[KernelType, ...]
    coefficients: Array  # a row for each type, then one for all others, from MACs and bytes
    forests: Forests
    largest: Array | None = None  # for each type, the most MACs and bytes that were measured
    errors: Array | None = None  # for each type, how far off one kernel is expected to be

    @cached_property
    def knows_integers(self) -> bool:
        """Whether any kernel on 8-bit integers was measured."""
        return any(kernel_type.is_integer for kernel_type in self.types)

    @cached_property
    def _rows(self) -> dict[KernelType, int]:
        """It grows by the rows that unmeasured types borrow."""
        return {kernel_type: row for row, kernel_type in enumerate(self.types)}

    @cached_property
    def _stand_ins(self) -> dict[KernelType, int]:
        return {}

    def _row_of(self, wanted: KernelType) -> int:
        row = self._rows.get(wanted)
        return self._rows.setdefault(wanted, self._borrowed_row(wanted)) if row is None else row

    def _borrowed_row(self, wanted: KernelType) -> int:
        """A type that was not measured borrows from the same kind in another form or layout."""

        def closeness(row: int) -> tuple[bool, bool, int]:
            known = self.types[row]
            is_general = not known.form and known.layout == wanted.layout
            return is_general, known.form == wanted.form, row

        related = [row for row, known in enumerate(self.types) if known.kind == wanted.kind]
        related = [row for row in related if self.types[row].family == wanted.family]
        return max(related, key=closeness, default=len(self.types))

    def _stand_in_for(self, wanted: KernelType) -> int:
        """An operator that was measured in another precision or place says more than its sizes."""
        if wanted not in self._stand_ins:
            precisions = (*EIGHT_BIT, "") if wanted.precision else ("",)
            rows = (self._row_of(replace(wanted, precision=x, is_first=False)) for x in precisions)
            self._stand_ins[wanted] = next((row for row in rows if row < len(self.types)), -1)
        return self._stand_ins[wanted]

    def predict(self, kernels: Sequence[Description]) -> tuple[Array, Array]:
        """Each kernel's traced milliseconds, and whether that is a mere estimate."""
        return self.predict_with_spread(kernels)[:2]

    def predict_with_spread(self, kernels: Sequence[Description]) -> tuple[Array, Array, float]:
        """Like `predict`, and their sum's uncertainty relative to a typical network's."""
        if not kernels:
            return np.zeros(0), np.zeros(0, dtype=bool), 1.0
        kernels, places = _distinct(kernels)
        rows = np.array([self._row_of(kernel.type) for kernel in kernels])
        terms = as_matrix([kernel.terms for kernel in kernels])
        known = rows < len(self.types)
        rows[~known] = [
            self._stand_in_for(kernels[i].type) for i in np.flatnonzero(~known).tolist()
        ]
        times_ms = (terms * self.coefficients[rows]).sum(axis=1)
        features = as_matrix([kernel.features for kernel in kernels])
        leaves = self.forests.leaves(rows[known], features[known])
        times_ms[known] *= np.exp(leaves.mean(axis=1, dtype=np.float64))
        spread = 1.0
        if self.errors is not None and (total_ms := times_ms[places].sum()):
            # Trees disagree where samples are few. Errors of different kernels partly cancel.
            shares = (times_ms * np.bincount(places) / total_ms)[known]
            errors = float(np.linalg.norm(shares * self.errors[rows[known]]))
            spread = (
                hypot(_LEAST_UNCERTAINTY, shares @ leaves.std(axis=1), errors)
                / _TYPICAL_UNCERTAINTY
            )
        return times_ms[places], ~known[places], spread

    def excess(self, kernels: Sequence[Description]) -> Array:
        """How many times larger each kernel is than any measured one of its type; at least 1."""
        if self.largest is None or not kernels:
            return np.ones(len(kernels))
        kernels, places = _distinct(kernels)
        largest = np.vstack([self.largest.clip(1), [np.inf, np.inf]])
        ratios: Array = _sizes(kernels) / largest[[self._row_of(kernel.type) for kernel in kernels]]
        return np.asarray(ratios.max(axis=1).clip(1)[places])


def _distinct(kernels: Sequence[Description]) -> tuple[list[Description], Array]:
    """Each shared description once, and the place of every kernel's among them."""
    distinct = {id(kernel): kernel for kernel in kernels}
    places = {key: place for place, key in enumerate(distinct)}
    return list(distinct.values()), np.array([places[id(kernel)] for kernel in kernels])


def _sizes(kernels: Sequence[Description]) -> Array:
    terms = (kernel.terms for kernel in kernels)
    return np.array([(x.macs, x.activation_bytes + x.weight_bytes) for x in terms], dtype=float)


def fit_linear_part(terms: Array, times_ms: Array) -> Array:
    """Non-negative coefficients for one type of kernel."""
    # A term that few samples have would take their noise, and multiply it in a larger kernel.
    used = np.count_nonzero(terms, axis=0) >= _SAMPLES_FOR_A_TERM
    used &= len(times_ms) >= _SAMPLES_FOR_ALL_TERMS
    used[BASIC_TERMS] = True
    coefficients = np.zeros(TERMS)
    coefficients[used] = fit_non_negative(terms[:, used], times_ms, times_ms**_TIME_WEIGHT)
    return coefficients


def fit_kernel_model(kernels: Sequence[Description], times_ms: Array) -> KernelModel:
    """Fit a linear model and a forest for each type that has enough samples."""
    from sklearn.ensemble import RandomForestRegressor

    names = np.array([str(kernel.type) for kernel in kernels])
    terms = as_matrix([kernel.terms for kernel in kernels])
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
    coefficients[-1, BASIC_TERMS] = fit_non_negative(terms[:, BASIC_TERMS], times_ms)
    sizes = _sizes(kernels)
    largest = np.array([sizes[names == name].max(axis=0) for name in types])
    by_name = {str(kernel.type): kernel.type for kernel in kernels}
    fitted = tuple(by_name[name] for name in types)
    return KernelModel(fitted, coefficients, Forests.from_fitted(forests), largest, errors)
