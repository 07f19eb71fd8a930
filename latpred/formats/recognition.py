"""Tells what a file really is, from its first bytes."""

import re
from pathlib import Path

from latpred.errors import ModelError, cause_of
from latpred.files import decode_head
from latpred.formats.foreign import foreign_format
from latpred.formats.model_folders import GENAI_CONFIG, HUB_CONFIG
from latpred.formats.table import (
    FORMAT_BY_SUFFIX,
    FORMATS,
    FileHead,
    Format,
)

_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".pkl")
_SAVED_MODEL = (
    "This is a SavedModel, not a frozen graph. Convert its folder with OpenVINO's `ovc FOLDER`, "
    "and name the .xml file that results."
)
_EXPORT = "Export the model with torch.onnx.export(model, example_input, 'model.onnx')."


def recognise(path: Path) -> Format:
    """The file's format, by its signature or else by its suffix.

    Raises:
        ModelError: It clearly is no readable model. The message says what it is instead.
    """
    head = _head_of(path)
    if head.text.startswith("version https://git-lfs"):
        raise ModelError("This is a Git LFS pointer, not the model. Run `git lfs pull`.")
    if head.text.startswith(("<!doctype html", "<html")):
        raise ModelError("This is a web page, not a model. Download the raw file.")
    found = next((key for key, row in FORMATS.items() if row.has_signature(head)), None)
    # ONNX's one byte and TensorFlow's first node say little: any Protobuf file may begin so.
    if found is None or (found in ("onnx", "tensorflow") and head.suffix not in FORMAT_BY_SUFFIX):
        _refuse_foreign(path, head.data)
    # A checkpoint may begin like another format by chance, but not with TFLite's four letters.
    if head.suffix in _CHECKPOINT_SUFFIXES and found != "tflite":
        raise ModelError(f"A checkpoint can run code when opened, so it is not read. {_EXPORT}")
    if found:
        return found
    _refuse_lookalikes(path, head)
    return FORMAT_BY_SUFFIX.get(head.suffix, "onnx")


def _head_of(path: Path) -> FileHead:
    try:
        if not path.is_file():
            _refuse_other_than_file(path)
        with path.open("rb") as file:
            head = file.read(256)
    except FileNotFoundError:
        remedy = "Check the path, or name a built-in model such as zoo:resnet18."
        is_hub_name = len(path.parts) == 2 and path.suffix.lower() not in FORMAT_BY_SUFFIX
        if is_hub_name and not path.parent.exists():
            remedy += (
                " latpred downloads nothing: for a language model on Hugging Face, fetch its "
                f"{HUB_CONFIG} and give that file's path."
            )
        raise ModelError(f"No such file. {remedy}") from None
    except (OSError, ValueError) as error:
        cause = cause_of(error, "no file can have that name")
        raise ModelError(f"Cannot open the file ({cause}). Check its path and rights.") from error
    if not head:
        raise ModelError("The file is empty. Export or download the model again.")
    return FileHead(head, decode_head(head).lstrip().lower(), path.suffix.lower())


def _refuse_other_than_file(path: Path) -> None:
    if (path / "saved_model.pb").is_file():
        raise ModelError(_SAVED_MODEL)
    if path.is_dir():
        _refuse_foreign(path, b"")
        raise ModelError(
            "This is a folder, and one model is needed. Name a model file in it. A language "
            f"model's folder counts as one only if it has its {HUB_CONFIG} or {GENAI_CONFIG}."
        )
    if path.exists():
        raise ModelError("This is not a regular file. Save the model as a file first.")


def _refuse_foreign(path: Path, head: bytes) -> None:
    if foreign := foreign_format(path, head):
        raise ModelError(f"This is {foreign.name}, and is not read. {foreign.remedy}")


def _refuse_lookalikes(path: Path, head: FileHead) -> None:
    if head.data.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xfd7zXZ")):
        raise ModelError("This is a compressed archive, not a model. Unpack it first.")
    if head.suffix in FORMATS["tflite"].suffixes:
        raise ModelError("This is not a TFLite model: it lacks the mark TFL3. Convert it again.")
    if head.data.startswith(b"\x08"):
        raise ModelError(_SAVED_MODEL)
    if re.match(r"node\s*\{", head.text):
        raise ModelError("This is a TensorFlow graph as text. Save it with as_text=False.")
    if head.suffix == ".bin" and path.with_suffix(".xml").is_file():
        raise ModelError(f"These are the weights of an IR. Name {path.stem}.xml instead.")
    if head.suffix == ".bin" and path.with_suffix(".param").is_file():
        _refuse_foreign(path.with_suffix(".param"), b"")
