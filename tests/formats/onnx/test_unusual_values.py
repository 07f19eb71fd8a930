"""Sizes that are zero or that data decides, narrow types, containers, and classical models."""

import numpy as np
import onnx
import pytest
from onnx import helper

import latpred
from latpred.formats.onnx.inference import type_of
from latpred.graph.operators import kind_of, macs_of
from latpred.graph.structure import Tensor
from latpred.loading.models import load_model
from tests.onnx_models import assert_shapes_are_the_runtimes, parsed


def read(text, opset=17, **weights):
    return load_model(parsed(text, opset, **weights)).graph


def ml_model(op, outputs, shape=(5, 2), version=3, **attrs):
    node = helper.make_node(op, ["x"], outputs, domain="ai.onnx.ml", **attrs)
    given = [helper.make_tensor_value_info("x", 1, shape)]
    graph = helper.make_graph(
        [node], op, given, list(map(helper.make_empty_tensor_value_info, outputs))
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets)


@pytest.mark.parametrize(
    ("dtype", "size_bytes"),
    [
        ("int4", 3),
        ("float4_e2m1fn", 3),
        ("uint2", 2),
        ("bool", 5),
        ("complex64", 40),
        ("object", 160),
    ],
)
def test_each_type_has_its_true_size(dtype, size_bytes):
    assert Tensor("x", (5,), dtype).size_bytes == size_bytes


def test_a_declared_zero_is_a_size(frozen_profile):
    model = parsed("""g (float[1,0,4] past, float[1,3,4] x) => (float y) {
        a = Relu(past)  b = Concat<axis=1>(a, x)  y = Softmax(b) }""")
    graph = load_model(model).graph
    assert [x.output.shape for x in graph.layers] == [(1, 0, 4), (1, 3, 4), (1, 3, 4)]
    assert not graph.assumptions
    assert latpred.predict(model, "local").latency_ms > 0


def test_an_empty_cache_is_predicted(shared, frozen_profile):
    path = shared / "cases/kv_cache.onnx"
    empty, full = (
        latpred.predict(path, "local", shapes={"tokens": 256, "past": past}).latency_ms
        for past in (0, 256)
    )
    assert 0 < empty < full


def test_a_resize_keeps_the_aspect_ratio(shared):
    assert load_model(shared / "cases/resize_aspect.onnx").graph.layers[0].output.shape == (
        1,
        3,
        32,
        128,
    )


def test_indices_are_integers_and_a_form_of_their_own(shared):
    graph = load_model(shared / "cases/maxpool_indices.onnx").graph
    pool = next(x for x in graph.layers if x.op == "MaxPool")
    assert (kind_of(pool), pool.outputs[1].dtype, graph.warnings) == (
        "MaxPool.indices",
        "int64",
        (),
    )


def test_an_output_that_is_left_out_keeps_the_others_in_place():
    text = 'g (float[5,2,3] x) => (float c) { "", "", c = LSTM<hidden_size=4>(x, w, r) }'
    assert read(text, w=(1, 16, 3), r=(1, 16, 4)).outputs[0].shape == (1, 2, 4)


def test_an_old_softmax_works_on_neighbours():
    text = "g (float[1,5,4,4] x) => (float y) { y = Softmax<axis=1>(x) }"
    assert [kind_of(read(text, opset).layers[0]) for opset in (12, 13)] == [
        "Softmax",
        "Softmax.strided",
    ]


def test_sizes_that_data_decides_are_the_least_and_share_one_warning():
    graph = read("""g (float[8,9] x, int64[1] n) => (int64[2,40] a, float b, float[N,M] c) {
        a = NonZero(x)  b, i = TopK(x, n)
        zero = Constant<value=int64[1]{0}>()  c = Slice(x, zero, n) }""")
    assert [t.shape for t in graph.outputs] == [(2, 1), (8, 1), (1, 9)]
    assert graph.uncounted == ("data decides the size of 'a' (NonZero) and 2 more",)
    (warning,) = graph.warnings
    assert "'b' and 1 more" in warning


def test_a_size_with_a_cap_takes_it_and_is_counted():
    graph = read("""g (float[1,500,4] boxes, float[1,3,500] scores) => (int64 y) {
        cap = Constant<value=int64{20}>()  y = NonMaxSuppression(boxes, scores, cap) }""")
    assert (graph.outputs[0].shape, graph.uncounted) == ((60, 3), ())
    assert "at its cap" in graph.warnings[0]


def test_a_form_that_a_guess_contradicts_is_unknown():
    graph = read("g (float[4] x) => (float y) { a = acme.Mystery(x)  y = Softmax<axis=2>(a) }")
    assert graph.layers[1].op == "Softmax?"


def test_a_guessed_shape_is_uncounted():
    graph = read("g (float[4] x) => (float[N] y) { y = acme.Mystery(x) }")
    assert graph.uncounted == ("the shape of 'y' (acme:Mystery) is a guess",)


@pytest.mark.parametrize(("limit", "is_counted"), [(6, True), (2**62, False)])
def test_a_loop_without_a_cap_is_uncounted(limit, is_counted):
    graph = read(f"""g (float[4] x, bool go) => (float y) {{
        n = Constant<value=int64{{{limit}}}>()
        y = Loop<body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w) {{
            d = Identity(c)  w = Relu(v) }}>(n, go, x) }}""")
    assert (not graph.uncounted) == is_counted


