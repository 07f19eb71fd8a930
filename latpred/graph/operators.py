"""The table of operators: one row holds all that latpred knows about an operator.

`traits.Operator` describes the columns. No other file keeps a list of operator names, except
for the table in which a format reads or writes them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from latpred.graph import folding, macs, shapes, variants
from latpred.graph.folding import applying, combining, reducing
from latpred.graph.parameters import UnknownShapeError
from latpred.graph.structure import Layer
from latpred.graph.traits import (
    ActivationCost,
    Category,
    FloatForm,
    LayoutUse,
    MemoryFormat,
    Operator,
    OutputType,
    Quantised,
    Saved,
    first_input_type,
)


def _always(dtype: str) -> OutputType:
    return lambda _: dtype


def _second_input_type(layer: Layer) -> str:
    return layer.input(1).dtype


def _quantised_type(layer: Layer) -> str:
    """LiteRT's form has no zero point among the inputs, and names the type."""
    if zero_point := layer.optional(2):
        return zero_point.dtype
    if layer.attrs.get("output_dtype"):
        raise UnknownShapeError
    return str(layer.attrs.get("to", "uint8"))


def _scale_type(layer: Layer) -> str:
    return scale.dtype if (scale := layer.optional(1)) else "float32"


def _reduction(function: Callable[..., object] | None) -> Operator:
    fold = function and reducing(function)
    return Operator(Category.REDUCTION, shapes.reduce, variant=variants.reduce, fold=fold)


def _opaque(category: Category) -> Operator:
    """Only its file gives its shapes, and its MACs are a guess."""
    return Operator(category, shapes.declared, macs.unknown)


_BOOL, _INT32, _INT64 = ((_always(dtype),) for dtype in ("bool", "int32", "int64"))
_EITHER, _NEEDS_NEW, _ALONG_AXIS = LayoutUse.EITHER, LayoutUse.NEEDS_NEW, LayoutUse.ALONG_AXIS
_ALWAYS, _FOLLOWS = Quantised.ALWAYS, Quantised.AFTER_INTEGERS
_FOLLOWS_IN_LITERT = Quantised.AFTER_INTEGERS_IN_LITERT
_OWN_KERNEL, _CONTIGUOUS = MemoryFormat.OWN_KERNEL, MemoryFormat.CONTIGUOUS

# What the operators of one family have in common.
_affine = partial(Operator, affine=True, weight_inputs=(0, 1, 2), quantised=_ALWAYS)
_convolution = partial(_affine, Category.CONVOLUTION, windowed=True, layout=_NEEDS_NEW)
_matrix_product = partial(_affine, Category.MATRIX_PRODUCT, takes_activation=True)
_pool = partial(
    Operator,
    *(Category.POOLING, shapes.pool, macs.pool, variants.spatial),
    windowed=True,
    layout=_NEEDS_NEW,
    memory_format=_OWN_KERNEL,
)
_global_pool = partial(Operator, Category.POOLING, shapes.global_pool, variant=variants.spatial)
_normalisation = partial(Operator, Category.NORMALISATION, weight_inputs=(1, 2))
_softmax = partial(
    Operator,
    *(Category.SOFTMAX, shapes.same),
    saved=Saved.OUTPUTS,
    layout=_ALONG_AXIS,
    default_axis=-1,
)
_activation = partial(Operator, Category.ACTIVATION, shapes.same)
_exponential = partial(_activation, activation_cost=ActivationCost.EXPONENTIAL, layout=_EITHER)
_clamp = partial(_activation, clamps=True, layout=_EITHER, quantised=_FOLLOWS_IN_LITERT)
_unary = partial(Operator, Category.ELEMENTWISE, shapes.same)
_binary = partial(Operator, Category.ELEMENTWISE, shapes.broadcast, variant=variants.binary())
_comparison = partial(Operator, Category.ELEMENTWISE, shapes.broadcast, dtypes=_BOOL)
_arithmetic = partial(
    Operator,
    *(Category.ARITHMETIC, shapes.broadcast),
    any_input_is_weight=True,
    takes_activation=True,
    layout=_EITHER,
)
_view = partial(
    Operator,
    Category.VIEW,
    macs=macs.none,
    fold=folding.unchanged,
    saved=Saved.NOTHING,
    quantised=_FOLLOWS,
)
_movement = partial(Operator, Category.MOVEMENT, saved=Saved.NOTHING)
_conversion = partial(Operator, Category.CONVERSION, shapes.same)
_inspection = partial(Operator, Category.OTHER, macs=macs.none, dtypes=_INT64, reads_values=False)

