"""ONNX Runtime's own operators, against the runtime."""

import lzma

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from latpred.agent.runtimes.onnxruntime import ort
from latpred.formats.options import input_options
from latpred.graph.operators import kind_of, macs_of
from latpred.loading.models import load_model


def f(*shape):
    return np.ones(shape, np.float32)


def u8(*shape):
    return np.ones(shape, np.uint8)


def i32(*shape):
    return np.ones(shape, np.int32)


def i64(*values):
    return np.array(values, np.int64)


SCALE = np.float32(0.5)
GRID = (SCALE, np.uint8(1))
IMAGE, NHWC, TOKENS = f(1, 16, 6, 5), f(1, 6, 5, 16), f(2, 3, 32)
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1]}
HEADS, GROUPS = {"num_heads": 2}, {"num_heads": 4, "kv_num_heads": 2}
PROJECTED = [TOKENS, f(32, 48), f(48)]
BLOCKS = {"K": 32, "N": 6, "block_size": 16}
NBITS = [TOKENS, u8(6, 2, 8), f(12)]
EXPERTS = [TOKENS, f(6, 4)]
LINEAR = {"update_rule": "linear"}
SWIGLU = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1}


def cached(past, total, tokens=3):
    cache = f(1, 2, past, 8)
    given = [f(1, tokens, 32), f(1, tokens, 16), f(1, tokens, 16), cache, cache]
    return [*given, np.array([total - 1], np.int32), np.int32(total)]


