import os

import pytest

from latpred.errors import ModelError
from latpred.formats.options import InputOptions
from latpred.loading.models import load_model
from tests.onnx_models import parsed

MODEL = parsed("g (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }", w=(64, 64))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", None, "No such file"),
        ("m.onnx", b"", "is empty"),
        ("m.onnx", MODEL.SerializeToString()[:900], "truncated"),
        ("m.onnx", b"These are my notes.\n", "not an ONNX model"),
        ("m.onnx", b"\x89PNG\r\n\x1a\n" + bytes(50), "not an ONNX model"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.onnx", b"\xef\xbb\xbf\n<!DOCTYPE html>", "web page"),
        ("m.onnx", b"PK\x03\x04....", "archive"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "truncated or damaged"),
        ("m.PTH", b"\x80\x02}", "torch.onnx.export"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_bad_file_has_its_own_message(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=f"{name}: .*{message}"):
        load_model(tmp_path / name)


def test_a_folder_a_pipe_and_an_object_are_not_models(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for model, message in (
        (tmp_path, "folder"),
        (tmp_path / "pipe", "regular"),
        (42, "int is not"),
    ):
        with pytest.raises(ModelError, match=message):
            load_model(model)


def test_the_files_name_does_not_matter(tmp_path):
    path = tmp_path / "My Modèle (final).ONNX"
    path.write_bytes(MODEL.SerializeToString())
    assert load_model(str(path)).sha256() == load_model(MODEL).sha256()


def test_a_zoo_models_hash_follows_its_structure():
    hashes = [load_model(f"zoo:{n}").sha256() for n in ("resnet18", "resnet,depth=18", "resnet34")]
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_zoo_model_is_resized_by_its_own_options():
    with pytest.raises(ModelError, match="resolution=160"):
        load_model("zoo:resnet18", InputOptions({"input": (1, 3, 160, 160)}))
