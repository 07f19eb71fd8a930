"""Encoded sizes come from the user's frames, and an estimate is named where they cannot."""

import numpy as np
import onnx
import pytest
from PIL import Image

from latpred.agent.worker.encodings import decode, encode
from latpred.formats.options import InputOptions
from latpred.loading.models import load_model
from latpred.pipeline import sample_sizes as sampling
from latpred.pipeline.frames.inputs import read_frames
from latpred.placement.preprocessing import Preprocessing
from tests.onnx_models import parsed

NETWORK = """g (float[1, 3, 32, 32] x) => (float[1, 8, 32, 32] y) {
    a = Conv(x, w)
    b = Sigmoid(a)
    c = Sub(b, b)
    y = Add(c, a)
}"""
IMAGENET = Preprocessing(normalize="imagenet")


def loaded(folder, text=NETWORK):
    model = parsed(text, w=(8, 3, 1, 1))
    model.opset_import.add(domain="mine", version=1)
    onnx.save(model, folder / "m.onnx")
    return load_model(folder / "m.onnx", InputOptions())


def photo(folder, contrast):
    pixels = np.random.default_rng(0).integers(0, contrast, (32, 32, 3), np.uint8)
    Image.fromarray(pixels).save(path := folder / f"{contrast}.png")
    return [path]


@pytest.mark.parametrize("step_bytes", [1, 10**9])
def test_sizes_follow_the_samples(tmp_path, monkeypatch, step_bytes):
    monkeypatch.setattr(sampling, "_STEP_BYTES", step_bytes)
    model = loaded(tmp_path)
    plain, busy = (sampling.sample_sizes(model, photo(tmp_path, x), IMAGENET) for x in (2, 256))
    assert not busy.warnings
    for key in (("x", "jpeg"), ("a", "int8"), ("y", "int8")):
        assert plain.encoded_bytes[key] < 0.7 * busy.encoded_bytes[key]
    assert busy.encoded_bytes["c", "int8"] < 100 < busy.encoded_bytes["b", "int8"]


def test_the_activations_of_a_tflite_file_are_sampled(shared, tmp_path):
    model = load_model(shared / "models" / "third-party" / "resnet8.tflite", InputOptions())
    sizes = sampling.sample_sizes(model, photo(tmp_path, 256), IMAGENET)
    large = [x for x in model.graph.producers if x.elements > 1000]
    assert large and all(sizes.encoded_bytes[x.name, "int8"] < x.size_bytes / 3 for x in large)


def test_a_model_that_does_not_run_or_takes_too_long_gets_estimates(tmp_path, monkeypatch):
    paths, foreign = photo(tmp_path, 256), NETWORK.replace("Sigmoid", "mine.Odd")
    failed = sampling.sample_sizes(loaded(tmp_path, foreign), paths, IMAGENET)
    monkeypatch.setattr(sampling, "_MOST_SECONDS", -1)
    slow = sampling.sample_sizes(loaded(tmp_path), paths, IMAGENET)
    for sizes, cause in ((failed, "does not run"), (slow, "took over")):
        assert cause in sizes.warnings[0]
        assert {tensor for tensor, _ in sizes.encoded_bytes} == {"x"}


@pytest.mark.parametrize("stated", [IMAGENET, Preprocessing(), Preprocessing(None, "bgr", "-1..1")])
def test_an_image_crosses_exactly_as_pixels(tmp_path, stated):
    graph = loaded(tmp_path).graph
    frame = next(read_frames(photo(tmp_path, 200), graph.inputs, stated))["x"]
    encoding = sampling.encodings_of({"x": "uint8"}, graph, stated)["x"]
    data = encode(frame, encoding)
    assert len(data) < frame.nbytes / 3
    np.testing.assert_array_equal(decode(data, encoding, frame.shape, "float32"), frame)
