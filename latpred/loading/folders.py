"""The model files in a folder."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from latpred.errors import UsageError
from latpred.files import decode_text
from latpred.loading.models import ModelLike

# Most files with these suffixes are settings, or labels.
_MARKS = {".json": ('"inbounds"', '"output_shape"'), ".xml": ("<net ", "<net>", "<layers>")}
_SAVED_MODEL_EXTRAS = ("fingerprint.pb", "keras_metadata.pb")


def is_folder(model: object) -> bool:
    # Unlike pathlib's, these raise neither on `~nobody` nor on a name that is too long.
    return isinstance(model, str | os.PathLike) and os.path.isdir(os.path.expanduser(model))  # noqa: PTH111, PTH112


def with_folders_opened(models: Iterable[ModelLike]) -> Iterator[ModelLike]:
    for model in models:
        if isinstance(model, str | os.PathLike) and is_folder(model):
            yield from _models_in(Path(model).expanduser())
        else:
            yield model


def _models_in(folder: Path) -> list[Path]:
    try:
        found = sorted(filter(_is_model, folder.iterdir()))
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}. Check it.") from error
    if not found:
        raise UsageError(
            f"The folder {folder} has no .onnx, .tflite, .pb, OpenVINO .xml or nn-Meter .json "
            "file. Name the folder that holds the files themselves."
        )
    return found


def _is_model(path: Path) -> bool:
    suffix = path.suffix.lower()
    if path.name.startswith(".") or path.is_dir():
        return False
    if suffix in _MARKS and path.is_file():
        with path.open("rb") as file:
            head = decode_text(file.read(4096))
        return any(mark in head for mark in _MARKS[suffix])
    return suffix in (".onnx", ".tflite", ".pb") and path.name not in _SAVED_MODEL_EXTRAS
