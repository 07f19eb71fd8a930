"""For each kernel type, a linear model times a random forest on its log residual.

The linear part extrapolates to sizes that were not measured, which a forest alone cannot.
"""

import warnings
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import count
from math import hypot
from typing import Any

import numpy as np

from latpred.fusion.kernel_type import KernelType
from latpred.graph.decoding import PHASES
from latpred.graph.precision import EIGHT_BIT
from latpred.graph.structure import Array
from latpred.predictors.cache_context import CacheContext
from latpred.predictors.columns import (
    BASIC_TERMS,
    DOMINANT_TERMS,
    PART_TERMS,
    TERMS,
    WEIGHT_TERMS,
    WHOLE_TERMS,
    Features,
    as_matrix,
    term_column,
)
from latpred.predictors.features import Description
from latpred.predictors.forest import Forests, leaf_of
from latpred.predictors.linear import fit_non_negative

_LEAST_SAMPLES = 3
_SAMPLES_FOR_ALL_TERMS, _SAMPLES_FOR_A_TERM = 25, 4
_LEAST_PART, _MOST_SETTING_BYTES = 0.2, 256
_FOREST = {"n_estimators": 20, "min_samples_leaf": 4, "max_leaf_nodes": 500, "max_features": 0.35}
# A sample's weight is its time to this power: long kernels matter most, but short ones are many.
_TIME_WEIGHT = 0.5
_REWEIGHTINGS, _TYPICAL_MISS = 2, 0.1
_LEAST_MS = 1e-6
_ABSENT_SHARE = 0.1  # of its usual time, for a kernel that did not run: a logarithm needs some
_LEAST_UNCERTAINTY, _TYPICAL_UNCERTAINTY = 0.03, 0.07
_ROUGH = 0.25  # the expected error of one kernel


