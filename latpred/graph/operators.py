"""The table of operators: one row gives an operator's shapes, work, variants and folding."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from latpred.graph import folding, macs, shapes, variants
from latpred.graph.folding import Fold, applying, combining, reducing
from latpred.graph.parameters import UnknownShapeError
from latpred.graph.structure import Layer, Shape


def _first_type(layer: Layer) -> str:
    return layer.input().dtype


def _quantised_type(layer: Layer) -> str:
    """LiteRT's form has no zero point among the inputs, and names the type."""
    if zero_point := layer.optional(2):
        return zero_point.dtype
    if layer.attrs.get("output_dtype"):
        raise UnknownShapeError
    return str(layer.attrs.get("to", "uint8"))


def _scale_type(layer: Layer) -> str:
    return scale.dtype if (scale := layer.optional(1)) else "float32"


@dataclass(frozen=True)
class Operator:
    shapes: Callable[[Layer], list[Shape]]
    macs: Callable[[Layer], int] = macs.per_element
    variant: Callable[[Layer], str] = variants.usual
    fold: Fold | None = None
    dtype: Callable[[Layer], str] = _first_type
    reads_values: bool = True  # False if its input's shape is all that it needs


def _unary(fold: Fold | None = None) -> Operator:
    return Operator(shapes.same, fold=fold)


def _binary(fold: Fold | None = None) -> Operator:
    return Operator(shapes.broadcast, variant=variants.binary, fold=fold)


def _comparison(function: np.ufunc) -> Operator:
    return Operator(shapes.broadcast, fold=applying(function), dtype=lambda _: "bool")


def _reduction(function: Callable[..., object] | None) -> Operator:
    return Operator(shapes.reduce, variant=variants.reduce, fold=function and reducing(function))


def _view(shape: Callable[[Layer], list[Shape]]) -> Operator:
    return Operator(shape, macs.none, fold=folding.unchanged)


def _inspection(shape: Callable[[Layer], list[Shape]], fold: Fold) -> Operator:
    return Operator(shape, macs.none, fold=fold, dtype=lambda _: "int64", reads_values=False)


_ACTIVATIONS = (
    "Relu LeakyRelu PRelu Elu Selu Celu Gelu Mish Sigmoid HardSigmoid HardSwish Tanh Softplus "
    "Softsign Erf Exp Log Sin Cos Softmax LogSoftmax LRN InstanceNormalization GroupNormalization"
)

