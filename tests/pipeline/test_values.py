"""Stages pass whatever a model takes and gives, and are cut only where a value can cross."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import latpred
from benchmarks.faults import three_hosts
from benchmarks.random_cuts import random_plan, split_difference
from latpred.agent.worker.objects import decode, encode
from latpred.errors import ModelError, UsageError
from latpred.formats.onnx.slicing import OnnxFile
from latpred.loading.models import load_model
from latpred.pipeline.stages.checking import difference_of, tolerance_of
from tests.onnx_models import parsed

MIXED = """g (float[2, 3] x, float[2, 0] past, string[2] words, seq(float[3]) rows)
    => (seq(float[1, 3]) parts, string[2] texts, float[2, 0] empty, float[3] y) {
    a = Relu(x)
    nothing = Neg(past)
    b = Concat<axis = 1>(nothing, a)
    empty = Abs(nothing)
    parts = SplitToSequence(b)
    texts = Identity(words)
    zero = Constant<value = int64 {0}>()
    row = SequenceAt(rows, zero)
    y = Neg(row)
}"""


def saved(tmp_path, text, opset=17, **weights):
    model = parsed(text, opset, **weights)
    model.ir_version = 10
    onnx.save(model, path := tmp_path / "model.onnx")
    return path


def run(*given, **options):
    return latpred.run(*given, check_speed=False, **options)


@pytest.fixture
def cluster(tmp_path, frozen_profile):
    return three_hosts(tmp_path / "lab.toml")


def test_strings_sequences_and_empty_tensors_pass_and_are_saved(tmp_path, cluster):
    path, out = saved(tmp_path, MIXED), tmp_path / "out.npz"
    pin = {"a": "one", "nothing": "one", "b": "two", "texts": "two", "y": "two"}
    report = run(path, cluster, pin=pin, frames=3, verify=True, out=out)
    assert (report.verification.passed, report.verification.difference) == (True, 0)
    with np.load(out, allow_pickle=False) as arrays:
        assert arrays["empty"].shape == (3, 2, 0)
        assert (arrays["texts"].shape, arrays["texts"].dtype.kind) == ((3, 2), "U")
        assert np.shape(json.loads(arrays["parts"][2])) == (2, 1, 3)


def test_a_caller_gives_and_gets_them_as_the_runtime_does(tmp_path, cluster):
    x, row = np.ones((2, 3), np.float32), np.arange(3, dtype=np.float32)
    frame = {"x": x, "past": x[:, :0], "words": ["naïve", ""], "rows": [row]}
    with latpred.Pipeline(saved(tmp_path, MIXED), cluster, pin={"*": "two"}) as pipeline:
        (outputs,) = pipeline.map([frame])
        assert outputs["texts"].tolist() == ["naïve", ""]
        assert [part.tolist() for part in outputs["parts"]] == [[[1, 1, 1]]] * 2
        assert outputs["y"].tolist() == [0, -1, -2]
        for wrong, advice in (({"rows": row}, "as a list"), ({"words": [1, 2]}, "hold strings")):
            with pytest.raises(latpred.RunError, match=advice):
                list(pipeline.map([frame | wrong]))


def test_a_map_is_an_input_and_a_list_of_maps_an_output(tmp_path, cluster):
    model = parsed("""g (map(string, float) x) => (seq(map(int64, float)) y) {
        a = ai.onnx.ml.DictVectorizer<string_vocabulary = ["0", "b"]>(x)
        b = Neg(a)
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(b)
    }""")
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, path := tmp_path / "maps.onnx")
    pin = {"a": "two", "y": "three"}
    with latpred.Pipeline(path, cluster, pin=pin) as pipeline:
        assert list(pipeline.map([{"b": 2.0}])) == [{"y": [{7: 0, 9: -2}]}]
    assert run(path, cluster, pin=pin, frames=2, verify=True).verification.passed


def test_a_file_of_frames_may_hold_empty_tensors_and_strings(tmp_path):
    from latpred.graph.structure import STRING, Tensor
    from latpred.pipeline.frames.arrays import InputFile

    inputs = [Tensor("past", (1, 0)), Tensor("words", (2,), STRING)]
    past, words = np.ones((3, 1, 0), np.float32), np.full((3, 2), "a")
    np.savez(path := tmp_path / "in.npz", past=past, words=words)
    assert [frame["past"].shape for frame in InputFile(path, inputs)] == [(1, 0)] * 3
    np.savez(path, past=past[:0], words=words[:0])
    with pytest.raises(UsageError, match="must have the shape"):
        InputFile(path, inputs)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("maxpool_indices.onnx", {"pin": {"pool": "one", "unpool": "two"}}),
        ("forest_zipmap.onnx", {"pin": {"Scaler0": "one", "ZipMap2": "two"}}),
        ("int4_blocks.onnx", {"pin": {"MatMul1": "one", "Relu2": "two"}}),
    ],
)
def test_the_cases_match_the_unsplit_model(shared, cluster, name, options):
    report = run(shared / "cases" / name, cluster, frames=2, verify=True, **options)
    assert report.verification.passed
    assert len(report.stages) > 1


@pytest.mark.parametrize(
    "body",
    [
        "b = SplitToSequence(a)  c = Identity(b)  d = ConcatFromSequence<axis = 0>(c)",
        "b = Cast<to = 8>(a)  c = Identity(b)  d = Cast<to = 1>(c)",
        "b = Cast<to = 16>(a)  c = Identity(b)  d = Cast<to = 1>(c)",
        "s = Constant<value = float {0.5}>()  none = Sub(s, s)  zero = Cast<to = 17>(none)  "
        "b = QuantizeLinear(a, s, zero)  d = DequantizeLinear(b, s, zero)",
    ],
    ids=["sequence", "string", "bfloat16", "float8"],
)
def test_no_cut_falls_on_a_value_that_cannot_cross(tmp_path, body):
    text = f"g (float[2, 3] x) => (float[2, 3] y) {{ a = Neg(x)  {body}  y = Neg(d) }}"
    difference, split = split_difference(saved(tmp_path, text, 21), 0, 9)
    assert [stage.outputs for stage in split.stages] == [("a",), ("d",), ("y",)]
    assert difference == 0


def test_a_sequence_of_shapes_that_data_decides_is_made_where_it_is_read(tmp_path):
    text = """g (float[4] x) => (float[N] y) {
        a = NonZero(x)
        size = Shape(a)
        sizes = SequenceConstruct(size)
        b = Cast<to = 1>(a)
        c = Cast<to = 7>(b)
        first = ReduceMin<keepdims = 0>(c)
        d = SequenceAt(sizes, first)
        y = Cast<to = 1>(d)
    }"""
    difference, split = split_difference(saved(tmp_path, text), 0, 9)
    assert difference == 0
    assert len(split.stages) > 2
    assert "sizes" not in split.tensors


def test_a_stage_that_cannot_load_is_not_written(tmp_path, monkeypatch):
    path = saved(tmp_path, "g (float[2] x) => (float[2] y) { a = Neg(x)  y = Relu(a) }")
    mistyped = lambda _, x, *__: helper.make_tensor_value_info(x, TensorProto.BOOL, [2])  # noqa: E731
    monkeypatch.setattr(OnnxFile, "_declared", mistyped)
    with pytest.raises(ModelError, match=r"stage 1.* would not load"):
        latpred.split(path, random_plan(path, 0, 1), tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_an_operator_that_only_the_hosts_have_is_a_warning(tmp_path):
    path = saved(tmp_path, "g (float[2] x) => (float[2] y) { a = Neg(x)  y = acme.Own(a) }")
    split = latpred.split(path, random_plan(path, 0, 1), tmp_path / "out")
    assert len(split.stages) == 2
    assert "whole model does not load here" in split.warnings[-1]


def test_the_tolerance_suits_the_narrowest_type(tmp_path):
    def tolerance(body, weight):
        model = parsed(f"g (float[2] x) => (float[2] y) {{ {body} }}", 21)
        model.graph.initializer.extend([weight, numpy_helper.from_array(np.float32(1), "s")])
        return tolerance_of(load_model(model).graph)

    narrow = helper.make_tensor("w", TensorProto.INT4, [2], [1, 2])
    assert tolerance("a = Greater(x, s)  y = Where(a, x, s)", narrow) == 1e-3
    assert tolerance("a = Cast<to = 10>(x)  y = Cast<to = 1>(a)", narrow) == 1e-2
    assert tolerance("a = DequantizeLinear(w, s)  y = Mul(x, a)", narrow) == 5e-2


def test_any_value_survives_encoding():
    texts = np.array([["a", b"\xff"]], object)
    value = [{3: 0.5, 4: float("inf")}, {"map": "bytes"}, None, texts, np.ones((2, 0), np.int8)]
    *plain, strings, numbers = decode(encode(value))
    assert plain == value[:3]
    assert (strings.dtype, strings.tolist()) == (object, texts.tolist())
    assert (numbers.dtype, numbers.shape) == (np.int8, (2, 0))


@pytest.mark.parametrize(
    ("found", "expected", "difference"),
    [
        ([{1: 3.0, 0: 1.0}], [{0: 1.0, 1: 4.0}], 0.25),
        ([{0: 1.0}], [{1: 1.0}], 1),
        ([np.ones(2)], [np.ones(2)] * 2, 1),
        (np.array(["a"], object), np.array(["b"], object), 1),
        (None, None, 0),
        (None, np.ones(1), 1),
        (np.array([1 + 0j]), np.array([1 + 1j]), 0.5**0.5),
    ],
)
def test_differences_inside_any_value_are_seen(found, expected, difference):
    assert difference_of(found, expected) == pytest.approx(difference)


def test_detection_post_processing_survives_any_cuts(shared):
    difference, split = split_difference(shared / "cases" / "ssd_postprocess.tflite", 0, 9)
    assert difference == 0
    assert split.tensors[split.outputs[0]]["shape"][-1] == 4
    assert len(split.stages) > 2
