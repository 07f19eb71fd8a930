"""ONNX's standard operators, but for the families that have files of their own."""

from dataclasses import replace
from functools import partial

import numpy as np

from latpred.graph import folding, macs, shapes, variants
from latpred.graph.folding import applying, combining
from latpred.graph.operators.families import (
    ALONG_AXIS,
    ALWAYS,
    BOOL,
    CONTIGUOUS,
    EITHER,
    FOLLOWS,
    FOLLOWS_IN_LITERT,
    INT32,
    INT64,
    NEEDS_NEW,
    OWN_KERNEL,
    activation,
    always,
    arithmetic,
    binary,
    clamp,
    comparison,
    conversion,
    convolution,
    exponential,
    global_pool,
    inferred,
    inspection,
    matrix_product,
    movement,
    normalisation,
    opaque,
    pool,
    quantised_type,
    reduction,
    scale_type,
    second_input_type,
    softmax,
    unary,
    view,
)
from latpred.graph.parameters import ANY_RANK, UnknownShapeError, dims, required
from latpred.graph.structure import Layer
from latpred.graph.traits import (
    ActivationCost,
    Category,
    FloatForm,
    LayoutUse,
    Operator,
    Saved,
    first_input_type,
)

_recurrent = partial(
    Operator, Category.RECURRENT, shapes.recurrent, macs.recurrent, weight_inputs=(1, 2, 3)
)
_position = partial(
    Operator, Category.OTHER, shapes.position, variant=variants.position, dtypes=INT64
)


def _result_type(layer: Layer) -> str:
    """That of the result's zero point."""
    return layer.input(7).dtype


def _statistics_type(layer: Layer) -> str:
    return layer.input(3).dtype


def _stash_type(layer: Layer) -> str:
    if layer.attrs.get("stash_type", 1) != 1:
        raise UnknownShapeError
    return "float32"


def _update_macs(layer: Layer) -> int:
    """An optimiser takes a few operations for each weight and each average."""
    return 3 * macs.per_output(layer)


