"""Reading .tflite files, checked against the runtime, and writing them without their weights."""

import subprocess
import sys
from random import Random

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import latpred
from latpred.agent.measure.random_data import with_appended_weights
from latpred.errors import DeviceError, ModelError
from latpred.formats.options import InputOptions
from latpred.formats.tflite.writer import write_tflite
from latpred.loading.models import load_model

REFERENCE = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


@pytest.fixture
def files(shared):
    return {path.stem: path for path in (shared / "models" / "third-party").glob("*.tflite")}


@pytest.fixture
def lenet(tmp_path):
    file = write_tflite(load_model("zoo:lenet,width=0.2").in_format("tflite").graph)
    (tmp_path / "Le Net.TFLITE").write_bytes(with_appended_weights(file.data, file.appended))
    return tmp_path / "Le Net.TFLITE"


def test_every_shape_and_type_is_what_the_runtime_allocates(files):
    assert len(files) == 10
    for path in files.values():
        interpreter = Interpreter(str(path), experimental_op_resolver_type=REFERENCE)
        interpreter.allocate_tensors()
        allocated = {x["name"]: x for x in interpreter.get_tensor_details()}
        graph = load_model(path).graph
        assert len(graph.layers + graph.folded) == len(interpreter._get_ops_details())
        for tensor in graph.producers:
            theirs = allocated[tensor.name]
            assert (tensor.shape, tensor.dtype) == (
                tuple(theirs["shape"]),
                theirs["dtype"].__name__,
            )


def test_float16_weights_cost_no_kernel_and_integers_have_their_own_times(files):
    half = latpred.predict(files["face_detection"], "pi4")
    assert len(half.eliminated) == 74 and not any("computes in" in x for x in half.warnings)
    for name, dtype in (("resnet8_int8", "int8"), ("mobilenet_v2_uint8", "uint8")):
        prediction = latpred.predict(files[name], "pi4")
        assert prediction.kernels[0].type.startswith(f"Conv[{dtype}]")
        assert not prediction.kernels[0].estimated
    whole, small = (latpred.predict(files[name], "pi4") for name in ("vww_96", "vww_96_int8"))
    assert 2 < whole.latency_ms / small.latency_ms < 3.5  # as in the published results


def test_a_free_batch_can_be_set(files):
    options = InputOptions({"input_1": (4, 32, 32, 3)})
    assert load_model(files["resnet8"], options).graph.outputs[0].shape == (4, 10)
    measured = latpred.measure(files["resnet8"], "local", shapes=options.shapes, duration=0.1)
    assert "litert" in measured.target


def test_the_other_format_is_lowered_and_says_so(files, shared, frozen_profile):
    mnist = shared / "models" / "third-party" / "mnist.onnx"
    for result in (
        latpred.predict(files["vww_96"], "local"),
        latpred.predict(mnist, "pi4"),
        latpred.measure(files["face_detection"], "local", runtime="openvino", duration=0.1),
        latpred.measure(mnist, "local", runtime="litert", duration=0.1),
    ):
        assert any("was lowered" in warning for warning in result.warnings)
    assert not any("lowered" in x for x in latpred.predict(files["vww_96"], "pi4").warnings)
    for name in ("mnist_lstm", "vww_96_int8"):
        assert float(latpred.measure(files[name], "local", runtime="onnxruntime", duration=0.1)) > 0
    b = latpred.GraphBuilder()
    gated = b.build(b.recurrent(b.input((3, 1, 4)), 8, "GRU"))
    with pytest.raises(DeviceError, match="Convert the file yourself"):
        latpred.measure(gated, "local", runtime="litert", duration=0.1)


def test_prediction_loads_no_runtime(lenet):
    script = f"import sys, latpred; latpred.predict({str(lenet)!r}, 'pi4'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"ai_edge_litert", "tflite_runtime", "onnxruntime", "openvino"} & set(loaded)


def test_weights_are_not_sent_and_the_made_up_ones_keep_activations_normal():
    graph = load_model("zoo:resnet18,resolution=32").in_format("tflite").graph
    file = write_tflite(graph)
    assert len(file.data) < graph.weight_bytes / 1000
    interpreter = Interpreter(model_content=with_appended_weights(file.data, file.appended))
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.ones(graph.inputs[0].shape, np.float32))
    interpreter.invoke()
    assert 1e-2 < interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).std() < 1e2


def test_a_truncated_file_is_refused_and_damage_never_crashes(lenet):
    data, random = lenet.read_bytes(), Random(0)
    for length in (8, 40, 1000, len(data) - 2000):
        lenet.write_bytes(data[:length])
        with pytest.raises(ModelError, match="truncated"):
            load_model(lenet)
    refused = 0
    for _ in range(400):
        damaged = bytearray(data)
        for _ in range(3):
            damaged[random.randrange(8, 3000)] = random.choice((0, 1, 255, random.randrange(256)))
        lenet.write_bytes(damaged)
        for result in latpred.predict_many([lenet], "pi4", on_error="return"):
            refused += isinstance(result, ModelError)
            assert isinstance(result, ModelError) or result.latency_ms > 0
    assert 50 < refused < 400
