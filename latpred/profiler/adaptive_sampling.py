"""Adaptive sampling: of several random networks, picks the one most like the user's models.

A type of kernel is worth its held-out error times its share of those models' time, and one more
sample of it is worth less the more there are.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from zlib import crc32

import numpy as np

from latpred.device.runner import Visit
from latpred.fusion.kernel_type import KernelType
from latpred.fusion.rules import Rules
from latpred.fusion.search import Grouping, find_kernels
from latpred.graph.structure import Array, Graph
from latpred.predictors.columns import Terms, as_matrix
from latpred.predictors.features import Description, describe_kernels
from latpred.predictors.kernel_model import fit_linear_part
from latpred.profiler.samples import kernel_times

WARM_UP_NETWORKS = 80  # taken as they are drawn
_REFIT_GROWTH = 1.5
_DRAWS_PER_CHOICE, _MOST_WAITING = 2, 6
_UNKNOWN_ERROR = 1.0  # of a type with too few samples to hold any out
_LEAST_SAMPLES = 4


@dataclass(eq=False)
class _Candidate:
    grouping: Grouping
    kernels: list[Description]
    visits: list[Visit] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _TimedKernel:
    held_out: bool
    ms: float
    terms: Terms


@dataclass(frozen=True)
class _LinearFit:
    coefficients: Array
    error: float


class AdaptiveSampler:
    def __init__(self, draws: Iterator[Graph], rules: Rules, own: Sequence[Graph]) -> None:
        """The shares of time are those in the `own` graphs."""
        self._draws, self._rules = draws, rules
        self._own = list(map(self._described, own))
        self._chosen: dict[Graph, _Candidate] = {}
        self._waiting: list[_Candidate] = []
        self._counts: Counter[KernelType] = Counter()
        self._worth: dict[KernelType, float] = {}
        self._refit_at = float(WARM_UP_NETWORKS)

    def next_network(self) -> Graph:
        if len(self._chosen) >= self._refit_at:
            self._refit_at *= _REFIT_GROWTH
            self._worth = self._weighted_errors()
        for _ in range(_DRAWS_PER_CHOICE if self._worth else 1):
            self._waiting.append(self._described(next(self._draws)))
        best, *others = sorted(self._waiting, key=self._gain, reverse=True)
        self._waiting = others[:_MOST_WAITING]
        self._chosen[best.grouping.graph] = best
        self._counts.update(kernel.type for kernel in best.kernels)
        return best.grouping.graph

    def note(self, graph: Graph, visit: Visit) -> None:
        """Learn from a measurement."""
        if graph in self._chosen:
            self._chosen[graph].visits.append(visit)

    def _described(self, graph: Graph) -> _Candidate:
        grouping = find_kernels(graph, self._rules)
        return _Candidate(grouping, describe_kernels(grouping))

    def _gain(self, network: _Candidate) -> float:
        """An error falls with the root of the number of samples."""
        return float(
            sum(
                self._worth.get(kernel_type, 0)
                * (1 - (1 + added / (self._counts[kernel_type] + 1)) ** -0.5)
                for kernel_type, added in Counter(kernel.type for kernel in network.kernels).items()
            )
        )

    def _weighted_errors(self) -> dict[KernelType, float]:
        samples = defaultdict(list)
        for network in filter(lambda network: network.visits, self._chosen.values()):
            times = kernel_times(network.grouping, network.visits, [1.0] * len(network.visits))
            held_out = crc32(network.grouping.graph.name.encode()) % 2 == 1
            for kernel, described in zip(network.grouping.kernels, network.kernels, strict=True):
                if kernel in times:
                    samples[described.type].append(
                        _TimedKernel(held_out, times[kernel], described.terms)
                    )
        fits = {kernel_type: _fit_and_test(own) for kernel_type, own in samples.items()}
        worth: dict[KernelType, float] = defaultdict(float)
        for network in self._own:
            for kernel_type, value in _shares_times_errors(network.kernels, fits):
                worth[kernel_type] += value
        return worth


def _shares_times_errors(
    kernels: Sequence[Description], fits: Mapping[KernelType, _LinearFit]
) -> Iterator[tuple[KernelType, float]]:
    times_ms = [
        float(fits[k.type].coefficients @ k.terms) if k.type in fits else 0 for k in kernels
    ]
    total_ms = sum(times_ms) or 1
    for kernel, ms in zip(kernels, times_ms, strict=True):
        if kernel.type in fits:
            yield kernel.type, fits[kernel.type].error * ms / total_ms
        else:
            yield kernel.type, _UNKNOWN_ERROR / len(kernels)


def _fit_and_test(samples: Sequence[_TimedKernel]) -> _LinearFit:
    """A type's linear model, and its error on one half of the networks when fitted to the other."""
    held_out, times_ms = np.array([x.held_out for x in samples]), np.array([x.ms for x in samples])
    terms = as_matrix([x.terms for x in samples])
    if min(held_out.sum(), (~held_out).sum()) < _LEAST_SAMPLES:
        return _LinearFit(fit_linear_part(terms, times_ms), _UNKNOWN_ERROR)
    coefficients = fit_linear_part(terms[~held_out], times_ms[~held_out])
    misses_ms = abs(terms[held_out] @ coefficients - times_ms[held_out])
    error = float(misses_ms.sum() / times_ms[held_out].sum())
    return _LinearFit(coefficients, min(error, _UNKNOWN_ERROR))
