"""The peak memory of a process that loads and runs a model.

Loading holds copies of the weights, and running holds activations. Each is linear in a few sizes,
and the peak is the larger of the two.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import accumulate
from operator import mul
from typing import Annotated

import numpy as np
from pydantic import Field

from latpred.fusion.kernel import Kernel
from latpred.graph.structure import Layer
from latpred.predictors.linear import fit_non_negative

_Coefficient = Annotated[float, Field(ge=0, le=1e12)]


@dataclass(frozen=True)
class MemoryUse:
    """The resident memory that was measured: the most while loading, and that while running."""

    loading_bytes: int
    running_bytes: int

    @property
    def peak_bytes(self) -> int:
        return max(self.loading_bytes, self.running_bytes)


@dataclass(frozen=True)
class MemorySplit:
    """What a peak consists of."""

    runtime_bytes: int  # Python, NumPy, the runtime, and its record of each layer
    weight_bytes: int  # with the runtime's copies of them
    activation_bytes: int  # with the inputs

    @property
    def peak_bytes(self) -> int:
        return self.runtime_bytes + self.weight_bytes + self.activation_bytes


@dataclass(frozen=True)
class MemoryTerms:
    """A network's sizes, or the bytes that each unit of them takes. Profiles store these names."""

    process: _Coefficient
    layers: _Coefficient
    filter_bytes: _Coefficient  # of convolutions, which runtimes lay out anew
    other_weight_bytes: _Coefficient
    largest_weight_bytes: _Coefficient
    live_bytes: _Coefficient

    def split(self, sizes: "MemoryTerms") -> MemorySplit:
        return MemorySplit(*self.parts(sizes))

    def parts(self, sizes: "MemoryTerms") -> tuple[int, int, int]:
        """The fields of its `split`."""
        parts = list(map(mul, vars(self).values(), vars(sizes).values()))
        return round(sum(parts[:2])), round(sum(parts[2:5])), round(parts[5])


def live_bytes(kernels: Sequence[Kernel]) -> list[int]:
    """By kernel. A tensor lives until its last reader, and inputs and results to the end."""
    born = {x: index for index, k in enumerate(kernels) if k.layers for x in k.outputs}
    last_read = {x: index for index, k in enumerate(kernels) for x in k.inputs if not x.constant}
    changes = [0] * (len(kernels) + 1)
    for tensor, index in born.items():
        changes[index] += tensor.size_bytes
    for tensor, index in last_read.items():
        if tensor in born:
            changes[index + 1] -= tensor.size_bytes
        else:
            changes[0] += tensor.size_bytes
    return list(accumulate(changes[:-1]))


def weight_sizes(layers: Sequence[Layer]) -> tuple[int, int, int]:
    """The bytes of their filters, of their other weights, and of the largest weight."""
    filter_bytes = other_bytes = largest = 0
    for weight in {x for layer in layers for x in layer.weights}:
        if len(weight.shape) == 4:
            filter_bytes += weight.size_bytes
        else:
            other_bytes += weight.size_bytes
        if weight.size_bytes > largest:
            largest = weight.size_bytes
    return filter_bytes, other_bytes, largest


def memory_terms(kernels: Sequence[Kernel]) -> MemoryTerms:
    """Those of a network's kernels, or of a stage's, in running order."""
    layers = [layer for kernel in kernels for layer in kernel.layers]
    return MemoryTerms(1, len(layers), *weight_sizes(layers), max(live_bytes(kernels), default=0))


@dataclass(frozen=True)
class MemoryModel:
    loading: MemoryTerms
    running: MemoryTerms
    networks: int  # that it learned from

    def predict(self, sizes: MemoryTerms, folded_bytes: int = 0) -> MemorySplit:
        """`folded_bytes` are held once, and only while the model loads."""
        runtime, weights, activations = self.loading.parts(sizes)
        loading = runtime, weights + folded_bytes, activations
        return MemorySplit(*max(self.running.parts(sizes), loading, key=sum))


def fit_memory_model(sizes: Sequence[MemoryTerms], uses: Sequence[MemoryUse]) -> MemoryModel:
    terms = np.array(list(map(astuple, sizes)), float)
    loading, running = (
        MemoryTerms(*fit_non_negative(terms, measured).tolist())
        for measured in np.array(list(map(astuple, uses)), float).T
    )
    return MemoryModel(loading, running, len(uses))
