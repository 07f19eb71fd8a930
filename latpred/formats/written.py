"""A model file without its weights, and how a device makes random ones.

That is far quicker than making and sending every weight.
"""

import struct
from dataclasses import dataclass, field
from math import log2, prod
from typing import TypedDict

from latpred.errors import ModelError
from latpred.graph.operators import operator_of
from latpred.graph.precision import EIGHT_BIT
from latpred.graph.structure import Layer, Tensor
from latpred.graph.traits import Category

_FOUR_BIT = ("int4", "uint4")
_LEAST_HALF = 2**-14  # the smallest float16 that is not denormal


class Noise(TypedDict):
    """Normally distributed float32 values."""

    mean: float
    deviation: float
    size_bytes: int


@dataclass(frozen=True)
class WrittenModel:
    data: bytes
    pools: dict[str, Noise] = field(default_factory=dict)  # files that belong beside the model
    appended: list[Noise] = field(default_factory=list)  # vectors that belong behind `data`


def noise_for(weight: Tensor, layer: Layer) -> Noise:
    """Values that keep activations clear of denormals, and indices inside their tensors."""
    row = operator_of(layer.op)
    is_bias = weight.dtype == "int32" and (row.affine or layer.op == "DequantizeLinear")
    if weight.dtype in (*EIGHT_BIT, *_FOUR_BIT) or is_bias:
        # The bytes of any floats serve: integer arithmetic takes the same time for all values.
        return Noise(mean=0, deviation=1, size_bytes=weight.size_bytes)
    if weight.dtype.startswith(("int", "uint", "bool")):
        return Noise(mean=0, deviation=0, size_bytes=weight.size_bytes)
    mean, deviation = _distribution(weight, layer)
    if weight.dtype == "float32":
        return Noise(mean=mean, deviation=deviation, size_bytes=weight.size_bytes)
    word = _repeating_word(weight.dtype, mean or max(deviation**2, _LEAST_HALF))
    if word is None:
        raise ModelError(f"layer '{layer.name}' has {weight.dtype} weights, which are not made up")
    return Noise(mean=word, deviation=0, size_bytes=weight.size_bytes)


def _distribution(weight: Tensor, layer: Layer) -> tuple[int, float]:
    """The mean, and a deviation that is a power of 1/2, so that many weights share a file."""
    row = operator_of(layer.op)
    if row.affine and len(weight.shape) > 1:
        fan_in = weight.shape[-2] if layer.op == "MatMul" else prod(weight.shape[1:])
    elif row.category is Category.MATRIX_PRODUCT and "bits" in layer.attrs:  # scales of integers
        fan_in = layer.input().shape[-1] * 4 ** layer.attrs["bits"]
    elif row.category is Category.MATRIX_PRODUCT and len(weight.shape) == 2:
        fan_in = weight.shape[0]
    elif layer.op == "tflite:CONV_3D" and len(weight.shape) > 1:
        fan_in = prod(weight.shape[:-1])
    else:
        scale_or_variance = row.category is Category.NORMALISATION and weight in layer.inputs[1::3]
        return int(scale_or_variance or layer.op in ("Mul", "Div")), 0.5**3
    return 0, 0.5 ** round(log2(max(fan_in, 1)) / 2)


def _repeating_word(dtype: str, value: float) -> float | None:
    """The float32 whose bytes, when repeated, read as about `value` in this type.

    Random float32 values would hold infinities and denormals of any other width.
    """
    if dtype == "float64":
        word = struct.pack("<d", value)[4:]
    elif dtype == "bfloat16":
        word = struct.pack("<f", value)[2:] * 2
    elif dtype == "float16":
        word = struct.pack("<e", value) * 2
    else:
        return None
    return float(struct.unpack("<f", word)[0])