def _determinants(layer: Layer) -> int:
    """The LU decomposition of each matrix."""
    return layer.input().elements * max(dims(layer, 0, 2, ANY_RANK)[-1] // 3, 1)


ROWS: dict[str, Operator] = {
    "Conv": convolution(
        shapes.conv, macs.conv, variants.conv, takes_activation=True, memory_format=OWN_KERNEL
    ),
    "ConvTranspose": convolution(
        shapes.conv_transpose, macs.conv_transpose, variants.conv_transpose
    ),
    "Gemm": matrix_product(shapes.gemm, macs.gemm),
    "MatMul": matrix_product(shapes.matmul, macs.matmul, variants.matmul, memory_format=CONTIGUOUS),
    "Einsum": Operator(Category.MATRIX_PRODUCT, shapes.einsum, macs.einsum, variants.einsum),
    "GroupedMatMul": inferred(
        Category.MATRIX_PRODUCT, lambda x: x.output.elements * dims(x, 0, 2)[1]
    ),
    "RNN": _recurrent(variants.recurrent("tanh")),
    "GRU": _recurrent(variants.recurrent("sigmoid", "tanh")),
    "LSTM": _recurrent(variants.recurrent("sigmoid", "tanh", "tanh")),
    "MaxPool": pool(
        dtypes=(first_input_type, *INT64), saved_bytes_per_element=8, quantised=FOLLOWS
    ),
    "AveragePool": pool(quantised=ALWAYS),
    "GlobalAveragePool": global_pool(saved=Saved.NOTHING, quantised=ALWAYS),
    "GlobalMaxPool": global_pool(),
    "LpPool": pool(),
    "GlobalLpPool": global_pool(),
    "BatchNormalization": normalisation(
        shapes.normalised,
        statistics_inputs=(3, 4),
        memory_format=OWN_KERNEL,
        dtypes=(first_input_type, _statistics_type),
    ),
    "LayerNormalization": normalisation(
        shapes.normalised, dtypes=(first_input_type, _stash_type), memory_format=CONTIGUOUS
    ),
    "InstanceNormalization": normalisation(shapes.same, memory_format=CONTIGUOUS),
    "GroupNormalization": normalisation(shapes.same),
    "LRN": normalisation(shapes.same, weight_inputs=(), layout=NEEDS_NEW),
    "Softmax": softmax(quantised=ALWAYS, memory_format=CONTIGUOUS),
    "RMSNormalization": normalisation(shapes.same, dtypes=(second_input_type,)),
    "LpNormalization": normalisation(
        shapes.same, variant=lambda x: variants.along(x, x.attrs.get("axis", -1)), weight_inputs=()
    ),
    "MeanVarianceNormalization": normalisation(shapes.same, macs.each_element(4), weight_inputs=()),
    "LogSoftmax": softmax(),
    "Hardmax": softmax(),
    "Relu": clamp(fold=folding.relu, activation_cost=ActivationCost.RELU, saved=Saved.OUTPUTS),
    "Clip": clamp(activation_cost=ActivationCost.CLIP, fold=folding.clip),
    "LeakyRelu": activation(activation_cost=ActivationCost.LEAKY, layout=EITHER, quantised=FOLLOWS),
    "PRelu": activation(
        weight_inputs=(0, 1), layout=EITHER, quantised=FOLLOWS_IN_LITERT, quantises_constants=True
    ),
    "HardSigmoid": activation(activation_cost=ActivationCost.PIECEWISE),
    "HardSwish": activation(
        activation_cost=ActivationCost.PIECEWISE, layout=EITHER, quantised=FOLLOWS_IN_LITERT
    ),
    "Sigmoid": exponential(saved=Saved.OUTPUTS, quantised=FOLLOWS),
    "Tanh": exponential(saved=Saved.OUTPUTS),
    "Elu": exponential(),
    "Gelu": exponential(),
    **dict.fromkeys(("Selu", "Celu", "Mish", "Softplus", "Softsign"), activation()),
    **dict.fromkeys(("Swish", "Shrink", "ThresholdedRelu"), activation()),
    **dict.fromkeys(("GeGLU", "SwiGLU"), inferred(Category.ACTIVATION, macs.each_element(2))),
    **dict.fromkeys(("Tan", "Asin", "Acos", "Atan", "Expm1", "Log1p"), unary()),
    **dict.fromkeys(("Sinh", "Cosh", "Asinh", "Acosh", "Atanh"), unary()),
    "Sign": unary(fold=applying(np.sign)),
    "IsInf": unary(fold=folding.infinite, dtypes=BOOL),
    "BitwiseNot": unary(fold=applying(np.invert)),
    "BitwiseAnd": binary(fold=applying(np.bitwise_and)),
    "BitwiseOr": binary(fold=applying(np.bitwise_or)),
    "BitwiseXor": binary(fold=applying(np.bitwise_xor)),
    "BitShift": binary(),
    "Xor": comparison(fold=applying(np.logical_xor)),
    "Mean": binary(),
    "Erf": unary(layout=EITHER),
    "Exp": unary(fold=applying(np.exp), layout=EITHER, saved=Saved.OUTPUTS),
    "Log": unary(fold=applying(np.log), layout=EITHER),
    "Sin": unary(),
    "Cos": unary(),
    "Abs": unary(fold=applying(np.abs), layout=EITHER),
    "Neg": unary(fold=applying(np.negative), layout=EITHER, saved=Saved.NOTHING),
    "Not": unary(fold=applying(np.logical_not)),
    "Sqrt": unary(fold=applying(np.sqrt), layout=EITHER, saved=Saved.OUTPUTS),
    "Reciprocal": unary(fold=applying(np.reciprocal)),
    "Floor": unary(fold=applying(np.floor), layout=EITHER),
    "Ceil": unary(fold=applying(np.ceil)),
    "Round": unary(fold=applying(np.round)),
    "IsNaN": unary(fold=lambda _, values: values[0] != values[0], dtypes=BOOL),
    "Add": arithmetic(
        variant=variants.binary(neutral=0),
        fold=applying(np.add),
        commutative=True,
        saved=Saved.NOTHING,
        quantised=ALWAYS,
        quantises_constants=True,
    ),
    "Sub": arithmetic(
        variant=variants.binary(),
        fold=applying(np.subtract),
        saved=Saved.NOTHING,
        quantised=FOLLOWS_IN_LITERT,
        quantises_constants=True,
    ),
    "Mul": arithmetic(
        variant=variants.binary(neutral=1),
        fold=applying(np.multiply),
        commutative=True,
        saved=Saved.INPUTS_UNLESS_SCALING,
        quantised=ALWAYS,
        quantises_constants=True,
    ),
    "Div": arithmetic(
        variant=variants.binary(neutral=1), fold=folding.divide, saved=Saved.INPUTS_UNLESS_SCALING
    ),
    "Pow": binary(variant=variants.power, fold=applying(np.float_power), layout=EITHER),
    "Mod": binary(fold=folding.modulo),
    "Sum": binary(fold=combining(np.add)),
    "Min": binary(fold=combining(np.minimum), layout=EITHER),
    "Max": binary(fold=combining(np.maximum), layout=EITHER),
    "Equal": comparison(fold=applying(np.equal)),
    "Less": comparison(fold=applying(np.less)),
    "LessOrEqual": comparison(fold=applying(np.less_equal)),
    "Greater": comparison(fold=applying(np.greater)),
    "GreaterOrEqual": comparison(fold=applying(np.greater_equal)),
    "And": comparison(fold=applying(np.logical_and)),
    "Or": comparison(fold=applying(np.logical_or)),
    "Where": comparison(fold=applying(np.where), dtypes=(second_input_type,)),
    "ReduceMean": replace(reduction(np.mean), saved=Saved.NOTHING, quantised=FOLLOWS_IN_LITERT),
    "ReduceSum": replace(reduction(np.sum), saved=Saved.NOTHING),
    "ReduceProd": reduction(np.prod),
    "ReduceMax": reduction(np.max),
    "ReduceMin": reduction(np.min),
    "ReduceL2": reduction(None),
    **dict.fromkeys(
        ("ReduceL1", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"), reduction(None)
    ),
    "ArgMax": _position(quantised=FOLLOWS_IN_LITERT),
    "ArgMin": _position(),
    "Reshape": view(shapes.reshape, memory_format=CONTIGUOUS),
    "Flatten": view(shapes.flatten),
    "Squeeze": view(shapes.squeeze),
    "Unsqueeze": view(shapes.unsqueeze, memory_format=CONTIGUOUS),
    "Identity": movement(shapes.identity, macs.none, fold=folding.unchanged, layout=EITHER),
    "Dropout": movement(
        shapes.same, macs.none, dtypes=(first_input_type, *BOOL), saved_bytes_per_element=4
    ),
    "Transpose": movement(
        shapes.transpose, variant=variants.transpose, fold=folding.transpose, quantised=FOLLOWS
    ),
    "Concat": movement(
        shapes.concat,
        variant=variants.concat,
        fold=folding.concat,
        any_input_is_weight=True,
        layout=ALONG_AXIS,
        default_axis=1,
        quantised=FOLLOWS,
        quantises_constants=True,
    ),
    "Split": movement(shapes.split, fold=folding.split, layout=ALONG_AXIS, quantised=FOLLOWS),
    "Slice": movement(
        shapes.sliced,
        macs.per_output,
        variants.sliced,
        folding.sliced,
        layout=LayoutUse.BY_AXIS,
        quantised=FOLLOWS,
    ),
    "Gather": movement(
        shapes.gather,
        macs.per_output,
        variants.gather,
        folding.gather,
        looks_up=True,
        weight_inputs=(0,),
        saved=Saved.INPUTS,
    ),
    "Pad": movement(
        shapes.pad,
        variant=variants.pad,
        fold=folding.pad,
        layout=LayoutUse.BY_AXIS,
        quantised=FOLLOWS_IN_LITERT,
    ),
    "Upsample": movement(shapes.resize, macs.resize, variants.resize),
    "Resize": movement(
        shapes.resize, macs.resize, variants.resize, layout=NEEDS_NEW, quantised=FOLLOWS
    ),
    "Expand": movement(shapes.expand, fold=folding.expand),
    "Tile": movement(shapes.tile, fold=applying(np.tile), saved=Saved.INPUTS),
    "Shape": inspection(shapes.dimensions, fold=folding.dimensions),
    "Size": inspection(shapes.scalar, fold=folding.size),
    "Range": Operator(Category.OTHER, shapes.counted, fold=folding.counted),
    "ConstantOfShape": Operator(
        Category.OTHER,
        shapes.filled,
        fold=folding.filled,
        dtypes=(lambda x: np.asarray(x.attrs.get("value", np.float32(0))).dtype.name,),
    ),
    "Cast": conversion(
        macs=macs.cast,
        variant=variants.cast,
        fold=folding.unchanged,
        dtypes=(lambda x: str(required(x, "to")),),
        layout=EITHER,
        reads_integers=True,
    ),
    "CastLike": conversion(fold=folding.unchanged, dtypes=(second_input_type,)),
    "QuantizeLinear": conversion(dtypes=(quantised_type,), layout=EITHER),
    "DequantizeLinear": conversion(dtypes=(scale_type,), layout=EITHER, reads_integers=True),
    "ConvInteger": Operator(
        Category.CONVOLUTION,
        shapes.conv,
        macs.conv,
        dtypes=INT32,
        windowed=True,
        weight_inputs=(0, 1),
        reads_integers=True,
        dynamic_form_of="Conv",
    ),
    "MatMulInteger": Operator(
        Category.MATRIX_PRODUCT,
        shapes.matmul,
        macs.matmul,
        dtypes=INT32,
        weight_inputs=(0, 1),
        reads_integers=True,
        dynamic_form_of="MatMul",
    ),
    "QLinearConv": Operator(
        Category.CONVOLUTION,
        partial(shapes.conv, weight_index=3),
        partial(macs.conv, weight_index=3),
        dtypes=(_result_type,),
        weight_inputs=(0, 3, 8),
        float_form=FloatForm("Conv", (0, 3, 8)),
    ),
    "QLinearMatMul": Operator(
        Category.MATRIX_PRODUCT,
        partial(shapes.matmul, right_index=3),
        macs.matmul,
        dtypes=(_result_type,),
        weight_inputs=(0, 3),
        float_form=FloatForm("MatMul", (0, 3)),
    ),
    # Stored predictors know it by the category of an operator without a row.
    "DynamicQuantizeLinear": Operator(
        Category.OTHER,
        lambda x: [x.input().shape, (), ()],
        dtypes=(always("uint8"), always("float32"), always("uint8")),
    ),
    **dict.fromkeys(
        ("BitCast", "Pack", "Unpack", "DequantizePacked"), inferred(Category.CONVERSION)
    ),
    "Det": inferred(Category.OTHER, _determinants),
    **{
        f"ai.onnx.preview.training:{op}": inferred(Category.OTHER, _update_macs)
        for op in ("Adagrad", "Adam", "Momentum")
    },
    "ai.onnx.preview.training:Gradient": opaque(Category.OTHER),
    "EyeLike": inferred(Category.OTHER),
    "NegativeLogLikelihoodLoss": inferred(Category.OTHER, lambda x: x.input(1).elements),
    "SoftmaxCrossEntropyLoss": inferred(Category.OTHER),
    **dict.fromkeys(
        (
            "RandomNormal",
            "RandomNormalLike",
            "RandomUniform",
            "RandomUniformLike",
            "Bernoulli",
            "Multinomial",
        ),
        inferred(Category.RANDOM),
    ),
}
