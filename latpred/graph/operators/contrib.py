"""ONNX Runtime's own operators, which its optimisers and its quantisers write."""

from dataclasses import replace
from functools import partial

from latpred.graph import macs, shapes, variants
from latpred.graph.operators import contrib_attention as attention
from latpred.graph.operators import contrib_shapes as own
from latpred.graph.operators import standard
from latpred.graph.operators.contrib_shapes import in_layout
from latpred.graph.operators.families import (
    activation,
    always,
    global_pool,
    movement,
    normalisation,
    opaque,
    second_input_type,
    unary,
)
from latpred.graph.traits import Category, FloatForm, Operator, OutputType, first_input_type


def _type_of(index: int) -> tuple[OutputType]:
    return (lambda layer: layer.input(index).dtype,)


_FLOAT = (always("float32"),)
_skip_normalisation = partial(
    normalisation, own.skip_normalised, dtypes=(first_input_type, *_FLOAT * 2, first_input_type)
)
_convolution = partial(Operator, Category.CONVOLUTION, weight_inputs=(0, 1, 2))
_product = partial(Operator, Category.MATRIX_PRODUCT, weight_inputs=(0, 1, 2))
_pool = partial(Operator, Category.POOLING, macs=macs.pool)
_fused_conv = partial(_convolution, macs=macs.conv, variant=own.activation_variant(variants.conv))
_fused_matmul = _product(own.fused_matmul, own.fused_matmul_macs, own.transposed_variant)
_attention = partial(Operator, Category.MATRIX_PRODUCT)
_quantised_conv = partial(shapes.conv, weight_index=3)

_FUSED = {
    "FusedConv": _fused_conv(shapes.conv, windowed=True),
    "NhwcFusedConv": _fused_conv(in_layout(shapes.conv, channels_last=True)),
    "NhwcConv": _convolution(in_layout(own.conv_weights_last, channels_last=True), macs.conv),
    "NhwcMaxPool": _pool(in_layout(shapes.pool, channels_last=True), reads_integers=True),
    "FusedGemm": _product(shapes.gemm, macs.gemm, own.activation_variant(variants.usual)),
    "FusedMatMul": _fused_matmul,
    "TransposeMatMul": _fused_matmul,
    "FusedMatMulActivation": _fused_matmul,
    "GemmFastGelu": _product(shapes.matmul, macs.matmul),
    "Gelu": activation(),
    "QuickGelu": activation(),
    "BiasGelu": activation(weight_inputs=(1,)),
    "FastGelu": activation(weight_inputs=(1,)),
    "ScaledSiLU": activation(),
    "BiasSplitGelu": Operator(Category.ACTIVATION, own.halved, weight_inputs=(1,)),
    "BiasAdd": unary(weight_inputs=(1,)),
    "GatedAdd": unary(),
    "BiasSoftmax": Operator(Category.SOFTMAX, shapes.same),
}

_NORMALISING = {
    "SkipLayerNormalization": _skip_normalisation(weight_inputs=(1, 2, 3, 4)),
    "SkipSimplifiedLayerNormalization": _skip_normalisation(weight_inputs=(1, 2, 3)),
    "EmbedLayerNormalization": normalisation(
        own.embedded,
        dtypes=(*_type_of(2), always("int32"), *_type_of(2)),
        weight_inputs=(2, 3, 4, 5, 6),
        looks_up=True,
    ),
    "QEmbedLayerNormalization": normalisation(
        own.embedded,
        dtypes=(*_FLOAT, always("int32")),
        weight_inputs=(2, 3, 4, 5, 6),
        looks_up=True,
    ),
    **dict.fromkeys(
        ("GroupNorm", "SkipGroupNorm", "GatedRMSNorm", "BranchwiseRMSNorm"),
        normalisation(shapes.same),
    ),
}

