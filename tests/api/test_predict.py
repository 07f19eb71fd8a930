import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import latpred
from latpred.profiles.profile import METHODS
from tests.onnx_models import parsed, standalone


def test_every_exported_model_is_predicted_with_every_layer_accounted_for(
    profiled, exported_models
):
    for path in sorted(exported_models.glob("*.onnx")):
        nodes = onnx.load(path).graph.node
        for method in METHODS:
            p = latpred.predict(path, "local", method=method)
            listed = [*p.eliminated, *(name for kernel in p.kernels for name in kernel.layers)]
            assert sorted(listed) == sorted(node.name or node.output[0] for node in nodes)
            assert all(kernel.latency_ms > 0 for kernel in p.kernels)
            assert sum(kernel.latency_ms for kernel in p.kernels) == pytest.approx(float(p))
            assert 0 < p.interval_ms[0] < p.latency_ms < p.interval_ms[1]


def test_third_party_files_and_onnxs_own_are_answered_in_full(frozen_profile, shared):
    light = sorted(Path(onnx.__file__).parent.rglob("light_*.onnx"))
    files = sorted((shared / "models" / "third-party").iterdir())
    shapes = {"yunet_dynamic": {"input": (1, 3, 320, 320)}, "ppocr_det": {"image": (1, 3, 64, 64)}}
    shapes["silero_vad"] = {"input": (1, 576), "state": (2, 1, 128)}
    assert len(light) >= 9 and len(files) >= 18
    for path in (*light, *files):
        for device in ("local", "pi4"):
            p = latpred.predict(path, device, shapes=shapes.get(path.stem))
            listed = [*p.eliminated, *(name for kernel in p.kernels for name in kernel.layers)]
            assert len(listed) == len(set(listed)) and p.latency_ms > 0
            assert not any("not counted" in warning for warning in p.warnings)
            if path.suffix == ".onnx":
                nodes = onnx.load(path).graph.node
                assert {node.name or node.output[0] for node in nodes} <= set(listed)


def test_a_model_is_the_same_by_name_as_a_file_and_in_memory(frozen_profile, tmp_path):
    from latpred.loading.models import load_model

    name = "zoo:mobilenet_v3_small"
    graph = load_model(name).graph
    proto = standalone(graph, tmp_path)
    onnx.save(proto, tmp_path / "m.onnx")
    times = {
        float(p) for p in latpred.predict_many([name, graph, proto, tmp_path / "m.onnx"], "local")
    }
    assert len(times) == 1


@pytest.mark.parametrize("method", ["kernel", "layer"])
def test_an_unknown_operator_gets_an_estimate_a_warning_and_a_wider_interval(
    frozen_profile, method
):
    def predict(op, side):
        image = f"float[1, 32, {side}, {side}]"
        model = parsed(f"g ({image} x) => ({image} y) {{ y = {op}(x) }}")
        return latpred.predict(model, "local", method=method)

    small, large, known = (
        predict("acme.Blur", 16),
        predict("acme.Blur", 256),
        predict("Sigmoid", 256),
    )
    assert large.kernels[0].estimated
    assert large.kernels[0].latency_ms > 10 * small.kernels[0].latency_ms > 0
    assert "acme:Blur" in large.warnings[0] and not known.warnings
    assert large.interval_ms[1] / float(large) > 2 * known.interval_ms[1] / float(known)


def test_a_kernel_beyond_those_profiled_widens_the_interval_and_is_named(profiled):
    usual, huge = (
        latpred.predict(f"zoo:resnet18,resolution={side}", "local") for side in (64, 4096)
    )
    assert max(k.excess for k in huge.kernels) > 20 * max(k.excess for k in usual.kernels)
    assert huge.interval_ms[1] / float(huge) > 1.1 * usual.interval_ms[1] / float(usual)
    assert any("Conv" in text and "extrapolated" in text for text in huge.warnings)


def test_a_layer_without_inputs_is_predicted(frozen_profile):
    model = parsed("g () => (float[8] y) { y = RandomNormal<shape = [8]>() }")
    assert latpred.predict(model, "local").kernels[0].layers == ("y",)


def test_a_model_in_another_precision_is_flagged(frozen_profile):
    model = parsed("g (float16[1, 8] x) => (float16[1, 8] y) { y = Relu(x) }")
    assert "float16" in latpred.predict(model, "local").warnings[-1]


def test_a_bad_model_among_many_is_raised_or_returned(frozen_profile):
    models = ["zoo:lenet", "nowhere.onnx", "zoo:alexnet"]
    with pytest.raises(latpred.ModelError):
        latpred.predict_many(models, "local")
    kinds = [type(result) for result in latpred.predict_many(models, "local", on_error="return")]
    assert kinds == [latpred.Prediction, latpred.ModelError, latpred.Prediction]
    with pytest.raises(latpred.UsageError, match="in a list"):
        latpred.predict_many("zoo:lenet", "local")


def test_a_shape_applies_to_the_models_that_have_its_input(frozen_profile):
    free = parsed("g (float[N, M] x) => (float[N, M] y) { y = Relu(x) }")
    assert len(latpred.predict_many([free, "zoo:lenet"], "local", shapes={"x": (1, 8)})) == 2
    with pytest.raises(latpred.ModelError, match="no input 'z'"):
        latpred.predict_many([free, "zoo:lenet"], "local", shapes={"x": (1, 8), "z": (1,)})
    with pytest.raises(latpred.UsageError, match="by input name"):
        latpred.predict(free, "local", shapes={"x": "1,8"})


def test_predicting_loads_no_runtime_and_nothing_heavy(frozen_profile):
    script = "import sys, latpred; latpred.predict('zoo:lenet', 'local'); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"onnxruntime", "onnx", "sklearn", "scipy", "matplotlib", "networkx"}
    assert not loaded & {"pandas", "joblib", "jinja2"}


def test_the_docs_list_the_whole_public_surface():
    text = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    assert set(latpred.__all__) <= set(re.findall(r"`(\w+)", text))
