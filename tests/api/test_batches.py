"""Many models at once: folders, streams, workers and tables."""

import csv
import json
import re
import subprocess
import sys
from itertools import count, islice
from pathlib import Path

import joblib
import onnx
import pytest

import latpred
from tests.command import error_from
from tests.command import latpred as run
from tests.onnx_models import parsed

RELU = parsed("g (float[1, 8] x) => (float[1, 8] y) { y = Relu(x) }")
MODELS = [*(f"zoo:lenet,classes={n}" for n in range(1, 30)), "nowhere.onnx", RELU]


@pytest.fixture
def folder(tmp_path):
    made = tmp_path / "my models"
    (made / "inner.onnx").mkdir(parents=True)
    for name in ("b.ONNX", "=cmd(a).onnx", "._b.onnx"):
        (made / name).write_bytes(RELU.SerializeToString())
    (made / "config.json").write_text('{"layers": 2}')
    return made


def comparable(results):
    return [str(x) if isinstance(x, latpred.LatpredError) else x.to_dict() for x in results]


def test_a_folder_stands_for_its_models(frozen_profile, folder):
    expected = [str(folder / name) for name in ("=cmd(a).onnx", "b.ONNX")]
    for given in (folder, str(folder), [folder]):
        assert [p.model for p in latpred.predict_many(given, "local")] == expected
    with pytest.raises(latpred.UsageError, match=r"has no \.onnx"):
        latpred.predict_many(folder / "inner.onnx", "local")


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_endless_supply_of_models_is_streamed(frozen_profile, jobs):
    stream = latpred.predict_each((f"zoo:lenet,classes={n}" for n in count(1)), "local", jobs=jobs)
    assert [p.model[-1] for p in islice(stream, 3)] == ["1", "2", "3"]


def test_workers_give_the_same_results_in_the_same_order(frozen_profile):
    alone, shared = (
        latpred.predict_many(MODELS, "local", on_error="return", jobs=n) for n in (1, 2)
    )
    assert comparable(shared) == comparable(alone)
    with pytest.raises(latpred.ModelError, match="No such file"):
        latpred.predict_many(MODELS, "local", jobs=2)
    with pytest.raises(latpred.UsageError, match="jobs cannot be 0"):
        latpred.predict_many(MODELS, "local", jobs=0)


def test_dask_workers_need_no_profile_of_their_own(frozen_profile, tmp_path):
    from distributed import Client, LocalCluster

    alone = latpred.predict_many(MODELS, "local", on_error="return")
    elsewhere = {"LATPRED_HOME": str(tmp_path / "empty")}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, env=elsewhere, **options) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        spread = latpred.predict_many(MODELS, "local", on_error="return", jobs=-1)
        assert cluster.scheduler.n_tasks > 0
    assert comparable(spread) == comparable(alone)


def test_the_search_example_keeps_to_its_limit():
    command = [sys.executable, "examples/search.py", "--variants", "40", "--limit-ms", "45"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert 0 < int(re.search(r"(\d+) have", output)[1]) < 40
    assert float(re.search(r"to ([\d.]+)\), an estimate", output)[1]) <= 45


def test_a_dataframe_has_a_row_for_each_prediction(frozen_profile):
    predictions = latpred.predict_many(MODELS[:3], "pi4")
    frame = latpred.to_dataframe(iter(predictions))
    assert frame.latency_ms.tolist() == list(map(float, predictions))
    assert (frame.low_ms < frame.high_ms).all() and not frame.measured.any()
    with pytest.raises(latpred.UsageError, match="not a prediction"):
        latpred.to_dataframe([latpred.ModelError("bad")])


def test_the_command_saves_good_rows_as_text_and_reports_a_bad_file_once(
    frozen_profile, folder, monkeypatch
):
    monkeypatch.chdir(folder)
    (folder / "empty.onnx").touch()
    result = run("predict", ".", "--device", "local", "--device", "pi4", "--csv", "t.csv", "--json")
    assert result.returncode == 1 and result.stderr.count("The file is empty") == 1
    with (folder / "t.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["model"] for row in rows] == ["'=cmd(a).onnx", "b.ONNX"] * 2
    lines = map(json.loads, result.stdout.splitlines())
    assert [float(row["latency_ms"]) for row in rows] == [line["latency_ms"] for line in lines]


@pytest.mark.parametrize("flag", ["--csv", "--report"])
def test_a_model_is_never_overwritten_by_a_slip(frozen_profile, folder, flag):
    model = folder / "b.ONNX"
    assert "End the name in" in error_from("predict", flag, model, "zoo:lenet", "--device", "local")
    assert onnx.load_model_from_string(model.read_bytes()) == RELU
