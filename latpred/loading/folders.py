"""The model files in a folder."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from latpred.errors import UsageError
from latpred.files import decode_head
from latpred.formats.model_folders import (
    HUB_CONFIG,
    OPTIMUM_FILES,
    generates_text,
    has_genai_config,
    is_hub_config,
    settings_if_any,
)
from latpred.formats.table import FORMAT_BY_SUFFIX, FORMATS
from latpred.loading.models import ModelLike


def is_folder(model: object) -> bool:
    """Whether a model is the path of a folder."""
    # Unlike pathlib's, these raise neither on `~nobody` nor on a name that is too long.
    return isinstance(model, str | os.PathLike) and os.path.isdir(os.path.expanduser(model))  # noqa: PTH111, PTH112


def with_folders_opened(models: Iterable[ModelLike]) -> Iterator[ModelLike]:
    """The models, with each folder replaced by the models in it, unless it is one itself."""
    for model in models:
        if isinstance(model, str | os.PathLike) and is_folder(model) and not _is_one(model):
            yield from _models_in(Path(model).expanduser())
        else:
            yield model


def _is_one(given: str | os.PathLike[str]) -> bool:
    """Whether a folder is a language model's, and holds no other models beside it."""
    folder = Path(given).expanduser()
    if has_genai_config(folder):
        return True
    if not is_hub_config(config := settings_if_any(folder / HUB_CONFIG)):
        return False
    own = OPTIMUM_FILES * generates_text(config)
    return all(path.name in own for path in _listed(folder))


def _listed(folder: Path) -> list[Path]:
    try:
        return sorted(filter(_is_model, folder.iterdir()))
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}. Check it.") from error


def _models_in(folder: Path) -> list[Path]:
    found = sorted([*_listed(folder), *filter(_holds_decoder, folder.iterdir())])
    found = found or [*folder.glob(HUB_CONFIG), *folder.glob("*.gguf")][:1]  # for its own message
    if not found:
        rows = sorted(FORMATS.values(), key=lambda row: row.name)
        *kinds, last = (f"{row.suffixes[0]} ({row.name})" for row in rows)
        raise UsageError(
            f"The folder {folder} has no {', '.join(kinds)} or {last} file. Name the folder that "
            "holds the files themselves."
        )
    return found


def _holds_decoder(path: Path) -> bool:
    is_decoder = has_genai_config(path) or generates_text(settings_if_any(path / HUB_CONFIG))
    return is_decoder and not path.name.startswith(".")


def _is_model(path: Path) -> bool:
    file_format = FORMAT_BY_SUFFIX.get(path.suffix.lower())
    if file_format is None or path.name.startswith(".") or path.is_dir():
        return False
    row = FORMATS[file_format]
    if not row.content_marks:
        return path.name not in row.other_files
    if not path.is_file():
        return False
    with path.open("rb") as file:  # most files with such a suffix are settings, or labels
        head = decode_head(file.read(4096))
    # A config.json describes the files beside it. One that was given another name is a model.
    is_config = path.name != HUB_CONFIG and '"architectures"' in head and "ForCausalLM" in head
    return is_config or any(mark in head for mark in row.content_marks)
