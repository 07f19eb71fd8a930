"""Where latpred's files are, and how files are read and written."""

import io
import json
import logging
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import platformdirs

from latpred.errors import LatpredError, UsageError, cause_of
from latpred.scratch import partial_file


def home() -> Path:
    """The folder that holds the user's profiles and measurements."""
    chosen = os.environ.get("LATPRED_HOME")
    if not chosen:
        return platformdirs.user_data_path("latpred")
    return _as_path(chosen).expanduser().absolute()


_as_path = lru_cache(maxsize=8)(Path)  # every prediction asks, and a new path is slow to hash


def make_state_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot create {folder}: {error.strerror}. Set LATPRED_HOME to a writable folder."
        ) from error


@lru_cache(maxsize=64)
def shipped(relative: str) -> Path:
    """Data of latpred's: inside the wheel, or beside the package in a checkout."""
    package = Path(__file__).parent
    return (package / "data" if (package / "data").is_dir() else package.parent) / relative


def shipped_toml(relative: str) -> dict[str, Any]:
    return tomllib.loads(shipped(relative).read_text(encoding="utf-8"))


def read_within(path: Path, most_bytes: int) -> bytes:
    with path.open("rb") as file:
        data = b"" if path.stat().st_size > most_bytes else file.read(most_bytes + 1)
    if len(data) > most_bytes or path.stat().st_size > most_bytes:
        raise ValueError(f"{path.name} is past the limit of {most_bytes / 10**6:g} MB")
    return data


def read_versioned_json(
    path: Path, newest: int, most_bytes: int, too_new: type[LatpredError]
) -> dict[str, Any]:
    """ValueError says how the file is damaged. One from a later release is not damaged."""
    try:
        data = json.loads(read_within(path, most_bytes))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"{path.name} is not valid JSON: {cause_of(error)}") from None
    if not isinstance(data, dict) or type(data.get("format")) is not int or data["format"] < 1:
        raise ValueError(f"{path.name} has no format number")
    if data["format"] > newest:
        raise too_new(
            f"{path} has format {data['format']}, which is newer than this latpred reads "
            f"({newest}). Upgrade latpred."
        )
    return data


def decode_text(data: bytes) -> str:
    """Text as editors and spreadsheets save it: Unicode or Windows-1252, with any line ending."""
    from bs4.dammit import UnicodeDammit

    logging.getLogger("bs4.dammit").disabled = True  # it would print that it replaced a byte
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return io.StringIO(text, newline=None).read()


def decode_head(data: bytes) -> str:
    """The first bytes of any file, as far as they are text."""
    return data.decode(json.detect_encoding(data), "replace")


def check_output_path(given: str | os.PathLike[str], *suffixes: str) -> Path:
    """For calling before slow work. The suffix keeps a slip from overwriting a model."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111  (pathlib raises on `~nobody`)
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"Cannot write {path}. End the name in {' or '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise UsageError(f"Cannot write {path}: its folder does not exist. Create it first.")
    return path


def write_atomically(path: Path, data: bytes) -> None:
    with writing_atomically(path) as file:
        file.write(data)


@contextmanager
def writing_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Readers see the old file or the new one, never a part."""
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110  (pathlib raises on a long name)
        raise UsageError(f"Cannot write {path}: it is not a regular file. Choose another name.")
    try:
        with partial_file(path.parent) as (partial, file):
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()
            partial.replace(path)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. "
            "Check that its folder exists, is writable and has free space."
        ) from error


FilePath = str | os.PathLike[str]


def path_of(given: object, what: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"A {type(given).__name__} is not a {what}. Give a {what} file's path.")
    return Path(os.path.expanduser(given))  # noqa: PTH111  (pathlib raises on `~nobody`)
