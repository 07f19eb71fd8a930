"""Model formats that latpred knows by name but does not read, each with the way out."""

import re
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

_SOURCE = "Name the ONNX or TFLite file that it was made from."
_FROM_TORCH = "Export its PyTorch model with torch.onnx.export(model, example_input, 'model.onnx')."
_FROM_HUB = (
    "Name the original model's config.json with --precision int4 or int8, which predicts it on "
    "ONNX Runtime. Or export that model with onnxruntime-genai's builder, or with `optimum-cli "
    "export onnx --model NAME FOLDER`."
)
_LOAD = "Load it with {}, and pass the result to latpred.predict or to torch.onnx.export."


@dataclass(frozen=True)
class ForeignFormat:
    name: str
    remedy: str
    suffixes: tuple[str, ...] = ()
    signature: bytes | None = None  # a pattern for its first bytes
    member: str | None = None  # a pattern for a name in it, if it is a zip archive


_FOREIGN = (
    ForeignFormat("a Core ML model", _FROM_TORCH, (".mlmodel", ".mlpackage", ".mlmodelc")),
    ForeignFormat("a TensorRT engine", _SOURCE, (".engine", ".plan", ".trt"), rb"[fp]trt"),
    ForeignFormat("a GGUF file of llama.cpp", _FROM_HUB, (".gguf", ".ggml"), rb"GGUF"),
    ForeignFormat(
        "a safetensors file, which holds weights but no graph",
        f"{_FROM_TORCH} For a model from Hugging Face, use `optimum-cli export onnx`, or name a "
        "language model's config.json.",
        (".safetensors",),
        rb'.{4}\0{4}\{"',
    ),
    ForeignFormat("an ExecuTorch program", _FROM_TORCH, (".pte",), rb".{4}ET\d\d"),
    ForeignFormat("an ncnn model", _SOURCE, (".param",), rb"7767517\s|\xdd\x85\x76\x00"),
    ForeignFormat("an RKNN model", _SOURCE, (".rknn",), rb"RKNN"),
    ForeignFormat("a Hailo model", _SOURCE, (".hef", ".har"), rb"\x01HEF"),
    ForeignFormat("an MNN model", _SOURCE, (".mnn",)),
    ForeignFormat("a Qualcomm DLC model", _SOURCE, (".dlc",)),
    ForeignFormat("a PaddlePaddle model", "Convert it with paddle2onnx.", (".pdmodel",)),
    ForeignFormat("a Caffe model", "Convert it to ONNX.", (".caffemodel", ".prototxt")),
    ForeignFormat(
        "a Keras model",
        "Export it with model.export('model.onnx', format='onnx'), or convert it to TFLite.",
        (".keras", ".h5", ".hdf5"),
        rb"\x89HDF\r\n",
        r"model\.weights\.h5",
    ),
    ForeignFormat(
        "a TorchScript archive, which can run code when opened",
        _LOAD.format("torch.jit.load"),
        (".torchscript", ".ptl"),
        member=r"[^/]*/constants\.pkl",
    ),
    ForeignFormat(
        "a program from torch.export, which can run code when opened",
        _LOAD.format("torch.export.load"),
        (".pt2",),
    ),
)


def foreign_format(path: Path, head: bytes) -> ForeignFormat | None:
    """By the file's first bytes, by what is in it if it is an archive, or by its suffix."""
    members = _members(path) if head.startswith(b"PK\x03\x04") else []
    for row in _FOREIGN:
        if row.signature and re.match(row.signature, head, re.DOTALL):
            return row
        if row.member and any(re.fullmatch(row.member, name) for name in members):
            return row
    return next((row for row in _FOREIGN if path.suffix.lower() in row.suffixes), None)


def _members(path: Path) -> list[str]:
    try:
        with ZipFile(path) as archive:
            return archive.namelist()
    except (BadZipFile, OSError, ValueError, NotImplementedError):
        return []
