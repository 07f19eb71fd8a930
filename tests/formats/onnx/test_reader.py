from random import Random

import onnx
import pytest

import latpred
from latpred.errors import LatpredError, ModelError
from latpred.formats.options import InputOptions
from latpred.loading.models import load_model
from tests.onnx_models import assert_shapes_are_the_runtimes, parsed, standalone

OPEN_INPUTS = {
    "yunet_dynamic": InputOptions({"input": (1, 3, 320, 320)}),
    "ppocr_det": InputOptions({"image": (1, 3, 640, 640)}),
    "silero_vad": InputOptions({"input": (1, 576), "state": (2, 1, 128)}, {"sr": 16000}),
}


def read(text, options=None, **weights):
    return load_model(parsed(text, **weights), options).graph


def names(layers):
    return [layer.name for layer in layers]


@pytest.mark.parametrize(
    "name",
    [
        "ghostnet_100",
        "hrnet_w18_small",
        "resnet18.dynamo",
        "resnet18.qoperator",
        "mobilenetv2_100.qdq",
        "mobilevit_xxs",
        "bert_mini.dynamic",
        "bert_mini.dynquant",
        "swin_tiny_patch4_window7_224",
    ],
)
def test_every_shape_of_an_exported_model_is_the_runtimes(exported_models, name):
    path = exported_models / f"{name}.onnx"
    graph = load_model(path).graph
    assert not graph.warnings
    assert_shapes_are_the_runtimes(onnx.load(path), graph)


def test_every_shape_of_the_third_party_models_is_the_runtimes(shared):
    paths = sorted((shared / "models" / "third-party").glob("*.onnx"))
    assert len(paths) >= 7
    for path in paths:
        graph = load_model(path, OPEN_INPUTS.get(path.stem)).graph
        assert not graph.warnings
        if path.stem == "silero_vad":  # all its layers are inside an If
            assert [tensor.shape for tensor in graph.outputs] == [(1, 1), (2, 1, 128)]
        else:
            assert_shapes_are_the_runtimes(onnx.load(path), graph)


def test_a_shape_computed_in_the_graph_is_folded():
    graph = read("""g (float[N, 4, 3] x) => (float[N, M] y) {
        s = Shape(x)
        first = Constant<value_ints = [0]>()
        n = Gather(s, first)
        rest = Constant<value_ints = [-1]>()
        target = Concat<axis = 0>(n, rest)
        y = Reshape(x, target)
    }""")
    assert names(graph.layers) == ["y"]
    assert names(graph.folded) == ["s", "first", "n", "rest", "target"]
    assert graph.outputs[0].shape == (1, 12)
    assert "taken as 1" in graph.assumptions[0]


def test_a_layer_is_named_for_its_node_or_else_its_output():
    model = parsed(
        "g (float[2] x) => (float[2] e) {a=Relu(x) b=Relu(a) c=Relu(b) d=Relu(c) e=Relu(d)}"
    )
    for node, name in zip(model.graph.node, ["own", "twice", "twice", "", "d"], strict=True):
        node.name = name
    assert names(load_model(model).graph.layers) == ["own", "b", "c", "d'", "d"]


def test_nodes_out_of_order_and_stale_shapes_do_not_matter():
    graph = read("g (float[2] x) => (float[9] b) <float[7] a> { b = Relu(a) a = Neg(x) }")
    assert [(layer.name, layer.output.shape) for layer in graph.layers] == [
        ("a", (2,)),
        ("b", (2,)),
    ]


def test_a_weight_listed_as_an_input_is_a_weight():
    graph = read(
        "g (float[1, 4] x, float[4, 2] w) => (float[1, 2] y) { y = MatMul(x, w) }", w=(4, 2)
    )
    assert (names(graph.inputs), graph.weight_bytes) == (["x"], 32)


def test_missing_external_weights_do_not_matter(tmp_path):
    model = parsed("g (float[1, 4] x) => (float[1, 2] y) { y = MatMul(x, w) }", w=(4, 2))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    (tmp_path / "weights").unlink()
    assert load_model(path).graph.weight_bytes == 32


def test_a_free_dimension_prints_the_flag_that_fixes_it():
    text = "g (float[N, 3, H, W] x) => (float[N, 3, H, W] y) { y = Relu(x) }"
    with pytest.raises(ModelError, match="--shape x=1,3,N,N"):
        read(text)
    assert read(text, InputOptions({"x": (2, 3, 5, 5)})).outputs[0].shape == (2, 3, 5, 5)
    with pytest.raises(ModelError, match=r"fixed at \[\?,3,\?,\?\]"):
        read(text, InputOptions({"x": (2, 4, 5, 5)}))
    with pytest.raises(ModelError, match="no input 'image'"):
        read(text, InputOptions({"image": (2, 3, 5, 5)}))