_ATTENDING = {
    "Attention": _product(attention.projected, attention.projected_macs, attention.masking),
    "QAttention": _product(
        partial(attention.projected, past_index=8),
        partial(attention.projected_macs, past_index=8),
        attention.masking,
        dtypes=_type_of(2),
        reads_integers=True,
    ),
    "MultiHeadAttention": _attention(
        lambda x: attention.multi_head(x).outputs,
        lambda x: attention.multi_head(x).macs,
        attention.masking,
        weight_inputs=(3,),
    ),
    "DecoderMaskedMultiHeadAttention": _attention(
        lambda x: attention.multi_head(x, past_index=5).outputs,
        lambda x: attention.multi_head(x, past_index=5).macs,
        weight_inputs=(10,),
    ),
    "GroupQueryAttention": _attention(
        attention.grouped_shapes,
        lambda x: attention.grouped(x).macs,
        attention.grouped_variant,
        dtypes=(first_input_type, attention.cache_type, attention.cache_type, first_input_type),
    ),
    "SparseAttention": _attention(
        partial(attention.grouped_shapes, length_index=7),
        lambda x: attention.grouped(x, length_index=7).macs,
    ),
    "LinearAttention": _attention(attention.linear, attention.linear_macs),
    "GatedDeltaNet": _attention(
        attention.gated_delta, attention.gated_delta_macs, dtypes=(first_input_type, *_FLOAT)
    ),
    "LinearAttentionGate": activation(),
    **dict.fromkeys(("RotaryEmbedding", "MRotaryEmbedding"), unary(own.passes(2))),
}

_QUANTISED = {
    "QGemm": Operator(
        Category.MATRIX_PRODUCT,
        partial(shapes.gemm, right_index=3),
        macs.gemm,
        dtypes=(lambda x: x.input().dtype if x.optional(7) else "float32",),
        weight_inputs=(0, 3, 6),
        float_form=FloatForm("Gemm", (0, 3, 6)),
    ),
    "QLinearConv": replace(standard.ROWS["QLinearConv"], shapes=in_layout(_quantised_conv)),
    "QLinearAdd": Operator(
        Category.ARITHMETIC, shapes.quantised_binary, float_form=FloatForm("Add", (0, 3))
    ),
    "QLinearMul": Operator(
        Category.ARITHMETIC, shapes.quantised_binary, float_form=FloatForm("Mul", (0, 3))
    ),
    "QLinearGlobalAveragePool": Operator(
        Category.POOLING,
        in_layout(shapes.global_pool),
        float_form=FloatForm("GlobalAveragePool", (0,)),
    ),
    "QLinearAveragePool": _pool(in_layout(shapes.pool), float_form=FloatForm("AveragePool", (0,))),
    "QLinearConcat": Operator(
        Category.MOVEMENT,
        shapes.quantised_concat,
        dtypes=(second_input_type,),
        float_form=FloatForm("Concat", slice(2, None, 3)),
    ),
    "QLinearSigmoid": activation(float_form=FloatForm("Sigmoid", (0,))),
    "QLinearLeakyRelu": activation(float_form=FloatForm("LeakyRelu", (0,))),
    "QLinearSoftmax": Operator(
        Category.SOFTMAX, shapes.same, float_form=FloatForm("Softmax", (0,))
    ),
    "QLinearWhere": Operator(Category.ELEMENTWISE, own.quantised_where, dtypes=_type_of(1)),
    "QLinearReduceMean": Operator(Category.REDUCTION, shapes.reduce),
    "DynamicQuantizeMatMul": _product(shapes.matmul, macs.matmul, weight_inputs=(0, 1, 4)),
    "MatMulIntegerToFloat": _product(
        shapes.matmul, macs.matmul, dtypes=_type_of(2), weight_inputs=(0, 1, 6), reads_integers=True
    ),
    "MatMulInteger16": _product(
        shapes.matmul,
        macs.matmul,
        dtypes=(
            lambda x: "uint32" if x.input().dtype == x.input(1).dtype == "uint16" else "int32",
        ),
    ),
    "DynamicQuantizeLSTM": Operator(
        Category.RECURRENT,
        own.recurrent,
        macs.recurrent,
        weight_inputs=(1, 2, 3),
    ),
    "MatMulNBits": _product(
        own.packed_matmul, macs.matmul, own.bits_variant, weight_inputs=(0, 1, 2, 3, 5)
    ),
    "MatMulBnb4": _product(own.packed_matmul, macs.matmul),
    "MatMulFpQ4": _product(own.blob_matmul, macs.matmul, weight_inputs=(0, 1)),
    "GatherBlockQuantized": movement(
        own.quantised_gather,
        macs.per_output,
        dtypes=_type_of(2),
        weight_inputs=(0, 2, 3),
        looks_up=True,
    ),
    "QMoE": _product(
        shapes.same,
        partial(own.experts_macs, weights=(2, 5, 8)),
        own.experts_variant,
        weight_inputs=tuple(range(2, 14)),
    ),
}