# The operator, its inputs, its attributes and its outputs, of which "_" is left out.
CASES = [
    ("FusedConv", [IMAGE, f(4, 16, 3, 2)], {"activation": "Relu", **WINDOW}, "y"),
    ("NhwcMaxPool", [u8(1, 6, 5, 3)], WINDOW, "y"),
    ("NhwcMaxPool", [u8(1, 6, 3)], {"kernel_shape": [2]}, "y"),
    ("FusedGemm", [f(3, 2), f(5, 3)], {"transA": 1, "transB": 1, "activation": "Tanh"}, "y"),
    ("FusedMatMul", [f(2, 3, 4), f(2, 5, 4)], {"transB": 1}, "y"),
    ("FusedMatMul", [f(4, 2, 6, 3), f(2, 6, 4, 5)], {"transA": 1, "transBatchA": 1}, "y"),
    ("FusedMatMul", [f(2, 6, 3, 4), f(4, 2, 6, 5)], {"transBatchB": 1}, "y"),
    ("FusedMatMul", [f(4), f(4, 5)], {"transA": 1}, "y"),
    ("TransposeMatMul", [f(4, 3), f(4, 5)], {"transA": 1}, "y"),
    *[(op, [TOKENS], {}, "y") for op in ("Gelu", "QuickGelu", "FastGelu", "SampleOp", "Trilu")],
    ("ScaledSiLU", [TOKENS], {}, "y"),
    ("BiasGelu", [TOKENS, f(32)], {}, "y"),
    ("GatedAdd", [TOKENS, TOKENS, f(2, 3, 1)], {}, "y"),
    *[
        (op, [TOKENS, TOKENS, f(32)], {}, outputs)
        for op in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
        for outputs in ("y", "ym", "y__s", "ymvs")
    ],
    (":SimplifiedLayerNormalization", [TOKENS, f(32)], {}, "yv"),
    ("GatedRMSNorm", [TOKENS, f(32), TOKENS], {}, "y"),
    ("BranchwiseRMSNorm", [TOKENS], {"num_branches": 2}, "y"),
    (
        "EmbedLayerNormalization",
        [i32(2, 3), None, f(9, 8), f(5, 8), None, f(8), f(8), i32(2, 3)],
        {},
        "yms",
    ),
    (
        "QEmbedLayerNormalization",
        [i32(2, 3), i32(2, 3), u8(9, 8), u8(5, 8), u8(2, 8), u8(8), u8(8), i32(2, 3)]
        + [SCALE] * 5
        + [np.uint8(1)] * 5,
        {},
        "ym",
    ),
    ("Attention", PROJECTED, HEADS, "y"),
    ("Attention", PROJECTED, {**HEADS, "qkv_hidden_sizes": [8, 8, 32]}, "y"),
    ("Attention", [*PROJECTED, None, f(2, 2, 2, 5, 8)], {**HEADS, "unidirectional": 1}, "yp"),
    (
        "QAttention",
        [u8(2, 3, 32), u8(32, 48), f(48), SCALE, SCALE, None, None, None, f(2, 2, 2, 5, 8)],
        HEADS,
        "yp",
    ),
    ("MultiHeadAttention", [TOKENS, f(2, 5, 32), f(2, 5, 8)], HEADS, "y"),
    ("MultiHeadAttention", [TOKENS, f(2, 2, 5, 16), f(2, 2, 5, 16)], HEADS, "y"),
    ("MultiHeadAttention", [TOKENS] * 3 + [None] * 3 + [f(2, 2, 4, 16)] * 2, HEADS, "ykv"),
    (
        "DecoderMaskedMultiHeadAttention",
        [f(2, 1, 32)] * 3 + [None] * 2 + [f(2, 2, 9, 16)] * 2 + [np.array([4], np.int32)],
        {**HEADS, "past_present_share_buffer": 1},
        "ykv",
    ),
    ("GroupQueryAttention", cached(0, 3), GROUPS, "ykv"),
    ("GroupQueryAttention", cached(5, 8), {**GROUPS, "qk_output": 1}, "ykvq"),
    ("GroupQueryAttention", cached(20, 6, tokens=1), GROUPS, "ykv"),
    ("GroupQueryAttention", [f(1, 3, 64), None, None, *cached(5, 8)[3:]], GROUPS, "ykv"),
    (
        "LinearAttention",
        [TOKENS, f(2, 3, 16), f(2, 3, 12)],
        {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": "linear"},
        "ys",
    ),
    ("GatedDeltaNet", [f(2, 3, 2, 8), f(2, 3, 2, 8), f(2, 3, 4, 6)], LINEAR, "ys"),
    ("GatedDeltaNet", [f(3, 56), *[None] * 5, f(1, 4, 6, 8)], LINEAR, "ys"),
    ("MoEGroupRouter", [f(2, 3, 4), f(4)], {"top_k": 1, "n_group": 2, "topk_group": 1}, "y"),
    ("HyperConnectionPreMix", [TOKENS, f(2, 3)], {}, "y"),
    ("HyperConnectionPreMix", [TOKENS, f(2, 3, 4)], {"num_branches": 4}, "y"),
    ("HyperConnectionPostMix", [TOKENS, f(2, 32), f(2, 3)], {}, "y"),
    ("EngramGate", [f(1, 3, 2, 8), f(1, 3, 2, 8), f(1, 3, 8), f(2, 8), f(2, 8)], {}, "y"),
    (
        "NGramHashMapping",
        [i64([1, 2, 3]), i64(1, 3, 5), i64(7, 7, 7, 7)],
        {"max_ngram_size": 3, "n_head_per_ngram": 2, "pad_id": 0},
        "yp",
    ),
    (
        "VarlenCausalConvWithState",
        [f(5, 4), f(4, 1, 3), np.array([0, 5], np.int32), None, f(1, 4, 2)],
        {},
        "ys",
    ),
    ("LinearAttentionGate", [TOKENS, f(32), f(32), TOKENS], {}, "yb"),
    ("RotaryEmbedding", [TOKENS, i64(0), f(9, 8), f(9, 8)], {}, "y"),
    (
        "QLinearConv",
        [u8(1, 6, 5, 3), *GRID, u8(4, 3, 3, 2), *GRID * 2],
        {"channels_last": 1},
        "y",
    ),
    ("QLinearAveragePool", [u8(1, 6, 5, 3), *GRID * 2], {**WINDOW, "channels_last": 1}, "y"),
    ("QLinearGlobalAveragePool", [u8(1, 6, 3), *GRID * 2], {"channels_last": 1}, "y"),
    ("QLinearWhere", [f(2, 1) > 0, u8(3), *GRID, u8(1), *GRID * 2], {}, "y"),
    ("QuantizeLinear", [TOKENS, SCALE, np.int16(0)], {}, "y"),
    ("DequantizeLinear", [u8(2, 3), *GRID], {}, "y"),
    ("DynamicQuantizeMatMul", [TOKENS, u8(32, 5), *GRID], {}, "y"),
    ("MatMulIntegerToFloat", [u8(2, 3, 4), u8(4, 5), SCALE, SCALE], {}, "y"),
    ("MatMulInteger16", [np.ones((2, 3), np.int16), np.ones((3, 4), np.int16)], {}, "y"),
    *[
        (
            "DynamicQuantizeLSTM",
            [f(5, 2, 3), u8(1, 3, 16), u8(1, 4, 16), *[None] * 5, *(f(1), u8(1)) * 2],
            {"hidden_size": 4},
            outputs,
        )
        for outputs in ("y", "yhc", "_h")
    ],
    ("MatMulNBits", NBITS, BLOCKS, "y"),
    ("MatMulBnb4", [TOKENS, u8(96), f(12)], {**BLOCKS, "quant_type": 1}, "y"),
    ("GatherBlockQuantized", [u8(9, 16), i64(1, 2, 3), f(9, 2)], {"block_size": 16}, "y"),
    ("GatherBlockQuantized", [u8(9, 32), i64(1), f(9, 2)], {"block_size": 16, "bits": 8}, "y"),
    ("MoE", [*EXPERTS, f(4, 16, 32), None, f(4, 32, 8)], SWIGLU, "y"),
    ("QMoE", [*EXPERTS, u8(4, 16, 16), f(4, 16), None, u8(4, 32, 4), f(4, 32)], SWIGLU, "y"),
    ("ConvTransposeWithDynamicPads", [IMAGE, f(16, 2, 3, 3), i64(1, 0, 1, 0)], {}, "y"),
    ("CausalConvWithState", [f(2, 4, 7), f(4, 1, 3)], {}, "ys"),
    (
        "WordConvEmbedding",
        [i32(2, 5), f(6, 1, 2, 3), f(6), f(9, 3)],
        {},
        "y",
    ),
    ("MaxpoolWithMask", [IMAGE, i32(1, 1, 6, 5)], WINDOW, "y"),
    ("CDist", [f(3, 4), f(5, 4)], {"metric": "euclidean"}, "y"),
    ("Inverse", [np.eye(3, dtype=np.float32)], {}, "y"),
    ("CropAndResize", [IMAGE, f(3, 4), 0 * i32(3), np.array([2, 7], np.int32)], {}, "y"),
    ("GridSample", [IMAGE, f(1, 3, 4, 2)], {}, "y"),
    ("GatherND", [IMAGE, 0 * i32(3, 2)], {}, "y"),
    ("ExpandDims", [TOKENS, np.int32(-1)], {}, "y"),
    ("UnfoldTensor", [TOKENS], {"size": 5, "step": 4}, "y"),
    ("NGramRepeatBlock", [i64([1, 2, 1]), f(1, 9)], {"ngram_size": 2}, "y"),
    ("MurmurHash3", [i32(3)], {}, "y"),
    ("Pad", [f(2, 3), i64(1, 0, 2, 1)], {}, "y"),
    ("Range", [np.int64(1), np.int64(8), np.int64(2)], {}, "y"),
    ("nchwc:Conv", [IMAGE, f(32, 16, 3, 2)], WINDOW, "y"),
    ("nchwc:MaxPool", [IMAGE], WINDOW, "y"),
    ("nchwc:AveragePool", [IMAGE], WINDOW, "y"),
    ("nchwc:GlobalMaxPool", [IMAGE], {}, "y"),
    ("nchwc:GlobalAveragePool", [IMAGE], {}, "y"),
    ("nchwc:Upsample", [IMAGE], {"scales": [1, 1, 2, 3]}, "y"),
    ("nchwc:ReorderInput", [NHWC], {"channels_last": 1}, "y"),
    ("nchwc:ReorderOutput", [IMAGE], {"channels": 12, "channels_last": 1}, "y"),
    (":Crop", [IMAGE], {"border": [1, 2, 0, 1]}, "y"),
    (":DynamicSlice", [IMAGE, i64(1), i64(4), i64(2)], {}, "y"),
]
DOMAINS = {"": "", "nchwc": "com.microsoft.nchwc", "ms": "com.microsoft"}


def one_node(op, inputs, attrs, outputs="y"):
    """Only the first input is not a constant."""
    domain, op = op.split(":") if ":" in op else ("ms", op)
    names = ["" if value is None else f"in{index}" for index, value in enumerate(inputs)]
    first, *constants = (
        numpy_helper.from_array(np.asarray(v), n) for n, v in zip(names, inputs, strict=True) if n
    )
    made = [name.strip("_") for name in outputs]
    graph = helper.make_graph(
        [helper.make_node(op, names, made, domain=DOMAINS[domain], **attrs)],
        "test",
        [helper.make_tensor_value_info("in0", first.data_type, first.dims)],
        [onnx.ValueInfoProto(name=name) for name in made if name],
        constants,
    )
    versions = {
        name: 1 if name else 9 if op in ("Crop", "DynamicSlice") else 17
        for name in DOMAINS.values()
    }
    opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def runs_here(node):
    """An older runtime lacks some operators, and only some processors have the NCHWc ones."""
    kernels = ort.capi.onnxruntime_pybind11_state.get_all_opkernel_def()
    return any((k.domain, k.op_name) == (node.domain, node.op_type) for k in kernels)


@pytest.mark.parametrize(("op", "inputs", "attrs", "outputs"), CASES, ids=[c[0] for c in CASES])
def test_shapes_and_types_are_the_runtimes(op, inputs, attrs, outputs):
    model = one_node(op, inputs, attrs, outputs)
    values = {"in0": int(inputs[0])} if op == "Range" else None
    graph = load_model(model, input_options(None, values, None)).graph
    assert not graph.warnings
    if runs_here(model.graph.node[0]):
        session = ort.InferenceSession(model.SerializeToString())
        expected = session.run(None, {"in0": np.asarray(inputs[0])})
        found = [(tensor.shape, tensor.dtype) for tensor in graph.outputs]
        assert found == [(value.shape, value.dtype.name) for value in expected]


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "variant", "macs"),
    [
        ("FusedConv", [IMAGE, f(4, 16, 1, 1)], {"activation": "Relu"}, "", 30 * 4 * 16),
        ("FusedConv", [IMAGE, f(4, 16, 1, 1)], {"activation": "Tanh"}, "tanh", 30 * 4 * 16),
        ("FusedMatMul", [f(4, 3), f(4, 5)], {"transA": 1}, "transposed", 60),
        ("Attention", PROJECTED, HEADS, "", 6 * 32 * 48 + 2 * 3 * 3 * 32),
        ("Attention", PROJECTED, {**HEADS, "unidirectional": 1}, "causal", 9216 + 576),
        ("MultiHeadAttention", [TOKENS, f(2, 5, 32), f(2, 5, 8)], HEADS, "", 6 * 5 * 40),
        ("GroupQueryAttention", cached(5, 8), GROUPS, "", 3 * 8 * 64),
        ("GroupQueryAttention", cached(20, 6, tokens=1), GROUPS, "", 6 * 64),
        ("GroupQueryAttention", cached(5, 8), {**GROUPS, "local_window_size": 2}, "local", 1536),
        ("MatMulNBits", NBITS, BLOCKS, "", 6 * 32 * 6),
        ("MatMulNBits", NBITS, {**BLOCKS, "bits": 8, "accuracy_level": 4}, "8bit_int8", 1152),
        ("MatMulNBits", [*NBITS, None, i32(32)], BLOCKS, "unpacked", 1152),
        ("MoE", [*EXPERTS, f(4, 16, 32), None, f(4, 32, 8)], SWIGLU, "", 6 * 2 * 768),
        ("QMoE", [*EXPERTS, u8(4, 16, 16), f(4, 16), None, u8(4, 32, 4)], SWIGLU, "", 6 * 2 * 768),
    ],
)
def test_variants_and_operation_counts(op, inputs, attrs, variant, macs):
    (layer,) = load_model(one_node(op, inputs, attrs)).graph.layers
    assert kind_of(layer) == f"com.microsoft:{op}.{variant}".rstrip(".")
    assert macs_of(layer) == macs


