"""A model file without its weights, and how a device makes random ones.

That is far quicker than making and sending every weight.
"""

from dataclasses import dataclass, field
from math import log2, prod
from typing import TypedDict

from latpred.errors import ModelError
from latpred.graph.operators import operator_of
from latpred.graph.precision import EIGHT_BIT
from latpred.graph.structure import Layer, Tensor
from latpred.graph.traits import Category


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
    """Values that keep activations clear of denormals. The deviation is a power of 1/2."""
    row = operator_of(layer.op)
    is_bias = weight.dtype == "int32" and (row.affine or layer.op == "DequantizeLinear")
    if weight.dtype in EIGHT_BIT or is_bias:
        # The bytes of any floats serve: integer arithmetic takes the same time for all values.
        return Noise(mean=0, deviation=1, size_bytes=weight.size_bytes)
    if weight.dtype != "float32":
        raise ModelError(f"layer '{layer.name}' has {weight.dtype} weights, which are not made up")
    if row.affine and len(weight.shape) > 1:
        fan_in = weight.shape[-2] if layer.op == "MatMul" else prod(weight.shape[1:])
        mean, exponent = 0, round(log2(fan_in) / 2)
    elif layer.op == "tflite:CONV_3D" and len(weight.shape) > 1:
        mean, exponent = 0, round(log2(prod(weight.shape[:-1])) / 2)
    else:
        scale_or_variance = row.category is Category.NORMALISATION and weight in layer.inputs[1::3]
        mean, exponent = int(scale_or_variance or layer.op in ("Mul", "Div")), 3
    return Noise(mean=mean, deviation=0.5**exponent, size_bytes=weight.size_bytes)