@dataclass(frozen=True)
class KernelModel:
    types: tuple[KernelType, ...]
    coefficients: Array  # a row for each type, then one for all others, from MACs and bytes
    forests: Forests
    largest: Array | None = None  # for each type, the most MACs and bytes that were measured
    errors: Array | None = None  # for each type, how far off one kernel is expected to be

    @cached_property
    def knows_8_bits(self) -> bool:
        return any(kernel_type.is_quantised for kernel_type in self.types)

    @cached_property
    def is_format_1(self) -> bool:
        """Whether it uses none of the later columns. Saving it again changes only its number."""
        splits = self.forests.feature.max() >= Features._fields.index("producer")
        return not (splits or self.coefficients[:, term_column("parted_bytes") :].any())

    @cached_property
    def _rows(self) -> dict[str, int]:
        """By text, which is quick to compare. It grows by the rows that unmeasured types borrow."""
        return {str(kernel_type): row for row, kernel_type in enumerate(self.types)}

    @cached_property
    def _stand_ins(self) -> dict[KernelType, int]:
        return {}

    def _row_of(self, wanted: KernelType) -> int:
        row = self._rows.get(text := wanted.text)
        return self._rows.setdefault(text, self._borrowed_row(wanted)) if row is None else row

    def _borrowed_row(self, wanted: KernelType) -> int:
        """A type that was not measured borrows from the same kind in another form or layout."""

        def closeness(row: int) -> tuple[bool, bool, int]:
            known = self.types[row]
            is_general = not known.form and known.layout == wanted.layout
            return is_general, known.form == wanted.form, row

        related = [row for row, known in enumerate(self.types) if known.kind == wanted.kind]
        related = [row for row in related if self.types[row].family == wanted.family]
        # A language model's kernels have other terms.
        related = [row for row in related if self.types[row].form not in PHASES]
        return max(related, key=closeness, default=len(self.types))

    def _stand_in_for(self, wanted: KernelType) -> int:
        """An operator that was measured in another precision or place says more than its sizes."""
        if wanted not in self._stand_ins:
            precisions = (*EIGHT_BIT, "") if wanted.is_quantised else ("",)
            # Format 1 estimates any other form of an operator from its sizes, as it always did.
            kinds = [wanted.kind, wanted.former_kind, *([] if self.is_format_1 else [wanted.op])]
            rows = (
                self._row_of(replace(wanted, kind=kind, precision=precision, is_first=False))
                for kind in kinds
                for precision in precisions
            )
            self._stand_ins[wanted] = next((row for row in rows if row < len(self.types)), -1)
        return self._stand_ins[wanted]

    def knows(self, kernel_type: KernelType) -> bool:
        """If not, such a kernel's time is a mere estimate."""
        return self._row_of(kernel_type) < len(self.types)

    def predict(self, kernels: Sequence[Description]) -> tuple[Array, Array]:
        """Each kernel's traced milliseconds, and whether that is a mere estimate."""
        return self.predict_with_spread(kernels, wants_spread=False)[:2]

    def predict_with_spread(
        self,
        kernels: Sequence[Description],
        network: CacheContext | None = None,
        wants_spread: bool = True,
    ) -> tuple[Array, Array, float]:
        """Like `predict`, and their sum's uncertainty relative to a typical network's.

        Kernels that were described alone need their `network`.
        """
        if not kernels:
            return np.zeros(0), np.zeros(0, dtype=bool), 1.0
        kernels, places = _distinct(kernels)
        rows = np.array([self._row_of(kernel.type) for kernel in kernels])
        columns = np.frombuffer(bytearray().join(map(_packed, kernels))).reshape(len(kernels), -1)
        terms, features = columns[:, :TERMS], columns[:, TERMS:]
        if network is not None:
            network.fill(terms, features)
        unknown = rows >= len(self.types)
        shaped: Array | slice = slice(None)  # by a forest
        if indices := unknown.nonzero()[0].tolist():
            shaped = ~unknown
            for index in indices:  # a forest holds for a new element type or name too
                wanted = kernels[index].type
                rows[index] = row = self._stand_in_for(wanted)
                is_retyped = bool(wanted.precision) and not wanted.is_quantised
                is_renamed = wanted.former_kind != wanted.kind
                shaped[index] = row >= 0 and (is_retyped or is_renamed)
        times_ms = (terms * self.coefficients[rows]).sum(axis=1)
        leaves = self.forests.leaves(rows[shaped], features[shaped])
        times_ms[shaped] *= np.exp(leaves.sum(axis=1, dtype=np.float64) / leaves.shape[1])
        spread = 1.0
        if wants_spread and self.errors is not None and (total_ms := times_ms[places].sum()):
            # Trees disagree where samples are few. Errors of different kernels partly cancel.
            shares = (times_ms * np.bincount(places) / total_ms)[shaped]
            errors = float(np.linalg.norm(shares * self.errors[rows[shaped]]))
            spread = (
                hypot(_LEAST_UNCERTAINTY, shares @ leaves.std(axis=1), errors)
                / _TYPICAL_UNCERTAINTY
            )
        return times_ms[places], unknown[places], spread

    def is_rough(self, kernels: Sequence[Description]) -> list[bool]:
        """Whether each kernel's type has few samples, or ones that its predictor fits badly."""
        rough = self._rough_rows
        return [self._row_of(x.type) in rough for x in kernels] if rough else [False] * len(kernels)

    @cached_property
    def _rough_rows(self) -> set[int]:
        return set() if self.errors is None else set(np.flatnonzero(self.errors > _ROUGH).tolist())

    def excess(self, kernels: Sequence[Description]) -> Array:
        """How many times larger each kernel is than any measured one of its type; at least 1."""
        if self.largest is None or not kernels:
            return np.ones(len(kernels))
        return np.array([self._excess_of(kernel) for kernel in kernels])

    def _excess_of(self, kernel: Description) -> float:
        if kernel.type.form in PHASES:  # they are beyond the caches already
            return 1.0
        terms, (macs, size_bytes) = kernel.terms, self._limits[self._row_of(kernel.type)]
        return max(
            terms.macs / macs, (terms.activation_bytes + terms.weight_bytes) / size_bytes, 1.0
        )

    @cached_property
    def _limits(self) -> list[list[float]]:
        assert self.largest is not None
        return [*self.largest.clip(1).astype(float).tolist(), [np.inf, np.inf]]


def _distinct(kernels: Sequence[Description]) -> tuple[list[Description], Array]:
    """Each shared description once, and the place of every kernel's among them."""
    keys = [kernel.likeness or kernel for kernel in kernels]
    distinct = dict(zip(keys, kernels, strict=True))
    places = dict(zip(distinct, count()))
    return list(distinct.values()), np.fromiter(map(places.__getitem__, keys), int, len(keys))


@lru_cache(maxsize=4096)
def _packed(kernel: Description) -> bytes:
    """Its terms and features, in a form that joins into a matrix at once."""
    return array("d", kernel.terms + kernel.features).tobytes()


def _sizes(kernels: Sequence[Description]) -> Array:
    terms = [kernel.terms for kernel in kernels]
    columns = [x.macs for x in terms], [x.activation_bytes + x.weight_bytes for x in terms]
    return np.array(columns, dtype=float).T


