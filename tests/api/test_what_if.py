"""Another precision, and all devices."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import latpred
from latpred.cli.app import app
from latpred.formats.onnx.reader import read_onnx_file
from latpred.formats.options import InputOptions
from latpred.profiles import library
from latpred.profiles.target import Target
from latpred.report.ranking import ranking_figure, show_rankings
from tests.onnx_models import standalone

SMALL = "zoo:resnet18,width=0.25,resolution=64"


def layers_of(prediction):
    return sorted([*(x for k in prediction.kernels for x in k.layers), *prediction.eliminated])


def types_of(prediction):
    return Counter(kernel.type for kernel in prediction.kernels)


def residual(batch_norm=False):
    b = latpred.GraphBuilder("residual")
    x = b.conv(b.input((1, 3, 32, 32)), 16, 3, bias=not batch_norm)
    x = b.activation(b.batch_norm(x) if batch_norm else x, "relu")
    x = b.add(x, b.conv(b.depthwise(x, activation="relu6"), 16))
    return b.build(b.dense(b.global_average_pool(b.max_pool(x)), 10))


def test_int8_has_the_kernels_that_onnx_runtimes_quantiser_leaves(tmp_path):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    onnx.save(standalone(residual(), tmp_path), path := tmp_path / "float.onnx")
    name = read_onnx_file(path, InputOptions()).inputs[0].name
    feeds = iter([{name: np.ones((1, 3, 32, 32), "float32")}])

    class Reader(CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    quantize_static(path, tmp_path / "int8.onnx", Reader())
    real = latpred.predict(tmp_path / "int8.onnx", "amd-epyc")
    assert types_of(latpred.predict(path, "amd-epyc", precision="int8")) == types_of(real)


@pytest.mark.parametrize("runtime", ["onnxruntime", "litert"])
def test_int8_folds_batch_norms_keeps_every_layer_and_is_labelled(runtime):
    plain, what_if, folded = (
        latpred.predict(residual(norm), "amd-epyc", runtime=runtime, precision=precision)
        for norm, precision in ((True, None), (True, "int8"), (False, "int8"))
    )
    assert layers_of(what_if) == layers_of(plain)
    assert types_of(what_if) == types_of(folded) != types_of(plain)
    assert what_if.outputs == plain.outputs
    assert what_if.profile.endswith("as if quantised to int8")
    assert "what-if" in what_if.warnings[-1]


@pytest.mark.parametrize("runtime", ["onnxruntime", "litert"])
def test_a_quantised_model_stays_or_gets_its_float_form(runtime):
    def predicted(model, precision=None):
        return latpred.predict(model, "amd-epyc", runtime=runtime, precision=precision)

    quantised = f"{SMALL},precision=int8"
    plain, same, floats = (predicted(quantised, x) for x in (None, "int8", "float32"))
    assert replace(same, warnings=same.warnings[:-1]) == plain
    assert "quantised already" in same.warnings[-1]
    assert layers_of(floats) == layers_of(plain)
    assert floats.latency_ms == pytest.approx(predicted(SMALL).latency_ms, rel=0.05)
    assert not any("int8" in name or "uantize" in name for name in types_of(floats))
    assert predicted(SMALL, "float32") == predicted(SMALL)


def test_float16_becomes_float32():
    b = latpred.GraphBuilder("half")
    x = b.layer("Cast", b.input((1, 8, 16, 16)), to="float16")
    b.float_type = "float16"
    graph = b.build(b.layer("Cast", b.conv(x, 16, 3), to="float32"))
    floats = latpred.predict(graph, "amd-epyc", precision="float32")
    assert not any("float16" in name or "Cast" in name for name in types_of(floats))
    assert layers_of(floats) == layers_of(latpred.predict(graph, "amd-epyc"))


def test_packed_weights_have_no_float_form():
    b = latpred.GraphBuilder("packed")
    weight = b.weight(32, 1, 16)
    weight.dtype = "uint8"
    sizes = {"K": 32, "N": 32, "bits": 4, "block_size": 32}
    y = b.layer("com.microsoft:MatMulNBits", b.input((1, 32)), weight, b.weight(32), **sizes)
    with pytest.raises(latpred.ModelError, match=r"Predict a float32 file.*MatMulNBits"):
        latpred.predict(b.build(y), "amd-epyc", precision="float32")


def test_a_what_if_offers_no_command_that_would_time_other_kernels(frozen_profile):
    assert "--missing" in str(latpred.predict(f"{SMALL},precision=int8", "local").warnings)
    warnings = str(latpred.predict(SMALL, "local", precision="int8").warnings)
    assert "no predictor" in warnings
    assert "--missing" not in warnings


def test_all_ranks_each_device_and_provider_once(frozen_profile):
    ranked = latpred.predict_many([SMALL], "all")
    wanted = {(x.target.device, x.target.provider) for x in library.entries()}
    assert sorted((x.device, x.provider) for x in ranked) == sorted(wanted)
    assert ranked == sorted(ranked, key=float)
    for x in ranked[:3]:
        alone = latpred.predict(SMALL, x.device, provider=x.provider)
        assert (alone.profile, alone.latency_ms) == (x.profile, x.latency_ms)


def test_all_filters_and_never_takes_the_nearest():
    assert {x.runtime for x in latpred.predict_many([SMALL], "all", runtime="openvino")} == {
        "openvino"
    }
    with pytest.raises(latpred.UsageError, match="no device has such a profile"):
        latpred.predict_many([SMALL], "all", threads=77)
    with pytest.raises(latpred.UsageError, match="predict_many"):
        latpred.predict(SMALL, "all")


def test_a_damaged_profile_is_left_out_of_the_ranking(frozen_profile):
    (frozen_profile / "profile.json").write_text("{")
    ranked = latpred.predict_many([SMALL], "all", runtime="onnxruntime")
    assert "local" not in {x.device for x in ranked}
    assert "local (cpu) is left out" in ranked[0].warnings[0]


def test_a_device_named_all_keeps_its_name(frozen_profile):
    shutil.copytree(frozen_profile, Target("all").folder)
    assert latpred.predict(SMALL, "all").profile.startswith("all (")
    assert len(latpred.predict_many([SMALL], "all")) == 1


def test_the_command_prints_a_narrow_table_and_draws_it(tmp_path):
    words = ["predict", SMALL, "--device", "all", "--provider", "cpu"]

    def run(*flags):
        result = CliRunner().invoke(app, [*words, *map(str, flags)])
        assert result.exit_code == 0, result.output
        return result

    shown = run("--plot", tmp_path / "a.svg", "--report", tmp_path / "a.html")
    assert max(map(len, shown.stdout.splitlines())) <= 80
    assert "pi4 *" in shown.stdout
    assert "is an estimate, not a measurement" not in shown.output
    assert "pi4, cpu" in (tmp_path / "a.svg").read_text()
    assert "data:image/png" in (tmp_path / "a.html").read_text()
    rows = [json.loads(line) for line in run("--json").stdout.splitlines()]
    places = [shown.stdout.index(f"\n{x}") for x in dict.fromkeys(x["device"] for x in rows)]
    assert places == sorted(places)


def test_a_lower_bound_has_no_interval_in_the_ranking(capsys):
    first = latpred.predict_many([SMALL], "all", runtime="openvino")[0]
    show_rankings([bound := replace(first, is_lower_bound=True)])
    assert "a lower bound" in capsys.readouterr().out
    assert [line.get_marker() for line in ranking_figure([bound]).axes[0].lines] == [">"]