def test_a_scan_of_no_rounds_keeps_its_other_sizes():
    graph = read("""g (float[0,3] x) => (float y) {
        y = Scan<num_scan_inputs=1,
            body = b (float[3] v) => (int32[3] w) { w = Cast<to=6>(v) }>(x) }""")
    assert (graph.outputs[0].shape, graph.outputs[0].dtype, graph.layers) == ((0, 3), "int32", ())


def test_tensors_keep_their_shapes_through_a_sequence():
    graph = read("""g (float[7,4] x) => (float last, float whole) {
        three = Constant<value=int64{3}>()  parts = SplitToSequence(x, three)
        mapped = SequenceMap<body = b (float[N,4] v) => (float[N,4] w) { w = Relu(v) }>(parts)
        count = SequenceLength(mapped)  one = Constant<value=int64{1}>()  end = Sub(count, one)
        last = SequenceAt(mapped, end)
        more = SequenceInsert(mapped, x)  fewer = SequenceErase(more, one)
        whole = ConcatFromSequence<axis=0>(fewer) }""")
    assert [(t.shape, t.container) for t in graph.outputs] == [((1, 4), None), ((11, 4), None)]
    assert [x.output.shape[0] for x in graph.layers if x.op == "Relu"] == [3, 3, 1]
    assert graph.layers[0].output.size_bytes == 7 * 4 * 4
    assert not graph.warnings


def test_a_list_of_maps_has_the_type_that_its_file_declares(shared):
    path = shared / "cases/forest_zipmap.onnx"
    graph = load_model(path).graph
    maps, declared = graph.outputs[1], onnx.load(path).graph.output[1].type
    assert (maps.container.nesting, graph.warnings) == (("sequence", "map"), ())
    ours, theirs = (x.sequence_type.elem_type.map_type for x in (type_of(maps), declared))
    assert ours.key_type == theirs.key_type


def chain_trees(trees, depth):
    """Each branch of a tree has a leaf on one side."""
    ids = np.arange(2 * depth + 1)
    is_branch = (ids % 2 == 0) & (ids < 2 * depth)
    leaves = ids[~is_branch].tolist()
    return {
        "nodes_treeids": np.repeat(range(trees), len(ids)).tolist(),
        "nodes_nodeids": ids.tolist() * trees,
        "nodes_featureids": [0] * len(ids) * trees,
        "nodes_values": [0.5] * len(ids) * trees,
        "nodes_modes": np.where(is_branch, "BRANCH_LEQ", "LEAF").tolist() * trees,
        "nodes_truenodeids": ((ids + 1) * is_branch).tolist() * trees,
        "nodes_falsenodeids": ((ids + 2) * is_branch).tolist() * trees,
        "target_treeids": np.repeat(range(trees), len(leaves)).tolist(),
        "target_nodeids": leaves * trees,
        "target_ids": [0] * len(leaves) * trees,
        "target_weights": [1.0] * len(leaves) * trees,
        "n_targets": 1,
    }


@pytest.mark.parametrize(("trees", "depth", "mean_depth"), [(1, 1, 1), (8, 3, (1 + 2 + 3 + 3) / 4)])
def test_trees_are_counted_by_their_number_and_depth(trees, depth, mean_depth):
    (layer,) = load_model(
        ml_model("TreeEnsembleRegressor", ["y"], **chain_trees(trees, depth))
    ).graph.layers
    assert macs_of(layer) == 5 * trees * (mean_depth + 1)


SVM = {
    "classlabels_ints": [0, 1, 2, 3],
    "vectors_per_class": [1] * 4,
    "support_vectors": [1.0] * 8,
    "coefficients": [1.0] * 12,
    "rho": [0.0] * 6,
    "kernel_type": "RBF",
    "kernel_params": [1.0, 0.0, 3.0],
}
BINARY = {"classlabels_strings": ["no", "yes"], "coefficients": [1.0] * 2, "intercepts": [0.0]}


@pytest.mark.parametrize(
    ("op", "outputs", "attrs", "macs"),
    [
        ("SVMClassifier", 2, SVM, 5 * 20),
        ("SVMClassifier", 2, SVM | {"prob_a": [1.0] * 6, "prob_b": [1.0] * 6}, 5 * 20),
        (
            "SVMRegressor",
            1,
            {"coefficients": [1.0] * 2, "rho": [0.0], "kernel_params": [0.0] * 3},
            10,
        ),
        ("LinearClassifier", 2, BINARY, 10),
        ("LinearRegressor", 1, {"coefficients": [1.0] * 6, "targets": 3}, 30),
        ("TreeEnsembleRegressor", 1, chain_trees(2, 1), 20),
        ("OneHotEncoder", 1, {"cats_int64s": [0, 1, 2]}, 30),
        ("FeatureVectorizer", 1, {"inputdimensions": [3]}, 15),
        ("Normalizer", 1, {"norm": "L2"}, 10),
    ],
)
def test_a_classical_operator_has_the_runtimes_shapes_and_types(op, outputs, attrs, macs):
    model = ml_model(op, ["y", "scores"][:outputs], **attrs)
    graph = load_model(model).graph
    computed = assert_shapes_are_the_runtimes(model, graph)
    assert [t.dtype for t in graph.outputs] == [value.dtype.name for value in computed.values()]
    assert macs_of(graph.layers[0]) == macs
