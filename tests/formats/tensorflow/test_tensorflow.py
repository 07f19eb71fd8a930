import subprocess
from random import Random

import numpy as np
import pytest

import latpred
from latpred.device.connection import connect
from latpred.device.registry import Address
from latpred.device.target_choice import target_to_run
from latpred.errors import ModelError
from latpred.formats.openvino import conversion
from latpred.formats.options import InputOptions
from latpred.formats.tensorflow.nodes import read_nodes
from latpred.loading.models import load_model
from latpred.profiles.target import TargetQuery
from tests.graph_defs import constant, field, node, placeholder, weight
from tests.onnx_models import parsed

SAME = {"strides": [1, 1, 1, 1], "padding": "SAME"}
NETWORK = b"".join(
    [
        placeholder("image", [-1, -1, 16, 3]),
        placeholder("left_over", [-1, -1]),
        weight("w1", 3, 3, 3, 8),
        node("conv", "Conv2D", "image", "w1", "^left_over", strides=[1, 2, 2, 1], padding="SAME"),
        weight("b1", 8),
        node("bias", "BiasAdd", "conv", "b1"),
        node("relu", "Relu6", "bias"),
        weight("w2", 3, 3, 8, 1),
        node("depthwise", "DepthwiseConv2dNative", "relu", "w2", **SAME),
        node("join", "AddV2", "relu", "depthwise:0"),
        node("pool", "MaxPool", "join", ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID"),
        constant("axes", np.int32([1, 2])),
        node("mean", "Mean", "pool", "axes"),
        weight("w3", 8, 5),
        node("dense", "MatMul", "mean", "w3"),
    ]
)
SHAPES = {"image": (2, 12, 16, 3)}


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "My Modèle (frozen).PB").write_bytes(NETWORK)
    return path


def test_layers_have_their_nodes_names_and_only_the_input_is_transposed(path):
    first, *rest = load_model(path, InputOptions(SHAPES)).graph.layers
    assert (first.op, first.input().shape) == ("Transpose", (2, 12, 16, 3))
    assert [(x.name, x.op, x.output.shape) for x in rest] == [
        ("conv", "Conv", (2, 8, 6, 8)),
        ("relu", "Clip", (2, 8, 6, 8)),
        ("depthwise", "Conv", (2, 8, 6, 8)),
        ("join", "Add", (2, 8, 6, 8)),
        ("pool", "MaxPool", (2, 8, 3, 4)),
        ("mean", "ReduceMean", (2, 8)),
        ("dense", "Gemm", (2, 5)),
    ]


def test_a_folder_of_them_is_predicted_for_openvino_with_every_node_accounted_for(path):
    (p,) = latpred.predict_many(path.parent, "amd-epyc", shapes=SHAPES)
    listed = [*p.eliminated, *(name for kernel in p.kernels for name in kernel.layers)]
    assert "openvino" in p.profile and len(listed) == len(set(listed))
    assert set(read_nodes(path)) <= set(listed)


def test_openvino_runs_the_file_at_the_given_shape(path):
    model = load_model(path, InputOptions(SHAPES))
    target = target_to_run(TargetQuery("local"), Address(), model.format)
    with connect(target) as runner:
        assert target.runtime == "openvino" and runner.compute(model, 60)[0].shape == (2, 5)


def test_a_value_steers_the_shapes(tmp_path):
    nodes = placeholder("x", [2, 3]), placeholder("n", [2], "int32"), node("y", "Tile", "x", "n")
    (tmp_path / "graph").write_bytes(b"".join(nodes))
    graph = load_model(tmp_path / "graph", InputOptions(values={"n": 4})).graph
    assert [tensor.shape for tensor in graph.outputs] == [(8, 12)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NETWORK, "--shape image=1,N,16,3, with"),
        (NETWORK[:300], "truncated or damaged"),
        (NETWORK + node("conv", "Relu", "dense"), "no name of its own"),
        (NETWORK + node("end", "Relu", "ghost"), "'ghost', which nothing makes"),
        (placeholder("x", [4]) + node("y", "Frobnicate", "x"), "does not know Frobnicate"),
        (field(1, 1) + field(2, field(2, NETWORK)), "SavedModel.*ovc FOLDER"),
        (b'node {\n  name: "x"', "as_text=False"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_bad_file_has_its_own_message(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ModelError, match=message):
        load_model(path)


def test_an_onnx_file_named_pb_is_read_as_onnx(path):
    path.write_bytes(parsed("g (float[2] x) => (float[2] y) { y = Relu(x) }").SerializeToString())
    assert load_model(path).format == "onnx"


def test_a_missing_openvino_names_the_extra(path, monkeypatch):
    monkeypatch.setattr(conversion, "find_spec", lambda name: None)
    with pytest.raises(ModelError, match=r"pip install 'latpred\[openvino\]'"):
        load_model(path, InputOptions(SHAPES))


@pytest.mark.parametrize(
    ("script", "message"),
    [("import os; os.kill(os.getpid(), 9)", "crashed"), ("while True: pass", "no answer")],
)
def test_openvino_may_crash_or_hang(path, tmp_path, monkeypatch, script, message):
    (tmp_path / "worker.py").write_text(script)
    monkeypatch.setattr(conversion.worker, "__file__", tmp_path / "worker.py")
    monkeypatch.setattr(conversion, "_TIMEOUT_S", 0.2 if "pass" in script else 60)
    with pytest.raises(ModelError, match=message):
        load_model(path, InputOptions(SHAPES))


def test_a_damaged_file_is_refused_or_handed_to_openvino(path, monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess("", 1, b""))
    random, handed_on = Random(0), 0
    for _ in range(150):
        data = bytearray(NETWORK)
        data[random.randrange(len(data))] = random.choice([0, 1, 11, 255, random.randrange(256)])
        path.write_bytes(data)
        with pytest.raises(ModelError) as refusal:
            load_model(path, InputOptions(SHAPES))
        handed_on += "OpenVINO cannot" in str(refusal.value)
    assert 0 < handed_on < 150
