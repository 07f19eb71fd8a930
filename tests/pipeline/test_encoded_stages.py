"""Stage files encode and restore tensors as workers do, and `--verify` allows for the loss."""

import json
from contextlib import closing

import numpy as np
import onnx
import pytest

import latpred
from benchmarks.random_cuts import run_file
from latpred.agent.worker.encodings import decode, encode
from latpred.formats.options import InputOptions
from latpred.loading.models import load_model
from latpred.pipeline.stages.checking import agreement_warnings, difference_of, verify
from latpred.pipeline.stages.splitting import Splitter
from tests.onnx_models import parsed
from tests.tflite_models import TfliteModel

SHAPE = (1, 4, 24, 24)
CHAIN = "g (float[1, 4, 24, 24] x) => (float[1, 4, 24, 24] y) { a = Neg(x) b = Neg(a) y = Neg(b) }"
TYPES = {"int8": ["uint8", "float32", "float32"], "float16": ["float16"]}


def frame(shape=SHAPE, dtype="float32"):
    values = np.random.default_rng(0).standard_normal(shape)
    values[abs(values) < 0.3] = 0
    values[:, 1] = values[:, 1] * 50 + 900
    values[:, 2] = -abs(values[:, 2]) - 3
    return values.astype(dtype)


def saved(folder, text, opset=17, **weights):
    model = parsed(text, **weights)
    model.opset_import[0].version = opset
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def split_with(path, hosts, encodings):
    layers = [x.name for x in load_model(path, InputOptions()).graph.layers]
    units, placement = {x: [x] for x in layers}, dict(zip(layers, hosts, strict=True))
    plan = {"units": units, "placement": placement, "encodings": encodings}
    return latpred.split(path, plan, path.parent / "stages")


def run_stages(path, split, given):
    tensors = {split.inputs[0]: given}
    for stage in split.stages:
        tensors |= run_file(
            path.parent / "stages" / stage.file, {x: tensors[x] for x in stage.inputs}
        )
    return tensors


def crossed(values, name, **more):
    way = {"name": name, **more}
    return decode(encode(values, way), way, values.shape, values.dtype.name)


def check_like_the_wire(path, tensor, name, given, **more):
    split = split_with(path, "pqq", {tensor: name})
    tensors, sent = run_stages(path, split, given), split.encodings[tensor]["tensors"]
    assert list(split.stages[0].outputs) == list(split.stages[1].inputs) == sent
    assert [tensors[x].dtype for x in sent] == TYPES[name]
    for x in sent:
        assert split.tensors[x] == {"shape": tensors[x].shape, "dtype": tensors[x].dtype}
    found = tensors[split.outputs[0]]
    is_same = np.isclose(found, crossed(-given, name, **more), 1e-6, 1e-5)
    assert is_same.mean() > 0.999 and 0 < difference_of(found, -given) < 0.005


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("opset", [7, 9, 11, 17, 18, 21])
def test_onnx_stages_lose_what_the_wire_loses(tmp_path, name, opset):
    check_like_the_wire(saved(tmp_path, CHAIN, opset), "a", name, frame())
    for file in (tmp_path / "stages").glob("*.onnx"):
        onnx.checker.check_model(file, full_check=True)


@pytest.mark.parametrize(("word", "dtype"), [("double", "float64"), ("float16", "float16")])
def test_other_floats_cross_in_8_bits(tmp_path, word, dtype):
    path = saved(tmp_path, CHAIN.replace("float", word))
    check_like_the_wire(path, "a", "int8", frame(dtype=dtype))


@pytest.mark.parametrize("name", TYPES)
def test_tflite_stages_lose_what_the_wire_loses(tmp_path, name):
    model, shape = TfliteModel(), (1, 24, 20, 4)
    tensor = model.input(shape)
    for output in "aby":
        tensor = model.add("NEG", [tensor], [model.tensor(shape, name=output)])
    check_like_the_wire(model.save(tmp_path), "a", name, frame(shape), layout="NHWC")


def test_float16_saturates_in_a_file(tmp_path):
    path = saved(tmp_path, CHAIN)
    tensors = run_stages(path, split_with(path, "pqq", {"a": "float16"}), frame() * 1e6)
    assert abs(tensors["y"]).max() == 65504


def test_only_another_host_gets_the_encoded_tensor_and_the_manifest_says_so(tmp_path):
    path = saved(tmp_path, CHAIN.replace("y = Neg(b)", "y = Add(a, b)"))
    split = split_with(path, "pqp", {"x": "jpeg", "a": "int8"})
    assert json.loads((tmp_path / "stages" / "manifest.json").read_text())["encodings"] == {
        "x": {"name": "jpeg", "tensors": []},
        "a": {"name": "int8", "tensors": ["a.int8", "a.scale", "a.offset"]},
    }
    assert "a" not in split.stages[1].inputs and "a" in split.stages[2].inputs
    assert 0 < abs(run_stages(path, split, frame())["y"]).max() < 3


def test_a_size_that_the_data_decides_may_change(tmp_path):
    text = """g (float[200, 80] x, bool[200] keep) => (float[1, N, 80] y) {
        i = NonZero(keep)  a = Gather(x, i)  b = Neg(a)  y = Neg(b) }"""
    path, given = saved(tmp_path, text), frame((200, 80))
    split = split_with(path, "pppq", {"b": "int8"})
    tensors = {"x": given, "keep": np.arange(200) < 37}
    for stage in split.stages:
        tensors |= run_file(tmp_path / "stages" / stage.file, tensors)
    assert 0 < difference_of(tensors["y"], given[None, :37]) < 0.005


def test_whole_numbers_and_old_opsets_stay_raw_with_a_warning(tmp_path):
    indices = CHAIN.replace("a = Neg(x) b = Neg(a)", "a = Mul(x, w) b = Floor(a)")
    split = split_with(saved(tmp_path, indices, w=SHAPE), "ppq", {"b": "int8"})
    assert not split.encodings and "'b' stays raw" in split.warnings[0]
    split = split_with(saved(tmp_path, CHAIN, 6), "pqq", {"a": "int8"})
    assert not split.encodings and "opset 7" in split.warnings[0]


def test_verify_allows_for_the_encodings_and_no_more(tmp_path):
    text = "g (float[1, 3, 16, 16] x) => (float[1, 10] y) { a = Flatten(x) y = MatMul(a, w) }"
    path = saved(tmp_path, text, w=(768, 10))
    frames = np.random.default_rng(0).standard_normal((12, 1, 3, 16, 16), np.float32)

    def verified(change, **names):
        pairs = [({"x": x}, run_file(path, {"x": change(x)})) for x in frames]
        return verify(splitter, "onnxruntime", pairs, {k: {"name": x} for k, x in names.items()})

    with closing(Splitter(load_model(path, InputOptions()), {})) as splitter:
        assert not verified(lambda x: crossed(x, "int8")).passed
        check = verified(lambda x: crossed(x, "int8"), a="int8")
        assert (check.passed, check.top1_agreement, check.encodings) == (True, 1, ("int8",))
        assert not agreement_warnings(check)
        assert not verified(lambda x: x * 1.2, a="int8").passed
        check = verified(lambda x: crossed(x, "jpeg"), x="jpeg")
        assert check.passed and 0.1 < check.difference <= check.tolerance
        assert check.top1_agreement < 1 and "--input-encoding uint8" in agreement_warnings(check)[0]
        assert not verified(lambda x: crossed(x, "jpeg") * 1.01, x="jpeg").passed
