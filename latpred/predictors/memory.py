"""The peak memory of a process that loads and runs a model.

Loading holds copies of the weights, and running holds activations. Each is linear in a few sizes,
and the peak is the larger of the two.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from itertools import accumulate
from typing import Annotated

import numpy as np
from pydantic import Field

from latpred.fusion.kernel import Kernel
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
        parts = [a * b for a, b in zip(vars(self).values(), vars(sizes).values(), strict=True)]
        return MemorySplit(*(round(sum(x)) for x in (parts[:2], parts[2:5], parts[5:])))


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


def memory_terms(kernels: Sequence[Kernel]) -> MemoryTerms:
    """Those of a network's kernels, or of a stage's, in running order."""
    layers = [layer for kernel in kernels for layer in kernel.layers]
    weights = {tensor for layer in layers for tensor in layer.weights}
    filter_bytes = sum(x.size_bytes for x in weights if len(x.shape) == 4)
    return MemoryTerms(
        process=1,
        layers=len(layers),
        filter_bytes=filter_bytes,
        other_weight_bytes=sum(x.size_bytes for x in weights) - filter_bytes,
        largest_weight_bytes=max((x.size_bytes for x in weights), default=0),
        live_bytes=max(live_bytes(kernels), default=0),
    )


@dataclass(frozen=True)
class MemoryModel:
    loading: MemoryTerms
    running: MemoryTerms
    networks: int  # that it learned from

    def predict(self, sizes: MemoryTerms, folded_bytes: int = 0) -> MemorySplit:
        """`folded_bytes` are held once, and only while the model loads."""
        loading = self.loading.split(sizes)
        loading = replace(loading, weight_bytes=loading.weight_bytes + folded_bytes)
        return max(self.running.split(sizes), loading, key=lambda x: x.peak_bytes)


def fit_memory_model(sizes: Sequence[MemoryTerms], uses: Sequence[MemoryUse]) -> MemoryModel:
    terms = np.array(list(map(astuple, sizes)), float)
    loading, running = (
        MemoryTerms(*fit_non_negative(terms, measured).tolist())
        for measured in np.array(list(map(astuple, uses)), float).T
    )
    return MemoryModel(loading, running, len(uses))