OPERATORS: dict[str, Operator] = {
    "Conv": Operator(shapes.conv, macs.conv, variants.conv),
    "ConvTranspose": Operator(shapes.conv_transpose, macs.conv_transpose, variants.spatial),
    "Gemm": Operator(shapes.gemm, macs.gemm),
    "MatMul": Operator(shapes.matmul, macs.matmul, variants.matmul),
    "Einsum": Operator(shapes.einsum, macs.einsum),
    **dict.fromkeys(("RNN", "LSTM", "GRU"), Operator(shapes.recurrent, macs.recurrent)),
    "tflite:CONV_3D": Operator(shapes.declared, macs.conv_channels_last),
    "QuantizeLinear": Operator(shapes.same, dtype=_quantised_type),
    "DequantizeLinear": Operator(shapes.same, dtype=_scale_type),
    "ConvInteger": Operator(shapes.conv, macs.conv, dtype=lambda _: "int32"),
    "MatMulInteger": Operator(shapes.matmul, macs.matmul, dtype=lambda _: "int32"),
    "QLinearConv": Operator(
        partial(shapes.conv, weight_index=3), partial(macs.conv, weight_index=3)
    ),
    "QLinearMatMul": Operator(partial(shapes.matmul, right_index=3), macs.matmul),
    # ONNX Runtime's quantiser writes these, and onnx knows nothing of their shapes.
    "com.microsoft:QGemm": Operator(
        partial(shapes.gemm, right_index=3),
        macs.gemm,
        dtype=lambda x: x.input().dtype if x.optional(7) else "float32",
    ),
    "com.microsoft:QLinearAdd": Operator(shapes.quantised_binary),
    "com.microsoft:QLinearMul": Operator(shapes.quantised_binary),
    "com.microsoft:QLinearGlobalAveragePool": Operator(shapes.global_pool),
    "com.microsoft:QLinearAveragePool": Operator(shapes.pool, macs.pool),
    "com.microsoft:QLinearConcat": Operator(
        shapes.quantised_concat, dtype=lambda x: x.input(1).dtype
    ),
    **{f"com.microsoft:QLinear{op}": _unary() for op in ("Sigmoid", "LeakyRelu", "Softmax")},
    "MaxPool": Operator(shapes.pool, macs.pool, variants.spatial),
    "AveragePool": Operator(shapes.pool, macs.pool, variants.spatial),
    "GlobalAveragePool": Operator(shapes.global_pool, variant=variants.spatial),
    "GlobalMaxPool": Operator(shapes.global_pool, variant=variants.spatial),
    "BatchNormalization": Operator(shapes.normalised),
    "LayerNormalization": Operator(shapes.normalised),
    **dict.fromkeys(_ACTIVATIONS.split(), _unary()),
    "Clip": _unary(folding.clip),
    "Abs": _unary(applying(np.abs)),
    "Neg": _unary(applying(np.negative)),
    "Not": _unary(applying(np.logical_not)),
    "Sqrt": _unary(applying(np.sqrt)),
    "Reciprocal": _unary(applying(np.reciprocal)),
    "Floor": _unary(applying(np.floor)),
    "Ceil": _unary(applying(np.ceil)),
    "Round": _unary(applying(np.round)),
    "Add": _binary(applying(np.add)),
    "Sub": _binary(applying(np.subtract)),
    "Mul": _binary(applying(np.multiply)),
    "Div": _binary(folding.divide),
    "Pow": _binary(applying(np.float_power)),
    "Mod": _binary(folding.modulo),
    "Sum": _binary(combining(np.add)),
    "Min": _binary(combining(np.minimum)),
    "Max": _binary(combining(np.maximum)),
    "Equal": _comparison(np.equal),
    "Less": _comparison(np.less),
    "LessOrEqual": _comparison(np.less_equal),
    "Greater": _comparison(np.greater),
    "GreaterOrEqual": _comparison(np.greater_equal),
    "And": _comparison(np.logical_and),
    "Or": _comparison(np.logical_or),
    "IsNaN": Operator(shapes.same, dtype=lambda _: "bool"),
    "Where": Operator(shapes.broadcast, fold=applying(np.where), dtype=lambda x: x.input(1).dtype),
    "ReduceMean": _reduction(None),
    "ReduceSum": _reduction(np.sum),
    "ReduceProd": _reduction(np.prod),
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "ReduceL2": _reduction(None),
    "ArgMax": Operator(shapes.position, variant=variants.position, dtype=lambda _: "int64"),
    "Identity": _view(shapes.same),
    "Dropout": Operator(shapes.same, macs.none),
    "Reshape": _view(shapes.reshape),
    "Flatten": _view(shapes.flatten),
    "Squeeze": _view(shapes.squeeze),
    "Unsqueeze": _view(shapes.unsqueeze),
    "Transpose": Operator(shapes.transpose, variant=variants.transpose, fold=folding.transpose),
    "Concat": Operator(shapes.concat, variant=variants.concat, fold=folding.concat),
    "Split": Operator(shapes.split, fold=folding.split),
    "Slice": Operator(shapes.sliced, macs.per_output, variants.sliced, folding.sliced),
    "Gather": Operator(shapes.gather, macs.per_output, fold=folding.gather),
    "Pad": Operator(shapes.pad, variant=variants.pad),
    "Resize": Operator(shapes.resize, variant=variants.resize),
    "STFT": Operator(shapes.spectrogram),
    "Expand": Operator(shapes.expand, fold=folding.expand),
    "Tile": Operator(shapes.tile, fold=applying(np.tile)),
    "Cast": Operator(
        shapes.same,
        variant=variants.cast,
        fold=folding.unchanged,
        dtype=lambda x: str(x.attrs["to"]),
    ),
    "CastLike": Operator(shapes.same, fold=folding.unchanged, dtype=lambda x: x.input(1).dtype),
    "Shape": _inspection(shapes.dimensions, folding.dimensions),
    "Size": _inspection(shapes.scalar, folding.size),
    "Range": Operator(shapes.counted, fold=applying(np.arange)),
    "ConstantOfShape": Operator(
        shapes.filled,
        fold=folding.filled,
        dtype=lambda x: np.asarray(x.attrs.get("value", np.float32(0))).dtype.name,
    ),
}


def kind_of(layer: Layer) -> str:
    """The operator and its variant, such as `Conv.depthwise`: what rules and predictors know."""
    operator = OPERATORS.get(layer.op)
    variant = operator.variant(layer) if operator else ""
    return f"{layer.op}.{variant}" if variant else layer.op


def macs_of(layer: Layer) -> int:
    operator = OPERATORS.get(layer.op)
    return operator.macs(layer) if operator else macs.unknown(layer)
