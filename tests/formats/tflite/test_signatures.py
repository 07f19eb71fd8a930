"""Each signature of a TFLite file is read, run and cut, wherever its weights lie."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import latpred
from latpred.cli.flags import parse_shapes
from latpred.device.android.benchmark_model import model_flags
from latpred.errors import ModelError
from latpred.formats.options import InputOptions
from latpred.formats.stage_parts import divide
from latpred.formats.tflite.slicing import TfliteFile
from latpred.loading.models import load_model
from tests.formats.tflite.test_operators import looping
from tests.tflite_models import TfliteModel, table

WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4)


def two_entries(folder, names):
    """The second gives 3 numbers for each row, and is the default."""
    m = TfliteModel()
    m.add("NEG", [x := m.input((1, 4), name=names[0])])
    m.sign("negate", rows=x)
    m.begin_graph()
    x = m.input((1, 4), name=names[1], shapeSignature=[-1, 4])
    m.add("FULLY_CONNECTED", [x, m.constant(WEIGHTS)], None, "FullyConnected")
    m.sign("serving_default", rows=x)
    return m.save(folder)


def staged(path, x, options=None):
    """The result of the stages, with a cut before the last layer."""
    file = TfliteFile(path.read_bytes(), options or InputOptions(), path.parent)
    stages = [0] * (len(file.graph.layers) - 1) + [1]
    for part in divide(file, stages, file.outputs):
        interpreter = Interpreter(model_content=b"".join(file.write(part)))
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.float32(x))
        interpreter.invoke()
        x = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    return x


def test_the_other_signatures_are_named_and_can_be_chosen(shared):
    path = shared / "cases/two_signatures.tflite"
    first, second = (latpred.predict(path, "pi4", signature=x) for x in (None, "encode"))
    assert any("'decode'" in x and "'encode'" in x for x in first.warnings)
    assert second.latency_ms > 50 * first.latency_ms
    with pytest.raises(ModelError, match=r"no signature 'encoder'.*encode"):
        latpred.predict(path, "pi4", signature="encoder")


@pytest.mark.parametrize("names", [("a", "b"), ("x", "x"), ("", "")])
def test_the_chosen_signature_is_run_and_cut_whatever_its_tensors_names(names, litert, tmp_path):
    path, options = two_entries(tmp_path, names), InputOptions({"rows": (2, 4)}, {"rows": 1})
    expected = np.ones((2, 4)) @ WEIGHTS.T
    np.testing.assert_allclose(litert.compute(load_model(path, options), 60)[0], expected)
    np.testing.assert_allclose(
        staged(path, np.ones((2, 4)), InputOptions(options.shapes)), expected
    )
    other = load_model(path, InputOptions(values={"rows": 1}, signature="negate"))
    assert litert.compute(other, 60)[0].tolist() == [[-1] * 4]


def test_a_phone_is_told_the_signature(tmp_path):
    model = load_model(two_entries(tmp_path, "ab"), InputOptions({"rows": (2, 4)}))
    expected = "--signature_to_run_for=serving_default --input_layer=b --input_layer_shape=2,4"
    assert model_flags(model) == expected.split()


def test_a_loop_is_cut_out_whole(tmp_path):
    result = staged(looping(tmp_path, False), np.ones((1, 8)))
    np.testing.assert_allclose(result, np.tanh((8 / 9) ** 7), rtol=1e-4)


def with_outside_weights(folder, is_other_file):
    m = TfliteModel()
    x, weights = m.input((1, 4)), m.tensor(WEIGHTS.shape)
    m.add("NEG", [m.add("FULLY_CONNECTED", [x, weights], None, "FullyConnected")])
    if is_other_file:
        m.graph.tensors[weights].externalBuffer = 5
        m.model.externalBufferGroups = [table("ExternalBufferGroup", name="weights.bin")]
        m.model.externalBuffers = [table("ExternalBuffer", id=5, offset=16, length=48)]
        (folder / "weights.bin").write_bytes(bytes(16) + WEIGHTS.tobytes())
        return m.save(folder)
    m.graph.tensors[weights].buffer = 1
    m.model.buffers.append(table("Buffer", offset=4096, size=48))
    path = m.save(folder)
    path.write_bytes(path.read_bytes().ljust(4096, b"\0") + WEIGHTS.tobytes())
    return path


@pytest.mark.parametrize("is_other_file", [False, True])
def test_weights_outside_the_flatbuffer_reach_the_stages(is_other_file, tmp_path):
    path = with_outside_weights(tmp_path, is_other_file)
    assert staged(path, np.ones((1, 4))).tolist() == [[-6, -22, -38]]


def test_only_cutting_needs_the_file_of_weights(tmp_path):
    path = with_outside_weights(tmp_path, True)
    (tmp_path / "weights.bin").unlink()
    assert latpred.predict(path, "pi4").latency_ms > 0
    with pytest.raises(ModelError, match=r"weights\.bin"):
        staged(path, np.ones((1, 4)))


def test_zero_is_a_size_on_the_command_line():
    assert parse_shapes(["past=0", "x=1,0,8"]) == {"past": (0,), "x": (1, 0, 8)}


def test_a_saved_plan_keeps_its_signature(shared, tmp_path):
    path, hosts = shared / "cases/two_signatures.tflite", {"device": "1gflops", "server": "2gflops"}
    plan = latpred.partition(path, link="3g", signature="encode", **hosts).to_dict()
    latpred.split(path, plan, tmp_path / "stages")
    (stage,) = (tmp_path / "stages").glob("*.tflite")
    assert load_model(stage).graph.inputs[0].shape == (1, 96, 96, 32)
    with pytest.raises(latpred.LatpredError, match="plan is for another"):
        latpred.split(path, plan, tmp_path / "stages", signature="decode")


def test_another_format_has_no_signature():
    with pytest.raises(ModelError, match="only a TFLite file"):
        latpred.predict("zoo:lenet", "pi4", signature="encode")


@pytest.mark.parametrize("is_other_file", [False, True])
def test_a_file_with_outside_weights_is_run(is_other_file, litert, tmp_path):
    model = load_model(with_outside_weights(tmp_path, is_other_file))
    assert litert.compute(model, 60)[0].shape == (1, 3)