TEXT = """g (float[batch, tokens] x, float[batch, tokens] mask) => (float[batch, tokens] y) {
    y = Mul(x, mask)
}"""


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ({"tokens": (7,)}, (1, 7)),
        ({"tokens": (7,), "batch": (2,)}, (2, 7)),
        ({"x": (3, 5)}, (3, 5)),
    ],
)
def test_a_named_dimension_is_given_once_for_all_inputs(shapes, expected):
    assert [t.shape for t in read(TEXT, InputOptions(shapes)).inputs] == [expected] * 2


def test_a_dimension_is_asked_for_by_name_and_takes_one_size():
    with pytest.raises(ModelError, match=r"--shape x=1,N --shape mask=1,N.*--shape tokens=N"):
        read(TEXT)
    with pytest.raises(ModelError, match="takes one size"):
        read(TEXT, InputOptions({"tokens": (1, 7)}))


def test_a_dimension_applies_to_the_models_that_have_it(frozen_profile):
    models = [parsed(TEXT), "zoo:lenet"]
    assert len(latpred.predict_many(models, "local", shapes={"tokens": 7})) == 2
    with pytest.raises(ModelError, match="tokens"):
        latpred.predict_many(models, "local", shapes={"x": (1, 7), "token": 7})


def test_two_dimensions_with_one_name_may_differ():
    text = "g (float[1, n, n] x) => (float[1, n, n] y) { y = Relu(x) }"
    assert read(text, InputOptions({"x": (1, 4, 6)})).outputs[0].shape == (1, 4, 6)


def test_a_sequence_before_the_batch_is_not_taken_for_it():
    text = "g (float[steps, batch, 4] x) => (float[steps, batch, 4] y) { y = Relu(x) }"
    with pytest.raises(ModelError, match="--shape x=N,1,4"):
        read(text)


def test_an_unknown_operator_takes_its_declared_shape_or_a_stated_guess():
    graph = read("g (float[1, 8] x) => (float[1, 3] y) { a = acme.Blur(x) y = acme.Pick(a) }")
    assert [layer.output.shape for layer in graph.layers] == [(1, 8), (1, 3)]
    (warning,) = graph.warnings
    assert "'a' (acme:Blur)" in warning


def test_layers_after_a_wrong_guess_are_guessed_too():
    graph = read(
        "g (float[1, 8] x) => (float[1, 2] y) { a = acme.Halve(x) y = MatMul(a, w) }", w=(4, 2)
    )
    assert graph.outputs[0].shape == (1, 2)


def test_a_guess_of_the_wrong_rank_leaves_later_layers_unknown():
    body = "a = acme.Fold(x) y = Transpose<perm = [0, 2, 1]>(a)"
    graph = read(f"g (float[1, 8] x) => (float[1, 2, 4] y) {{ {body} }}")
    assert graph.layers[1].op == "Transpose?" and graph.outputs[0].shape == (1, 2, 4)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y) y = Relu(a)", "cycle"),
        ("y = Add(x, ghost)", "'ghost', which nothing makes"),
        ("a = Relu(x)", "No layer makes the output 'y'"),
        ("y = Relu(x) y = Neg(x)", "'y' is made twice"),
    ],
)
def test_a_broken_graph_is_refused(body, message):
    with pytest.raises(ModelError, match=message):
        read(f"g (float[2] x) => (float[2] y) {{ {body} }}")


def test_a_deep_graph_does_not_overflow_the_stack():
    body = " ".join(f"t{i + 1} = Relu(t{i})" for i in range(5000))
    assert len(read(f"g (float[2] t0) => (float[2] t5000) {{ {body} }}").layers) == 5000


def test_a_damaged_file_is_predicted_or_refused_but_never_crashes(tmp_path, frozen_profile):
    model = standalone(load_model("zoo:shufflenet_v2,width=0.1,resolution=32").graph, tmp_path)
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT:
            weight.ClearField("raw_data")
            weight.data_location = onnx.TensorProto.EXTERNAL
    sound, path, random, refused = model.SerializeToString(), tmp_path / "m.onnx", Random(0), 0
    for _ in range(400):
        data = bytearray(sound)
        data[random.randrange(len(data))] = random.choice(
            [0, 1, 2, 127, 255, random.randrange(256)]
        )
        path.write_bytes(data)
        try:
            assert 0 < latpred.predict(path, "local").latency_ms < float("inf")
        except LatpredError:
            refused += 1
    assert 0 < refused < 400
