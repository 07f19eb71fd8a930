"""For each kernel type, a linear model times a random forest on its log residual.

The linear part extrapolates to sizes that were not measured, which a forest alone cannot.
"""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, count, pairwise
from math import hypot, sqrt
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
    as_matrix,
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

# Each kernel's traced milliseconds, whether that is a mere estimate, and the uncertainty of their
# sum relative to a typical network's.
Traced = tuple[Array, Array, float]


@dataclass(frozen=True)
class KernelModel:
    types: tuple[KernelType, ...]
    coefficients: Array  # a row for each type, then one for all others, from MACs and bytes
    forests: Forests
    largest: Array | None = None  # for each type, the most MACs and bytes that were measured
    errors: Array | None = None  # for each type, how far off one kernel is expected to be
    is_format_1: bool = False  # fitted before the later columns, so it predicts as it did then

    @cached_property
    def knows_8_bits(self) -> bool:
        return any(kernel_type.is_quantised for kernel_type in self.types)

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
    ) -> Traced:
        """Kernels that were described alone need their `network`."""
        if not kernels:
            return np.zeros(0), np.zeros(0, dtype=bool), 1.0
        return self.predict_together([kernels], [network] if network else [], wants_spread)[0]

    def predict_together(
        self,
        networks: Sequence[Sequence[Description]],
        contexts: Sequence[CacheContext],
        wants_spread: bool,
    ) -> list[Traced]:
        """Those of several networks, with a context for each or for none, in one pass."""
        if not networks:
            return []
        distinct, all_places = zip(*map(_distinct, networks), strict=True)
        kernels, counts = [x for own in distinct for x in own], list(map(len, distinct))
        columns = np.frombuffer(bytearray().join([x.packed for x in kernels]))
        columns = columns.reshape(len(kernels), -1)
        terms, features = columns[:, :TERMS], columns[:, TERMS:]
        if contexts:
            CacheContext.by_kernel(contexts, counts).fill(terms, features)
        rows, unknown, shaped = self._rows_of(kernels)
        leaves = self.forests.leaves(rows, features)
        factors = np.exp(leaves.sum(axis=1, dtype=np.float64) / leaves.shape[1])
        all_ms = (terms * self.coefficients[rows]).sum(axis=1)
        all_ms *= factors if shaped is None else np.where(shaped, factors, 1)
        # Trees disagree where samples are few.
        doubts = None
        if wants_spread and self.errors is not None:
            doubts = _deviations(leaves), self.errors[rows]
        found = []
        for places, bounds in zip(all_places, pairwise([0, *accumulate(counts)]), strict=True):
            own = slice(*bounds)
            times_ms, spread = all_ms[own][places], 1.0
            if doubts and (total_ms := times_ms.sum()):
                shares = all_ms[own] * np.bincount(places) / total_ms
                some = shares, doubts[0][own], doubts[1][own]
                spread = _spread(*(some if shaped is None else [x[shaped[own]] for x in some]))
            found.append((times_ms, unknown[own][places], spread))
        return found

    def _rows_of(self, kernels: Sequence[Description]) -> tuple[Array, Array, Array | None]:
        """Each one's predictor, and whether it is borrowed. If any is, whose forest holds."""
        known = self._rows
        rows = np.array([known.get(x.type.text) or self._row_of(x.type) for x in kernels])
        unknown = rows >= len(self.types)
        if not (indices := unknown.nonzero()[0].tolist()):
            return rows, unknown, None
        shaped = ~unknown
        for index in indices:  # a forest holds for a new element type or name too
            wanted = kernels[index].type
            rows[index] = row = self._stand_in_for(wanted)
            is_retyped = bool(wanted.precision) and not wanted.is_quantised
            is_renamed = wanted.former_kind != wanted.kind
            shaped[index] = row >= 0 and (is_retyped or is_renamed)
        return rows, unknown, shaped

    def standing(self, kernel: Description) -> tuple[bool, bool, float]:
        """Whether its type is known, whether only roughly, and its excess.

        A rough type has few samples, or ones that its predictor fits badly. The excess says how
        many times larger the kernel is than any measured one of its type, and is at least 1.
        """
        row, excess = self._row_of(kernel.type), 1.0
        # A language model's kernels are beyond the caches already.
        if self.largest is not None and kernel.type.form not in PHASES:
            macs, size_bytes = self._limits[row]
            excess = max(kernel.macs / macs, kernel.moved_bytes / size_bytes, 1.0)
        return row < len(self.types), row in self._rough_rows, excess

    @cached_property
    def _rough_rows(self) -> set[int]:
        return set() if self.errors is None else set(np.flatnonzero(self.errors > _ROUGH).tolist())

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


def _deviations(leaves: Array) -> Array:
    """The standard deviation of each row, in a third of the time that `std` takes."""
    centred = leaves - leaves.sum(axis=1, keepdims=True) / leaves.shape[1]
    deviations: Array = np.sqrt((centred * centred).sum(axis=1) / leaves.shape[1])
    return deviations


def _spread(shares: Array, deviations: Array, errors: Array) -> float:
    """The errors of different kernels partly cancel."""
    errors = shares * errors
    typical = hypot(_LEAST_UNCERTAINTY, shares @ deviations, sqrt(errors.dot(errors)))
    return typical / _TYPICAL_UNCERTAINTY


def _sizes(kernels: Sequence[Description]) -> Array:
    return np.array([(x.macs, x.moved_bytes) for x in kernels], dtype=float)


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