def fit_linear_part(terms: Array, times_ms: Array) -> Array:
    """Non-negative coefficients for one type of kernel, which outliers cannot pull far."""
    # A term that few samples have would take their noise, and multiply it in a larger kernel.
    # So would one that they have only a sliver of, and a few settings that pass for weights.
    counts = np.count_nonzero(terms, axis=0)
    counts[PART_TERMS] = (terms[:, PART_TERMS] > _LEAST_PART * terms[:, WHOLE_TERMS]).sum(axis=0)
    used = (counts >= _SAMPLES_FOR_A_TERM) & (len(times_ms) >= _SAMPLES_FOR_ALL_TERMS)
    used[BASIC_TERMS], used[DOMINANT_TERMS] = True, counts[DOMINANT_TERMS] > 0
    used[WEIGHT_TERMS] &= terms[:, WEIGHT_TERMS[0]].max() > _MOST_SETTING_BYTES
    coefficients, terms = np.zeros(TERMS), terms[:, used]
    fitted = fit_non_negative(terms, times_ms, times_ms**_TIME_WEIGHT)
    for _ in range(_REWEIGHTINGS):
        # Errors relative to the measured time would favour the samples that happened to be fast.
        expected_ms = (terms @ fitted).clip(_LEAST_MS)
        ratios = times_ms / expected_ms
        trust = 1 / np.maximum(abs(np.log(ratios)) / _TYPICAL_MISS, 1)
        weights = expected_ms**_TIME_WEIGHT * ratios * np.minimum(ratios, 1) * trust
        fitted = fit_non_negative(terms, times_ms, weights)
    coefficients[used] = fitted
    return coefficients


@dataclass(frozen=True)
class _Fitted:
    coefficients: Array
    forest: Any
    largest: Array
    error: float


def _fit_type(kernels: Sequence[Description], times_ms: Array) -> _Fitted:
    from sklearn.ensemble import RandomForestRegressor

    terms, ran = as_matrix([kernel.terms for kernel in kernels]), times_ms > 0
    if ran.sum() >= min(_LEAST_SAMPLES, len(ran)):
        coefficients = fit_linear_part(terms[ran], times_ms[ran])
    else:
        coefficients = fit_linear_part(terms, times_ms.clip(_LEAST_MS))
    linear_ms = (terms @ coefficients).clip(_LEAST_MS)
    times_ms = np.where(ran, times_ms, _ABSENT_SHARE * linear_ms)
    residuals = np.log(times_ms / linear_ms)
    weights = np.where(ran, times_ms, linear_ms) ** _TIME_WEIGHT
    features = as_matrix([kernel.features for kernel in kernels])
    if len(ran) < 2 * _FOREST["min_samples_leaf"]:  # no tree could split, and such types are many
        mean = float(np.average(residuals, weights=weights))
        forest, misses = [leaf_of(mean)] * int(_FOREST["n_estimators"]), abs(residuals - mean)
    else:
        forest = grown = RandomForestRegressor(random_state=0, oob_score=True, **_FOREST)
        with warnings.catch_warnings(action="ignore"):  # that a sample is in every tree
            grown.fit(features, residuals, sample_weight=weights)
        misses = abs(residuals - grown.oob_prediction_)
    error = min(np.average(misses, weights=weights) + len(ran) ** -0.5, 1)
    return _Fitted(coefficients, forest, _sizes(kernels).max(axis=0), float(error))


def fit_kernel_model(kernels: Sequence[Description], times_ms: Array) -> KernelModel:
    """Fit a linear model and a forest for each type that has enough samples.

    Synonyms learn from each other's samples. A time of 0 is a kernel that the runtime left out.
    """
    by_type: dict[KernelType, list[int]] = defaultdict(list)
    for index, kernel in enumerate(kernels):
        by_type[kernel.type].append(index)
    pooled: dict[tuple[KernelType, ...], list[int]] = defaultdict(list)
    for kernel_type, indices in by_type.items():
        pooled[kernel_type.synonyms] += indices
    least = min(_LEAST_SAMPLES, max(map(len, pooled.values())))
    fits: dict[KernelType, _Fitted] = {}
    for synonyms, indices in pooled.items():
        if len(indices) >= least:
            fit = _fit_type([kernels[index] for index in indices], times_ms[indices])
            fits |= dict.fromkeys(synonyms, fit)
    types = tuple(sorted(fits, key=str))
    rows, ran = [fits[kernel_type] for kernel_type in types], times_ms > 0
    others, terms = np.zeros(TERMS), as_matrix([kernel.terms for kernel in kernels])
    others[BASIC_TERMS] = fit_non_negative(terms[ran][:, BASIC_TERMS], times_ms[ran])
    return KernelModel(
        types,
        np.array([*(row.coefficients for row in rows), others]),
        Forests.from_fitted([row.forest for row in rows]),
        np.array([row.largest for row in rows]),
        np.array([row.error for row in rows]),
    )
