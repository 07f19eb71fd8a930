"""ONNX Runtime's own operators, which its optimisers and its quantiser write."""

from functools import partial

from latpred.graph import macs, shapes
from latpred.graph.operators.families import activation, opaque, second_input_type
from latpred.graph.traits import (
    Category,
    FloatForm,
    Operator,
)

ROWS: dict[str, Operator] = {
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
        dtypes=(second_input_type,),
        float_form=FloatForm("Concat", slice(2, None, 3)),
    ),
    "com.microsoft:QLinearSigmoid": activation(float_form=FloatForm("Sigmoid", (0,))),
    "com.microsoft:QLinearLeakyRelu": activation(float_form=FloatForm("LeakyRelu", (0,))),
    "com.microsoft:QLinearSoftmax": Operator(
        Category.SOFTMAX, shapes.same, float_form=FloatForm("Softmax", (0,))
    ),
    **dict.fromkeys(
        (
            "com.microsoft:FusedConv",
            "com.microsoft:NhwcConv",
            "com.microsoft:NhwcFusedConv",
            "com.microsoft:QLinearConv",
            "com.microsoft.nchwc:Conv",
        ),
        opaque(Category.CONVOLUTION),
    ),
    **dict.fromkeys(
        (
            "com.microsoft:FusedGemm",
            "com.microsoft:FusedMatMul",
            "com.microsoft:MatMulNBits",
            "com.microsoft:DynamicQuantizeMatMul",
            "com.microsoft:MatMulIntegerToFloat",
        ),
        opaque(Category.MATRIX_PRODUCT),
    ),
    **dict.fromkeys(("com.microsoft:DynamicQuantizeLSTM",), opaque(Category.RECURRENT)),
    **dict.fromkeys(
        (
            "SimplifiedLayerNormalization",
            "com.microsoft:SkipLayerNormalization",
            "com.microsoft:GroupNorm",
        ),
        opaque(Category.NORMALISATION),
    ),
}
