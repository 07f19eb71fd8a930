import struct
from zipfile import ZipFile

import pytest

import latpred
from latpred.errors import ModelError
from latpred.loading.models import load_model


@pytest.mark.parametrize(
    ("name", "head", "named"),
    [
        ("m.mlmodel", b"\x08\x04\x12", "Core ML"),
        ("m.engine", b"\x07", "TensorRT"),
        ("m.onnx", b"ftrt", "TensorRT"),
        ("m.bin", b"GGUF\x03", "GGUF"),
        ("m", struct.pack("<Q", 72) + b'{"w":', "safetensors"),
        ("m.safetensors", struct.pack("<Q", 264) + b'{"w":', "safetensors"),
        ("m.pte", b"\x1c\0\0\0ET12", "ExecuTorch"),
        ("m.txt", b"7767517\n3 3\n", "ncnn"),
        ("m.rknn", b"RKNN", "RKNN"),
        ("m.hef", b"\x01HEF", "Hailo"),
        ("m.h5", b"\x89HDF\r\n\x1a\n", "Keras"),
        ("m.ort", b"\x14\0\0\0ORTM", "ORT format"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, head, named):
    (tmp_path / name).write_bytes(head + bytes(40))
    with pytest.raises(ModelError, match=named):
        load_model(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "member", "named"),
    [("m.pt", "m/constants.pkl", "torch.jit.load"), ("m.zip", "model.weights.h5", "Keras")],
)
def test_an_archive_is_named_by_what_it_holds(tmp_path, name, member, named):
    with ZipFile(tmp_path / name, "w") as archive:
        archive.writestr(member, "")
    with pytest.raises(ModelError, match=named):
        load_model(tmp_path / name)


def test_a_core_ml_package_is_named(tmp_path):
    (tmp_path / "m.mlpackage").mkdir()
    with pytest.raises(ModelError, match="Core ML"):
        load_model(tmp_path / "m.mlpackage")


def test_an_ort_file_is_read_with_a_caution_and_measured(shared):
    path = shared / "cases" / "mobile.ort"
    graph = load_model(path).graph
    assert "ORT format" in graph.cautions[0] and graph.uncounted and len(graph.layers) == 25
    assert "onnxruntime" in latpred.measure(path, "local", duration=0.1).target
