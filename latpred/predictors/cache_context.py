"""The columns of a kernel's description that depend on the rest of its network."""

from collections.abc import Sequence
from math import log2
from typing import Any, NamedTuple

import numpy as np

from latpred.graph.structure import Array
from latpred.predictors.columns import Features, Terms

LAST_CACHE_BYTES = 16 << 20
_CORE_CACHE_BYTES = 1 << 20
_STAYS_WARM_MACS = 20_000_000
_TERM_COLUMNS = {name: column for column, name in enumerate(Terms._fields)}
_FEATURE_COLUMNS = {name: column for column, name in enumerate(Features._fields)}
_WEIGHTS, _ACTIVATIONS = _TERM_COLUMNS["weight_bytes"], _TERM_COLUMNS["activation_bytes"]


class CacheContext(NamedTuple):
    """In a large or slow network, data has left the caches by the time that it is needed again.

    For the kernels of several networks, each field is an array with a number for each kernel.
    """

    graph_macs: Any
    graph_weight_bytes: Any
    graph_working_bytes: Any
    coldness: Any
    cold_start: Any
    evicted: Any

    @staticmethod
    def by_kernel(contexts: Sequence["CacheContext"], counts: Sequence[int]) -> "CacheContext":
        """That of networks with these numbers of kernels, one after another."""
        if len(contexts) == 1:
            return contexts[0]
        return CacheContext(*np.array(contexts, float).T.repeat(counts, axis=1))

    def applied(self, terms: Terms, features: Features) -> tuple[Terms, Features]:
        """Those of one kernel in this network."""
        own = self._terms(terms.weight_bytes, terms.activation_bytes)
        return terms._replace(**own), features._replace(**self._features())

    def fill(self, terms: Array, features: Array) -> None:
        """Like `applied`, in matrices with a row for each kernel."""
        for name, column in self._terms(terms[:, _WEIGHTS], terms[:, _ACTIVATIONS]).items():
            terms[:, _TERM_COLUMNS[name]] = column
        for name, value in self._features().items():
            features[:, _FEATURE_COLUMNS[name]] = value

    def _features(self) -> dict[str, Any]:
        return {
            "graph_macs": self.graph_macs,
            "graph_weight_bytes": self.graph_weight_bytes,
            "graph_working_bytes": self.graph_working_bytes,
        }

    def _terms(self, weight_bytes: Any, moved_bytes: Any) -> dict[str, Any]:
        held_bytes = np.minimum(weight_bytes, _CORE_CACHE_BYTES)
        return {
            "cold_weight_bytes": weight_bytes * self.coldness,
            "cold_start": self.cold_start,
            "evicted_weight_bytes": weight_bytes * self.evicted,
            "evicted_activation_bytes": moved_bytes * self.evicted,
            "evicted_start": self.evicted,
            "displaced_weight_bytes": held_bytes * np.minimum(self.coldness, 1.0),
        }


def cache_context(macs: int, weight_bytes: int, largest_activation_bytes: int) -> CacheContext:
    """That of a network of these sizes."""
    working = weight_bytes + 2 * largest_activation_bytes
    return CacheContext(
        macs,
        weight_bytes,
        working,
        coldness=min(weight_bytes / LAST_CACHE_BYTES, 2),
        cold_start=min(log2(max(macs / _STAYS_WARM_MACS, 1)) / 5, 1),
        evicted=min(log2(max(working / _CORE_CACHE_BYTES, 1)) / 2, 1),
    )