OPERATORS: dict[str, Operator] = {
    "Conv": _convolution(
        shapes.conv, macs.conv, variants.conv, takes_activation=True, memory_format=_OWN_KERNEL
    ),
    "ConvTranspose": _convolution(shapes.conv_transpose, macs.conv_transpose, variants.spatial),
    "Gemm": _matrix_product(shapes.gemm, macs.gemm),
    "MatMul": _matrix_product(
        shapes.matmul, macs.matmul, variants.matmul, memory_format=_CONTIGUOUS
    ),
    "Einsum": Operator(Category.MATRIX_PRODUCT, shapes.einsum, macs.einsum),
    **dict.fromkeys(
        ("RNN", "LSTM", "GRU"),
        Operator(Category.RECURRENT, shapes.recurrent, macs.recurrent, weight_inputs=(1, 2, 3)),
    ),
    "MaxPool": _pool(
        dtypes=(first_input_type, *_INT64), saved_bytes_per_element=8, quantised=_FOLLOWS
    ),
    "AveragePool": _pool(quantised=_ALWAYS),
    "GlobalAveragePool": _global_pool(saved=Saved.NOTHING, quantised=_ALWAYS),
    "GlobalMaxPool": _global_pool(),
    "BatchNormalization": _normalisation(
        shapes.normalised, statistics_inputs=(3, 4), memory_format=_OWN_KERNEL
    ),
    "LayerNormalization": _normalisation(
        shapes.normalised, dtypes=(first_input_type, _always("float32")), memory_format=_CONTIGUOUS
    ),
    "InstanceNormalization": _normalisation(shapes.same, memory_format=_CONTIGUOUS),
    "GroupNormalization": _normalisation(shapes.same),
    "LRN": _normalisation(shapes.same, weight_inputs=(), layout=_NEEDS_NEW),
    "Softmax": _softmax(quantised=_ALWAYS, memory_format=_CONTIGUOUS),
    "LogSoftmax": _softmax(),
    "Relu": _clamp(activation_cost=ActivationCost.RELU, saved=Saved.OUTPUTS),
    "Clip": _clamp(activation_cost=ActivationCost.CLIP, fold=folding.clip),
    "LeakyRelu": _activation(
        activation_cost=ActivationCost.LEAKY, layout=_EITHER, quantised=_FOLLOWS
    ),
    "PRelu": _activation(
        weight_inputs=(0, 1), layout=_EITHER, quantised=_FOLLOWS_IN_LITERT, quantises_constants=True
    ),
    "HardSigmoid": _activation(activation_cost=ActivationCost.PIECEWISE),
    "HardSwish": _activation(
        activation_cost=ActivationCost.PIECEWISE, layout=_EITHER, quantised=_FOLLOWS_IN_LITERT
    ),
    "Sigmoid": _exponential(saved=Saved.OUTPUTS, quantised=_FOLLOWS),
    "Tanh": _exponential(saved=Saved.OUTPUTS),
    "Elu": _exponential(),
    "Gelu": _exponential(),
    **dict.fromkeys(("Selu", "Celu", "Mish", "Softplus", "Softsign"), _activation()),
    "Erf": _unary(layout=_EITHER),
    "Exp": _unary(layout=_EITHER, saved=Saved.OUTPUTS),
    "Log": _unary(layout=_EITHER),
    "Sin": _unary(),
    "Cos": _unary(),
    "Abs": _unary(fold=applying(np.abs), layout=_EITHER),
    "Neg": _unary(fold=applying(np.negative), layout=_EITHER, saved=Saved.NOTHING),
    "Not": _unary(fold=applying(np.logical_not)),
    "Sqrt": _unary(fold=applying(np.sqrt), layout=_EITHER, saved=Saved.OUTPUTS),
    "Reciprocal": _unary(fold=applying(np.reciprocal)),
    "Floor": _unary(fold=applying(np.floor), layout=_EITHER),
    "Ceil": _unary(fold=applying(np.ceil)),
    "Round": _unary(fold=applying(np.round)),
    "IsNaN": _unary(dtypes=_BOOL),
    "Add": _arithmetic(
        variant=variants.binary(neutral=0),
        fold=applying(np.add),
        commutative=True,
        saved=Saved.NOTHING,
        quantised=_ALWAYS,
        quantises_constants=True,
    ),
    "Sub": _arithmetic(
        variant=variants.binary(),
        fold=applying(np.subtract),
        saved=Saved.NOTHING,
        quantised=_FOLLOWS_IN_LITERT,
        quantises_constants=True,
    ),
    "Mul": _arithmetic(
        variant=variants.binary(neutral=1),
        fold=applying(np.multiply),
        commutative=True,
        saved=Saved.INPUTS_UNLESS_SCALING,
        quantised=_ALWAYS,
        quantises_constants=True,
    ),
    "Div": _arithmetic(
        variant=variants.binary(neutral=1), fold=folding.divide, saved=Saved.INPUTS_UNLESS_SCALING
    ),
    "Pow": _binary(fold=applying(np.float_power), layout=_EITHER),
    "Mod": _binary(fold=folding.modulo),
    "Sum": _binary(fold=combining(np.add)),
    "Min": _binary(fold=combining(np.minimum), layout=_EITHER),
    "Max": _binary(fold=combining(np.maximum), layout=_EITHER),
    "Equal": _comparison(fold=applying(np.equal)),
    "Less": _comparison(fold=applying(np.less)),
    "LessOrEqual": _comparison(fold=applying(np.less_equal)),
    "Greater": _comparison(fold=applying(np.greater)),
    "GreaterOrEqual": _comparison(fold=applying(np.greater_equal)),
    "And": _comparison(fold=applying(np.logical_and)),
    "Or": _comparison(fold=applying(np.logical_or)),
    "Where": _comparison(fold=applying(np.where), dtypes=(_second_input_type,)),
    "ReduceMean": replace(_reduction(None), saved=Saved.NOTHING, quantised=_FOLLOWS_IN_LITERT),
    "ReduceSum": replace(_reduction(np.sum), saved=Saved.NOTHING),
    "ReduceProd": _reduction(np.prod),
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "ReduceL2": _reduction(None),
    "ArgMax": Operator(
        Category.OTHER,
        shapes.position,
        variant=variants.position,
        dtypes=_INT64,
        quantised=_FOLLOWS_IN_LITERT,
    ),
    "Reshape": _view(shapes.reshape, memory_format=_CONTIGUOUS),
    "Flatten": _view(shapes.flatten),
    "Squeeze": _view(shapes.squeeze),
    "Unsqueeze": _view(shapes.unsqueeze, memory_format=_CONTIGUOUS),
    "Identity": _movement(shapes.same, macs.none, fold=folding.unchanged, layout=_EITHER),
    "Dropout": _movement(
        shapes.same, macs.none, dtypes=(first_input_type, *_BOOL), saved_bytes_per_element=4
    ),
    "Transpose": _movement(
        shapes.transpose, variant=variants.transpose, fold=folding.transpose, quantised=_FOLLOWS
    ),
    "Concat": _movement(
        shapes.concat,
        variant=variants.concat,
        fold=folding.concat,
        any_input_is_weight=True,
        layout=_ALONG_AXIS,
        default_axis=1,
        quantised=_FOLLOWS,
        quantises_constants=True,
    ),
    "Split": _movement(shapes.split, fold=folding.split, layout=_ALONG_AXIS, quantised=_FOLLOWS),
    "Slice": _movement(
        shapes.sliced,
        macs.per_output,
        variants.sliced,
        folding.sliced,
        layout=LayoutUse.BY_AXIS,
        quantised=_FOLLOWS,
    ),
    "Gather": _movement(
        shapes.gather, macs.per_output, fold=folding.gather, weight_inputs=(0,), saved=Saved.INPUTS
    ),
    "Pad": _movement(
        shapes.pad, variant=variants.pad, layout=LayoutUse.BY_AXIS, quantised=_FOLLOWS_IN_LITERT
    ),
    "Resize": _movement(
        shapes.resize, variant=variants.resize, layout=_NEEDS_NEW, quantised=_FOLLOWS
    ),
    "Expand": _movement(shapes.expand, fold=folding.expand),
    "Tile": _movement(shapes.tile, fold=applying(np.tile), saved=Saved.INPUTS),
    "STFT": Operator(Category.OTHER, shapes.spectrogram),
    "Shape": _inspection(shapes.dimensions, fold=folding.dimensions),
    "Size": _inspection(shapes.scalar, fold=folding.size),
    "Range": Operator(Category.OTHER, shapes.counted, fold=applying(np.arange)),
    "ConstantOfShape": Operator(
        Category.OTHER,
        shapes.filled,
        fold=folding.filled,
        dtypes=(lambda x: np.asarray(x.attrs.get("value", np.float32(0))).dtype.name,),
    ),
    "Cast": _conversion(
        variant=variants.cast,
        fold=folding.unchanged,
        dtypes=(lambda x: str(x.attrs["to"]),),
        layout=_EITHER,
        reads_integers=True,
    ),
    "CastLike": _conversion(fold=folding.unchanged, dtypes=(_second_input_type,)),
    "QuantizeLinear": _conversion(dtypes=(_quantised_type,), layout=_EITHER),
    "DequantizeLinear": _conversion(dtypes=(_scale_type,), layout=_EITHER, reads_integers=True),
    "ConvInteger": Operator(
        Category.CONVOLUTION,
        shapes.conv,
        macs.conv,
        dtypes=_INT32,
        windowed=True,
        weight_inputs=(0, 1),
        reads_integers=True,
        dynamic_form_of="Conv",
    ),
    "MatMulInteger": Operator(
        Category.MATRIX_PRODUCT,
        shapes.matmul,
        macs.matmul,
        dtypes=_INT32,
        weight_inputs=(0, 1),
        reads_integers=True,
        dynamic_form_of="MatMul",
    ),
    "QLinearConv": Operator(
        Category.CONVOLUTION,
        partial(shapes.conv, weight_index=3),
        partial(macs.conv, weight_index=3),
        weight_inputs=(0, 3, 8),
        float_form=FloatForm("Conv", (0, 3, 8)),
    ),
    "QLinearMatMul": Operator(
        Category.MATRIX_PRODUCT,
        partial(shapes.matmul, right_index=3),
        macs.matmul,
        weight_inputs=(0, 3),
        float_form=FloatForm("MatMul", (0, 3)),
    ),
    # ONNX Runtime's quantiser writes these, and onnx knows nothing of their shapes.
    "com.microsoft:QGemm": Operator(
        Category.MATRIX_PRODUCT,
        partial(shapes.gemm, right_index=3),
        macs.gemm,
        dtypes=(lambda x: x.input().dtype if x.optional(7) else "float32",),
        weight_inputs=(0, 3, 6),
        float_form=FloatForm("Gemm", (0, 3, 6)),
    ),
    "com.microsoft:QLinearAdd": Operator(
        Category.ARITHMETIC, shapes.quantised_binary, float_form=FloatForm("Add", (0, 3))
    ),
    "com.microsoft:QLinearMul": Operator(
        Category.ARITHMETIC, shapes.quantised_binary, float_form=FloatForm("Mul", (0, 3))
    ),
    "com.microsoft:QLinearGlobalAveragePool": Operator(
        Category.POOLING, shapes.global_pool, float_form=FloatForm("GlobalAveragePool", (0,))
    ),
    "com.microsoft:QLinearAveragePool": Operator(
        Category.POOLING, shapes.pool, macs.pool, float_form=FloatForm("AveragePool", (0,))
    ),
    "com.microsoft:QLinearConcat": Operator(
        Category.MOVEMENT,
        shapes.quantised_concat,
        dtypes=(_second_input_type,),
        float_form=FloatForm("Concat", slice(2, None, 3)),
    ),
    "com.microsoft:QLinearSigmoid": _activation(float_form=FloatForm("Sigmoid", (0,))),
    "com.microsoft:QLinearLeakyRelu": _activation(float_form=FloatForm("LeakyRelu", (0,))),
    "com.microsoft:QLinearSoftmax": Operator(
        Category.SOFTMAX, shapes.same, float_form=FloatForm("Softmax", (0,))
    ),
    "tflite:CONV_3D": Operator(
        Category.CONVOLUTION, shapes.declared, macs.conv_features_last, weight_inputs=(1, 2)
    ),
}

