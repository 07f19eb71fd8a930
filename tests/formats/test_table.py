"""What every row of the table of formats must do."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import pytest

from latpred.agent.measure.random_data import fill_weight_pools, with_appended_weights
from latpred.agent.runtimes.onnxruntime import ort
from latpred.errors import ModelError
from latpred.formats.options import InputOptions
from latpred.formats.recognition import recognise
from latpred.formats.stage_parts import divide
from latpred.formats.table import FORMAT_BY_SUFFIX, FORMATS, WRITTEN_FORMATS
from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Dialect
from latpred.loading.folders import with_folders_opened
from latpred.loading.models import Model, load_model
from tests import graph_defs
from tests.formats.nnmeter.test_nnmeter import node
from tests.formats.openvino.test_openvino import floats, ops, saved

SIZES = 96, 80, 48  # every sample is two dense layers between these
MACS = 96 * 80 + 80 * 48


def save_written(key, path):
    b = GraphBuilder("sample")
    graph = b.build(b.dense(b.dense(b.input((1, SIZES[0])), SIZES[1]), SIZES[2]))
    file = FORMATS[key].write(Model("sample", graph).in_format(key).graph)
    fill_weight_pools(path.parent, file.pools)
    path.write_bytes(with_appended_weights(file.data, file.appended))


def save_openvino(key, path):
    def dense(x, shape):
        return ops.matmul(x, floats(*shape), False, False)

    saved(path, lambda x: dense(dense(x, SIZES[:2]), SIZES[1:]), (1, SIZES[0]))


def save_tensorflow(key, path):
    path.write_bytes(
        graph_defs.placeholder("x", [1, SIZES[0]])
        + graph_defs.weight("v", *SIZES[:2])
        + graph_defs.node("first", "MatMul", "x", "v")
        + graph_defs.weight("w", *SIZES[1:])
        + graph_defs.node("second", "MatMul", "first", "w")
    )


def save_ort(key, path):
    with TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.optimized_model_filepath = str(path)
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        ort.InferenceSession(onnx.load(sample("onnx", Path(folder))).SerializeToString(), options)


def save_nnmeter(key, path):
    nodes = {
        "x": node("Placeholder", [], [[1, SIZES[0]]]),
        "first": node("MatMul", ["x"], [[1, SIZES[1]]]),
        "second": node("MatMul", ["first"], [[1, SIZES[2]]]),
    }
    path.write_text(json.dumps(nodes))


# A format without a writer needs its sample here.
SAVERS = {"openvino": save_openvino, "tensorflow": save_tensorflow, "nn-meter": save_nnmeter}
SAVERS["ort"] = save_ort


def sample(key, folder):
    path = folder / f"model{FORMATS[key].suffixes[0]}"
    SAVERS.get(key, save_written)(key, path)
    return path


def macs(graph):
    return sum(
        x.activations[0].shape[-1] * x.output.shape[-1]
        for x in graph.layers
        if any(len(weight.shape) == 2 for weight in x.weights)
    )


@pytest.mark.parametrize("key", FORMATS)
def test_a_file_is_found_recognised_and_read(key, tmp_path):
    row, path = FORMATS[key], sample(key, tmp_path)
    (tmp_path / "settings.json").write_text('{"labels": []}')
    assert list(with_folders_opened([tmp_path])) == [path]
    model = load_model(path)
    assert (model.format, model.original) == ((key, path) if row.is_runnable else (None, None))
    assert model.graph.dialect is row.dialect
    assert macs(model.graph) == MACS
    beside = {x.name for x in tmp_path.iterdir()} - {path.name, "settings.json"}
    assert set(model.companion_files()) == beside
    assert (model.for_runtime("another") is model) == (row.only_runtime is None)
    assert recognise(path.rename(tmp_path / "no suffix")) == key


@pytest.mark.parametrize("key", FORMATS)
def test_a_truncated_file_is_refused_by_name(key, tmp_path):
    path = sample(key, tmp_path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ModelError, match=path.name):
        load_model(path)


@pytest.mark.parametrize("key", [key for key, row in FORMATS.items() if row.slicer])
def test_the_stages_of_a_sliced_file_are_files_of_the_same_format(key, tmp_path):
    file = FORMATS[key].slicer(sample(key, tmp_path), InputOptions())
    stages = [int(x.output.shape[-1] == SIZES[2]) for x in file.graph.layers]
    found = []
    for part in divide(file, stages, file.outputs):
        (path := tmp_path / f"stage{file.suffix}").write_bytes(b"".join(file.write(part)))
        assert recognise(path) == FORMAT_BY_SUFFIX[file.suffix] == key
        found.append(macs(load_model(path).graph))
    assert found == [SIZES[0] * SIZES[1], SIZES[1] * SIZES[2]]


def test_each_suffix_has_one_format_and_each_dialect_one_writer():
    assert len(FORMAT_BY_SUFFIX) == sum(len(row.suffixes) for row in FORMATS.values())
    assert set(WRITTEN_FORMATS) == set(Dialect)
    assert len(WRITTEN_FORMATS) == sum(row.write is not None for row in FORMATS.values())


def test_start_up_imports_no_formats_library():
    script = "import sys, latpred.formats.table; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"onnx", "tflite", "flatbuffers", "openvino", "torch"}.isdisjoint(loaded)
