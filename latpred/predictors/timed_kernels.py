"""Kernels of the user's models that were timed one by one, because no predictor knows them well."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from math import log
from typing import Annotated

from pydantic import Field

from latpred.fusion.kernel import Kernel

MOST_TIMED_KERNELS = 20_000
_LONGEST_SETTING = 16  # numbers. A longer attribute is a weight, and shows in the MACs.


@dataclass(frozen=True)
class TimedKernel:
    label: str
    macs: Annotated[int, Field(ge=0)]
    ms: Annotated[float, Field(ge=0, lt=1e9)]  # at the speed that the predictors are for


TimedKernels = Mapping[str, TimedKernel]


def key_of(kernel: Kernel) -> str:
    """The same for kernels that do the same work. Stored profiles depend on it."""
    layers = [
        (
            layer.op,
            sorted((name, x) for name, x in layer.attrs.items() if _is_setting(x)),
            [t and (t.shape, t.dtype, t.constant) for t in (*layer.inputs, *layer.outputs)],
        )
        for layer in kernel.layers
    ]
    read = [(tensor.shape, tensor.dtype) for tensor in kernel.inputs]
    text = json.dumps([kernel.kind, kernel.writes_blocked, int(kernel.macs), read, layers])
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _is_setting(value: object) -> bool:
    if isinstance(value, list | tuple):
        return len(value) <= _LONGEST_SETTING and all(map(_is_setting, value))
    return isinstance(value, int | float | str)


def estimate_from(timed: TimedKernels, label: str, macs: int) -> float | None:
    """The time of the nearest kernel of that type, scaled to this size."""
    alike = [x for x in timed.values() if x.label == label and x.macs]
    if not alike or not macs:
        return None
    nearest = min(alike, key=lambda x: abs(log(x.macs / macs)))
    return nearest.ms * macs / nearest.macs