# Of these, latpred knows only the category. A TFLite operator keeps its own name where it has a
# form that ONNX lacks.
_OPAQUE_NAMES = {
    Category.CONVOLUTION: (
        "DeformConv com.microsoft:FusedConv com.microsoft:NhwcConv com.microsoft:NhwcFusedConv "
        "com.microsoft:QLinearConv com.microsoft.nchwc:Conv tflite:CONV_2D "
        "tflite:DEPTHWISE_CONV_2D tflite:TRANSPOSE_CONV tflite:CONV_3D_TRANSPOSE"
    ),
    Category.MATRIX_PRODUCT: (
        "com.microsoft:FusedGemm com.microsoft:FusedMatMul com.microsoft:MatMulNBits "
        "com.microsoft:DynamicQuantizeMatMul com.microsoft:MatMulIntegerToFloat "
        "tflite:FULLY_CONNECTED tflite:BATCH_MATMUL"
    ),
    Category.RECURRENT: (
        "com.microsoft:DynamicQuantizeLSTM tflite:LSTM tflite:RNN "
        "tflite:UNIDIRECTIONAL_SEQUENCE_LSTM tflite:BIDIRECTIONAL_SEQUENCE_LSTM "
        "tflite:UNIDIRECTIONAL_SEQUENCE_RNN tflite:BIDIRECTIONAL_SEQUENCE_RNN"
    ),
    Category.REDUCTION: "ReduceL1 ReduceLogSum ReduceLogSumExp ReduceSumSquare",
    Category.NORMALISATION: (
        "RMSNormalization LpNormalization MeanVarianceNormalization SimplifiedLayerNormalization "
        "com.microsoft:SkipLayerNormalization com.microsoft:GroupNorm"
    ),
    Category.RANDOM: (
        "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial"
    ),
}
_OPAQUE = {op: _opaque(kind) for kind, ops in _OPAQUE_NAMES.items() for op in ops.split()}

UNKNOWN = _opaque(Category.OTHER)


def operator_of(op: str) -> Operator:
    """An operator's row, or `UNKNOWN` if the table has none."""
    return OPERATORS.get(op) or _OPAQUE.get(op, UNKNOWN)


def kind_of(layer: Layer) -> str:
    """The operator and its variant, such as `Conv.depthwise`: what rules and predictors know."""
    variant = OPERATORS.get(layer.op, UNKNOWN).variant(layer)
    return f"{layer.op}.{variant}" if variant else layer.op


def macs_of(layer: Layer) -> int:
    """The layer's multiply-adds, or operations of that size. An unknown operator's are a guess."""
    return OPERATORS.get(layer.op, UNKNOWN).macs(layer)
