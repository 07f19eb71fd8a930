"""Tells what a file really is, from its first bytes."""

import re
from pathlib import Path
from typing import Literal

from latpred.errors import ModelError
from latpred.files import decode_text
from latpred.graph.structure import Dialect

Format = Literal["onnx", "tflite", "openvino", "tensorflow"]
FORMAT_NAMES: dict[Format, str] = {
    "onnx": "ONNX",
    "tflite": "TFLite",
    "openvino": "OpenVINO",
    "tensorflow": "TensorFlow",
}
# The formats that only OpenVINO runs, and the suffix by which it knows each.
OPENVINO_SUFFIXES: dict[Format | None, str] = {"openvino": ".xml", "tensorflow": ".pb"}
_FIRST_NODE = re.compile(
    rb"\n[\x80-\xff]{0,4}[^\x80-\xff]\n.[\w./-]+\x12", re.DOTALL
)  # of a GraphDef
_SAVED_MODEL = (
    "This is a SavedModel, not a frozen graph. Convert its folder with OpenVINO's `ovc FOLDER`, "
    "and name the .xml file that results."
)
_EXPORT = "Export the model with torch.onnx.export(model, example_input, 'model.onnx')."


def recognise(path: Path) -> Format | Literal["nn-meter"]:
    """The file's format, or an error that says what it is if it clearly is no readable model."""
    try:
        if (path / "saved_model.pb").is_file():
            raise ModelError(_SAVED_MODEL)
        if path.is_dir():
            raise ModelError("This is a folder. Name the model files in it, or use predict_many.")
        if path.exists() and not path.is_file():
            raise ModelError("This is not a regular file. Save the model as a file first.")
        with path.open("rb") as file:
            head = file.read(256)
    except FileNotFoundError:
        raise ModelError(
            "No such file. Check the path, or name a built-in model such as zoo:resnet18."
        ) from None
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot open the file ({error}). Check its path and rights.") from error
    text = decode_text(head).lstrip().lower()
    if not head:
        raise ModelError("The file is empty. Export or download the model again.")
    if text.startswith("version https://git-lfs"):
        raise ModelError("This is a Git LFS pointer, not the model. Run `git lfs pull`.")
    if text.startswith(("<!doctype html", "<html")):
        raise ModelError("This is a web page, not a model. Download the raw file.")
    if head[4:8] == b"TFL3":
        return "tflite"
    if path.suffix.lower() in (".pt", ".pth", ".pt2", ".ckpt", ".pkl"):
        raise ModelError(f"A checkpoint can run code when opened, so it is not read. {_EXPORT}")
    if re.match(r'\{\s*["}]', text):
        return "nn-meter"
    if re.match(r"<(\?xml|!|net\b)", text):
        return "openvino"
    if head.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xfd7zXZ")):
        raise ModelError("This is a compressed archive, not a model. Unpack it first.")
    if path.suffix.lower() == ".tflite" and not head.startswith(b"\x08"):
        raise ModelError("This is not a TFLite model: it lacks the mark TFL3. Convert it again.")
    return "onnx" if _begins_as_onnx(path, head) else _other_format(path, head, text)


def _begins_as_onnx(path: Path, head: bytes) -> bool:
    """Its first field is the IR version. A SavedModel has the same field, which is always 1."""
    is_saved_model = head.startswith(b"\x08\x01\x12") and path.suffix.lower() == ".pb"
    return head.startswith(b"\x08") and not is_saved_model


def _other_format(path: Path, head: bytes, text: str) -> Format | Literal["nn-meter"]:
    suffix = path.suffix.lower()
    if head.startswith(b"\x08"):
        raise ModelError(_SAVED_MODEL)
    if re.match(r"node\s*\{", text):
        raise ModelError("This is a TensorFlow graph as text. Save it with as_text=False.")
    if suffix == ".bin" and path.with_suffix(".xml").is_file():
        raise ModelError(f"These are the weights of an IR. Name {path.stem}.xml instead.")
    if suffix == ".pb" or _FIRST_NODE.match(head):
        return "tensorflow"
    return "openvino" if suffix == ".xml" else "nn-meter" if suffix == ".json" else "onnx"


def dialect_of(file_format: Format) -> Dialect:
    """That of the graphs which are read from such files."""
    return Dialect.LITERT if file_format == "tflite" else Dialect.ONNX


def format_of(dialect: Dialect) -> Format:
    """That in which a graph of this dialect is written."""
    return "tflite" if dialect is Dialect.LITERT else "onnx"
