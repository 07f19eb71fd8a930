"""Finds denormal weights, from the first values of each kernel and matrix."""

from collections.abc import Iterable

import numpy as np
import onnx

SAMPLE_BYTES = 512
_FLOAT = onnx.TensorProto.FLOAT
_LEAST_SHARE = 0.02


def denormal_cautions(weights: Iterable[onnx.TensorProto]) -> tuple[str, ...]:
    """A caution, if enough of some weight is denormal to slow its layer down."""
    floats = [x for x in weights if x.data_type == _FLOAT]
    samples = [x.raw_data[:SAMPLE_BYTES] for x in floats]
    if not _denormal_share(b"".join(samples)):
        return ()
    names = [
        weight.name
        for weight, sample in zip(floats, samples, strict=True)
        if len(weight.dims) > 1 and _denormal_share(sample) >= _LEAST_SHARE
    ]
    if not names:
        return ()
    more = f" and {len(names) - 1} more" * (len(names) > 1)
    return (
        f"Set the denormal weights (under 1.2e-38) in '{names[0]}'{more} to zero: they can make "
        "ONNX Runtime tens of times slower on an x86 CPU, which no prediction includes.",
    )


def _denormal_share(data: bytes) -> float:
    """Without its sign bit, a denormal lies above zero and below the first exponent."""
    magnitudes = np.frombuffer(data, "<u4", len(data) // 4) << 1
    magnitudes -= 1
    return int(np.count_nonzero(magnitudes < 0xFFFFFF)) / max(len(magnitudes), 1)