_OTHERS = {
    "MoE": _product(shapes.same, own.experts_macs, weight_inputs=tuple(range(2, 8))),
    "MoEGroupRouter": _product(own.routed, own.routed_macs),
    "HyperConnectionPreMix": Operator(Category.OTHER, own.mixed_streams),
    "HyperConnectionPostMix": unary(own.passes(2)),
    "EngramGate": normalisation(shapes.same, own.passes(3), weight_inputs=(3, 4, 5)),
    "NGramHashMapping": Operator(Category.OTHER, own.hashed),
    "AttnLSTM": Operator(
        Category.RECURRENT, own.recurrent, macs.recurrent, weight_inputs=(1, 2, 3, 8, 9, 10, 13)
    ),
    "VarlenCausalConvWithState": _convolution(
        lambda x: [
            x.input().shape,
            x.input(4).shape,
            (x.input(4).shape[0], x.attrs.get("state_update_capacity", 0), x.input().shape[1]),
        ],
        macs.conv,
        weight_inputs=(0, 1, 3),
    ),
    "ConvTransposeWithDynamicPads": _convolution(
        own.conv_transpose_padded, macs.conv_transpose, weight_inputs=(0, 1, 3)
    ),
    "CausalConvWithState": _convolution(own.causal_conv, macs.conv),
    "WordConvEmbedding": _convolution(
        lambda x: [(x.input().shape[0], x.input(1).shape[0])],
        own.word_embeddings_macs,
        dtypes=_type_of(1),
        weight_inputs=(1, 2, 3),
    ),
    "MaxpoolWithMask": _pool(shapes.pool),
    "CDist": _product(own.distances, macs.matmul),
    "Inverse": Operator(Category.OTHER, shapes.same, macs.matmul),
    "CropAndResize": movement(own.crops, lambda x: 4 * x.output.elements),
    "GridSample": movement(own.sampled, lambda x: 4 * x.output.elements),
    "GatherND": movement(own.gather_nd, macs.per_output, looks_up=True),
    "ExpandDims": movement(own.expand_dims),
    "UnfoldTensor": movement(own.unfolded),
    "Trilu": movement(shapes.same),
    "SampleOp": movement(shapes.same),
    "NGramRepeatBlock": movement(lambda x: [x.input(1).shape], dtypes=_type_of(1)),
    "MurmurHash3": unary(dtypes=(lambda x: "uint32" if x.attrs.get("positive", 1) else "int32",)),
    **{op: standard.ROWS[op] for op in ("Pad", "Range", "QuantizeLinear", "DequantizeLinear")},
    # Their loops end when the data says so.
    **dict.fromkeys(
        ("BeamSearch", "WhisperBeamSearch", "GreedySearch", "Sampling"), opaque(Category.OTHER)
    ),
}

_BLOCKED = {
    "Conv": _fused_conv(own.blocked_conv, windowed=True),
    "MaxPool": _pool(shapes.pool, windowed=True),
    "AveragePool": _pool(shapes.pool, windowed=True),
    "GlobalMaxPool": global_pool(),
    "GlobalAveragePool": global_pool(),
    "Upsample": movement(own.upsample, variant=variants.resize),
    "ReorderInput": movement(own.reorder_input),
    "ReorderOutput": movement(own.reorder_output),
}

_IN_THE_DEFAULT_DOMAIN = {
    "SimplifiedLayerNormalization": normalisation(
        shapes.normalised, dtypes=(second_input_type, *_FLOAT)
    ),
    "Crop": movement(own.cropped, macs.per_output),
    "DynamicSlice": movement(shapes.sliced, macs.per_output),
    **dict.fromkeys(("Affine", "Scale", "ImageScaler"), unary()),
    **dict.fromkeys(("ScaledTanh", "ParametricSoftplus"), activation()),
    **dict.fromkeys(("MemcpyFromHost", "MemcpyToHost"), movement(shapes.same)),
}

ROWS: dict[str, Operator] = {
    **{
        f"com.microsoft:{op}": row
        for op, row in (_FUSED | _NORMALISING | _ATTENDING | _QUANTISED | _OTHERS).items()
    },
    **{f"com.microsoft.nchwc:{op}": row for op, row in _BLOCKED.items()},
    **_IN_THE_DEFAULT_DOMAIN,
}