def test_a_fused_convolution_of_the_optimiser_has_its_own_shape(shared):
    graph = load_model(shared / "cases" / "ort_extended.onnx").graph
    first = next(x for x in graph.layers if x.op == "com.microsoft:FusedConv")
    assert first.output.shape == (1, 32, 112, 112)
    assert not graph.warnings


@pytest.mark.parametrize(
    ("name", "sizes", "width"),
    [
        ("nbits", {"tokens": 256}, 1024),
        ("grouped_attention", {"tokens": 512, "past": 1, "total": 513}, 128),
    ],
)
def test_no_shape_of_a_case_is_guessed(shared, name, sizes, width):
    path = shared / "cases" / f"{name}.onnx"
    graph = load_model(path, input_options(sizes, None, None)).graph
    assert not graph.warnings
    first = next(x for x in graph.layers if x.op.startswith("com.microsoft:"))
    assert first.output.shape == (1, sizes["tokens"], width)


@pytest.mark.parametrize("precision", ["fp32", "int4"])
def test_a_language_model_has_no_guessed_shape(shared, tmp_path, precision):
    path = tmp_path / "model.onnx"
    packed = shared / "models" / "language" / f"smollm2_135m.{precision}.onnx.xz"
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    sizes = {"sequence_length": 16, "past_sequence_length": 4, "total_sequence_length": 20}
    sizes["kv_cache_dim"] = 64
    graph = load_model(path, input_options(sizes, None, None)).graph
    assert not graph.warnings
    assert [t.shape for t in graph.outputs[:2]] == [(1, 16, 49152), (1, 3, 20, 64)]
    assert sum(map(macs_of, graph.layers)) == pytest.approx(16 * 135e6, rel=0.02)
