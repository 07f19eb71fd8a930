"""A table of measured kernels, as architecture searches use. A miss takes the nearest entry."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter

import numpy as np

from latpred.graph.structure import Array
from latpred.predictors.features import Description

_SIZES = ("macs", "input_bytes", "output_bytes", "weight_bytes")
KEY_LENGTH = len(_SIZES)
_STEPS_PER_DOUBLING = 3
_ROWS_AT_ONCE = 256
_LEAST_RATED_MACS = 10_000  # a smaller kernel's time is mostly that of starting it


@dataclass(frozen=True)
class LookupTable:
    """An entry's key is its sizes in steps of 26%. Its time is for one unit of their sum."""

    types: Array
    type_of_entry: Array
    keys: Array
    ms_per_size: Array

    def predict(self, kernels: Sequence[Description]) -> tuple[Array, Array]:
        """Each kernel's traced milliseconds, and whether the table lacks its type."""
        sizes, names = _sizes(kernels), np.array([str(kernel.type) for kernel in kernels], str)
        keys, rates = _keys(sizes).astype(np.int16), np.zeros(len(kernels))
        for name in np.unique(names):
            entries = np.flatnonzero(self.types[self.type_of_entry] == name)
            entries = entries if len(entries) else np.arange(len(self.keys))
            rows = np.flatnonzero(names == name)
            for some in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)):
                distances = abs(keys[some, None] - self.keys[entries]).sum(axis=2)
                rates[some] = self.ms_per_size[entries[distances.argmin(axis=1)]]
        return rates * sizes.sum(axis=1), ~np.isin(names, self.types)

    def ms_per_mac(self) -> list[float]:
        """For each type with large enough entries, their median."""
        sizes = np.exp2(self.keys / _STEPS_PER_DOUBLING)
        rates = self.ms_per_size * sizes.sum(axis=1) / sizes[:, 0]
        types = np.where(sizes[:, 0] >= _LEAST_RATED_MACS, self.type_of_entry, -1)
        return [float(np.median(rates[types == x])) for x in {*types.tolist()} - {-1}]

    def is_sound(self) -> bool:
        count = self.ms_per_size.size
        return bool(
            count
            and self.types.ndim == 1
            and self.type_of_entry.shape == self.ms_per_size.shape == (count,)
            and self.keys.shape == (count, KEY_LENGTH)
            and self.keys.dtype == np.uint8
            and self.type_of_entry.dtype.kind in "iu"
            and 0 <= self.type_of_entry.min() <= self.type_of_entry.max() < len(self.types)
            and 0 <= self.ms_per_size.min() <= self.ms_per_size.max() < 1e9
        )


def _sizes(kernels: Sequence[Description]) -> Array:
    sizes = list(map(attrgetter(*_SIZES), (kernel.features for kernel in kernels)))
    return np.array(sizes, float).reshape(-1, KEY_LENGTH).clip(1)


def _keys(sizes: Array) -> Array:
    keys: Array = np.round(np.log2(sizes) * _STEPS_PER_DOUBLING).clip(0, 255).astype(np.uint8)
    return keys


def fit_lookup_table(kernels: Sequence[Description], times_ms: Array) -> LookupTable:
    """A table with the geometric mean of the kernels that share a key, and that ran."""
    kernels, times_ms = list(compress(kernels, times_ms > 0)), times_ms[times_ms > 0]
    sizes = _sizes(kernels)
    types, indices = np.unique([str(kernel.type) for kernel in kernels], return_inverse=True)
    rows = np.column_stack([indices, _keys(sizes)])
    entries, entry_of = np.unique(rows, axis=0, return_inverse=True)
    logs = np.log2(times_ms / sizes.sum(axis=1))
    means = np.bincount(entry_of.ravel(), logs) / np.bincount(entry_of.ravel())
    rates = np.exp2(np.round(means * 64) / 64)  # steps of 1% compress far better
    keys = entries[:, 1:].astype(np.uint8)
    return LookupTable(types, entries[:, 0].astype(np.int32), keys, rates.astype(np.float32))
