"""Which models to time."""

import csv
import shlex

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import latpred
from latpred.cli.app import app
from latpred.profiler import times_folder
from latpred.zoo.names import build_zoo_model
from tests.onnx_models import standalone

NAMES = ("mobilenet_v2", "resnet18", "squeezenet", "shufflenet_v2")
FEW = {name: build_zoo_model(f"{name},width=0.25,resolution=64,classes=10") for name in NAMES}


@pytest.fixture
def few_candidates(monkeypatch):
    monkeypatch.setattr(times_folder, "small_models", lambda: FEW)
    monkeypatch.setattr(times_folder, "USUAL_MODELS", ["zoo:squeezenet"])


def rows_of(path):
    return list(csv.reader(path.read_text().splitlines()))


def run(path):
    if path.suffix == ".onnx":
        from onnxruntime import InferenceSession

        session = InferenceSession(path)
        return session.run(None, {x.name: np.ones(x.shape, "f") for x in session.get_inputs()})[0]
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for x in interpreter.get_input_details():
        interpreter.set_tensor(x["index"], np.ones(x["shape"], "f"))
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def test_the_files_are_small_and_their_times_make_a_profile(tmp_path):
    result = latpred.suggest(tmp_path / "to time", like="pixel4")
    assert len(set(result.models)) == 10
    assert all(x.suffix == ".tflite" and x.stat().st_size < 7e6 for x in result.models)
    assert rows_of(result.csv) == [["model", "latency_ms"], *([x.name, ""] for x in result.models)]
    with pytest.raises(latpred.UsageError, match=r"fill in the blank times.*\(line 2\)"):
        latpred.profile("mine", from_times=result.csv)
    rows = [f"{x.name},{2 * latpred.predict(x, 'pixel4').latency_ms}" for x in result.models]
    result.csv.write_text("\n".join(["model,latency_ms", *rows]))
    made = CliRunner().invoke(app, shlex.split(result.command.replace("NAME", "mine"))[1:])
    assert made.exit_code == 0, made.output
    mine, pixel = (latpred.predict("zoo:resnet50", x).latency_ms for x in ("mine", "pixel4"))
    assert mine == pytest.approx(2 * pixel, rel=0.1)


@pytest.mark.parametrize("runtime", ["onnxruntime", "litert"])
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_each_file_runs_by_itself(tmp_path, few_candidates, runtime, precision):
    result = latpred.suggest(tmp_path / "out", count=3, runtime=runtime, precision=precision)
    assert set(result.csv.parent.iterdir()) == {*result.models, result.csv}
    for path in result.models:
        assert np.isfinite(run(path)).all()
        kernels = latpred.predict(path, "amd-epyc").kernels
        assert any("int8" in x.type for x in kernels) == (precision == "int8")


def test_own_files_are_listed_once_and_not_copied(tmp_path):
    (own := tmp_path / "own").mkdir()
    for name, graph in {**FEW, "twin": FEW["resnet18"]}.items():
        onnx.save(standalone(graph, tmp_path), own / f"{name}.onnx")
    files = sorted(own.iterdir())
    words = ["suggest", "--out", tmp_path / "out", "--like", "amd-epyc", "--among", *files]
    shown = CliRunner().invoke(app, list(map(str, words)))
    assert "only 4 different models" in shown.output
    (times,) = (tmp_path / "out").iterdir()
    assert sorted(row[0] for row in rows_of(times)[1:]) == list(map(str, files[:4]))


def test_nothing_of_the_users_is_replaced(tmp_path, few_candidates):
    def suggest():
        return latpred.suggest(tmp_path, count=3, like="pi4")

    result = suggest()
    assert suggest() == result
    result.models[0].write_bytes(b"mine")
    with pytest.raises(latpred.UsageError, match="another model"):
        suggest()
    result.csv.write_text(filled := result.csv.read_text().replace(",\n", ",4.5\n", 1))
    with pytest.raises(latpred.UsageError, match="filled in"):
        suggest()
    assert (result.csv.read_text(), result.models[0].read_bytes()) == (filled, b"mine")
