"""A kernel that was not measured is named, and its time is bounded or called a lower bound."""

import shlex

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import latpred
from latpred.profiles.library import choose_profile
from latpred.profiles.target import TargetQuery
from tests.command import json_from
from tests.command import latpred as run


def saved(path, nodes, dtype=np.float32, shape=(1, 64, 256), weight=(256, 256)):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (helper.make_tensor_value_info(name, code, shape) for name in "xy")
    weights = [numpy_helper.from_array(np.ones(weight, dtype), "w")]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("example", 1)]
    graph = helper.make_graph(nodes, "model", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


PRODUCT = [helper.make_node("MatMul", ["x", "w"], ["y"], "product")]
CUSTOM = [
    helper.make_node("MatMul", ["x", "w"], ["z"], "product"),
    helper.make_node("Secret", ["z"], ["y"], "secret", domain="example"),
]


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "int64"])
def test_another_element_type_does_not_pass_for_float32(released_profiles, tmp_path, dtype):
    usual = latpred.predict(saved(tmp_path / "usual.onnx", PRODUCT), "released")
    other = latpred.predict(saved(tmp_path / "other.onnx", PRODUCT, dtype), "released")
    kernel, slowest = other.kernels[0], choose_profile(TargetQuery("released")).slowest_ms_per_mac
    assert not usual.warnings and not other.is_lower_bound
    assert (kernel.type, kernel.estimated, kernel.macs) == (
        f"MatMul.batched[{dtype}]",
        True,
        64 * 256**2,
    )
    assert kernel.type in other.warnings[0]
    assert other.interval_ms[1] > kernel.macs * slowest > 50 * usual.latency_ms


def test_16_bit_activations_are_not_8_bit_ones(shared):
    predicted = latpred.predict(shared / "cases/int16x8.tflite", "amd-epyc")
    assert predicted.kernels[0].type.startswith("Conv[int16]") and predicted.kernels[0].estimated
    assert predicted.interval_ms[1] > 152


def test_work_that_cannot_be_counted_gives_a_lower_bound_everywhere(tmp_path):
    model, table, page = (tmp_path / name for name in ("m.onnx", "t.csv", "p.html"))
    arguments = ("predict", saved(model, CUSTOM), "--device", "amd-epyc")
    result = run(*arguments, "--csv", table, "--report", page)
    assert "lower bound" in result.stdout.splitlines()[0] and "interval" not in result.stdout
    assert "example:Secret cannot be counted" in result.stderr.split("warning")[1]
    assert table.read_text().rstrip(",\n").endswith("True") and "a lower bound" in page.read_text()
    data = json_from(*arguments)
    assert data["is_lower_bound"] and data["interval_ms"][0] < data["interval_ms"][1]
    assert data["outputs"] == {"y": {"shape": [1, 64, 256], "dtype": "float32"}}
    assert data["kernels"][0]["output_shapes"] == [[1, 64, 256]]
    assert run(*arguments, "zoo:lenet").stdout.count("a lower bound") == 1
    assert "at least" in repr(latpred.predict(model, "amd-epyc", method="flops"))
    plan = latpred.partition(model, device="amd-epyc", server="9gflops", link="wifi")
    assert any("lower bound" in text for text in plan.warnings)


def printed_command(prediction):
    (command,) = [x.partition("with: ")[2] for x in prediction.warnings if "--missing" in x]
    return shlex.split(command)[1:]


@pytest.mark.parametrize("is_traced", [True, False])
def test_the_printed_command_measures_the_missing_kernels(
    profiled, tmp_path, monkeypatch, is_traced
):
    monkeypatch.setattr("latpred.profiler.missing._MOST_ROUNDS", 2)
    monkeypatch.setattr("latpred.profiler.missing._LONGEST_TRACED_MS", 1000 * is_traced)
    model = saved(tmp_path / "it's mine.onnx", PRODUCT, np.int64, (1, "rows", 256))
    (known := tmp_path / "known.csv").write_text("model,latency_ms\nzoo:lenet,0.1")
    latpred.calibrate([], "local", csv=known)
    before, lenet = latpred.predict(model, "local", shapes={"rows": 64}), "zoo:lenet"
    unrelated = latpred.predict(lenet, "local")
    assert "1 kernel(s)" in run(*printed_command(before)).stdout

    after = latpred.predict(model, "local", shapes={"rows": 64})
    assert before.kernels[0].estimated and not after.kernels[0].estimated
    assert not any("--missing" in text for text in after.warnings)
    assert after.interval_ms[1] / after.interval_ms[0] < before.interval_ms[1] / before.latency_ms
    assert latpred.predict(lenet, "local") == unrelated and "calibrated" in after.profile
    # Another size is still named, but its estimate follows the one that was timed.
    larger = latpred.predict(model, "local", shapes={"rows": 128}).kernels[0]
    assert larger.estimated  # and the calibration adds a little for each kernel, whatever its size
    assert larger.latency_ms == pytest.approx(2 * after.kernels[0].latency_ms, rel=0.05)


def test_a_kernel_that_cannot_run_is_reported_and_changes_nothing(profiled, tmp_path):
    secret = helper.make_node("Secret", ["x"], ["y"], domain="example")
    before = latpred.predict(model := saved(tmp_path / "m.onnx", [secret]), "local")
    with pytest.raises(latpred.DeviceError, match=r"could not be timed.*example:Secret"):
        latpred.profile("local", models=[model], missing=True)
    assert latpred.predict(model, "local") == before


def test_missing_needs_a_model_and_a_profile_of_ones_own():
    with pytest.raises(latpred.UsageError, match="--for MODEL"):
        latpred.profile("local", missing=True)
    with pytest.raises(latpred.ProfileError, match="no profile of yours"):
        latpred.profile("local", models=["zoo:lenet"], missing=True)
