"""The folder of an exported language model: its model file, and the settings beside that."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from latpred.errors import ModelError, cause_of, some_of
from latpred.files import decode_head, read_within

GENAI_CONFIG, HUB_CONFIG = "genai_config.json", "config.json"
# Optimum's names. The first that a folder has is its model.
OPTIMUM_FILES = (
    "decoder_model_merged.onnx",
    "model.onnx",
    "decoder_with_past_model.onnx",
    "decoder_model.onnx",
)
_HUB_SUBFOLDER = "onnx"  # where a repository on the Hub keeps its exports
_MOST_BYTES, _HEAD_BYTES = 10**7, 2**14
_LIMIT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length")
Settings = Mapping[str, Any]


def read_settings(path: Path) -> Settings:
    """A JSON file's object. Raises `ModelError` if there is none."""
    try:
        if not path.is_file():
            raise ValueError
        data = json.loads(decode_head(read_within(path, _MOST_BYTES)))
    except (OSError, ValueError, RecursionError) as error:
        cause = cause_of(error, f"it is not a JSON file of up to {_MOST_BYTES // 10**6} MB")
        raise ModelError(f"{path.name} cannot be read: {cause}. Download it again.") from None
    if not isinstance(data, dict):
        raise ModelError(f"{path.name} holds no settings. Download it again.")
    return data


def settings_if_any(path: Path) -> Settings:
    """For a file that may be missing, or be another program's."""
    try:
        return read_settings(path) if _is_file(path) else {}
    except ModelError:
        return {}


def section(settings: Settings, *keys: str) -> Settings:
    for key in keys:
        settings = found if isinstance(found := settings.get(key), dict) else {}
    return settings


def is_hub_config(settings: Settings) -> bool:
    return isinstance(settings.get("model_type"), str) or "architectures" in settings


def hub_config_in(path: Path) -> Settings | None:
    """The settings in a JSON file of any name, if they are a Hugging Face model's."""
    if path.name != HUB_CONFIG:
        with path.open("rb") as file:  # a graph in JSON is not parsed twice
            if not re.search('"(model_type|architectures)"', decode_head(file.read(_HEAD_BYTES))):
                return None
    return settings if is_hub_config(settings := read_settings(path)) else None


def generates_text(config: Settings) -> bool:
    """Whether a Hugging Face config is a decoder's."""
    names = str(config.get("architectures"))
    return "ForCausalLM" in names or "LMHeadModel" in names


def has_genai_config(folder: Path) -> bool:
    return _is_file(folder / GENAI_CONFIG)


def model_file_in(folder: Path) -> Path | None:
    """The export in a model's folder, or else its config.json. None for any other path."""
    if not os.path.isdir(folder):  # noqa: PTH112  (as in `_is_file`)
        return None
    if has_genai_config(folder):
        decoder = section(read_settings(folder / GENAI_CONFIG), "model", "decoder")
        name = str(decoder.get("filename", "model.onnx"))
        if Path(name).is_absolute() or ".." in Path(name).parts or not _is_file(folder / name):
            raise ModelError(
                f"Its {GENAI_CONFIG} names the file '{name}', which is not in the folder. "
                "Download or export the whole folder again."
            )
        return folder / name
    if not _is_file(folder / HUB_CONFIG) or not is_hub_config(read_settings(folder / HUB_CONFIG)):
        return None
    exports = sorted([*folder.glob("*.onnx"), *folder.glob(f"{_HUB_SUBFOLDER}/*.onnx")])
    if usual := [path for name in OPTIMUM_FILES for path in exports if path.name == name]:
        return usual[0]
    if len(exports) > 1:
        names = some_of([str(path.relative_to(folder)) for path in exports])
        raise ModelError(f"The folder has several exports. Name one of them: {names}.")
    return exports[0] if exports else folder / HUB_CONFIG


def folder_of(file: Path) -> Path:
    """Where a model file's configs and tokenizer are."""
    own = file.absolute().parent
    has_config = _is_file(own / HUB_CONFIG) or has_genai_config(own)
    is_inner = own.name == _HUB_SUBFOLDER and _is_file(own.parent / HUB_CONFIG)
    return own.parent if is_inner and not has_config else own


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113  (pathlib raises on a name that is too long)


@dataclass(frozen=True)
class ExportSettings:
    """What the configs beside a decoder say of it."""

    inputs: Settings = field(default_factory=dict)  # names, by their usual ones
    outputs: Settings = field(default_factory=dict)
    most_tokens: int | None = None
    heads: int | None = None
    head_size: int | None = None


def export_settings(folder: Path) -> ExportSettings:
    genai = section(settings_if_any(folder / GENAI_CONFIG), "model")
    decoder, hub = section(genai, "decoder"), settings_if_any(folder / HUB_CONFIG)
    return ExportSettings(
        section(decoder, "inputs"),
        section(decoder, "outputs"),
        _count(genai, "context_length") or _count(hub, *_LIMIT_KEYS),
        _count(hub, "num_key_value_heads", "num_attention_heads", "n_head"),
        _count(decoder, "head_size") or _count(hub, "head_dim"),
    )


def _count(settings: Settings, *keys: str) -> int | None:
    return next((x for x in map(settings.get, keys) if type(x) is int and x > 0), None)
