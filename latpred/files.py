"""Where latpred's files are, and how files are read and written."""

import codecs
import os
import secrets
import tomllib
from pathlib import Path
from typing import Any

import platformdirs

from latpred.errors import UsageError

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def home() -> Path:
    """The folder that holds the user's profiles and measurements."""
    chosen = os.environ.get("LATPRED_HOME")
    return (
        Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("latpred")
    )


def make_state_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot create {folder}: {error.strerror}. Set LATPRED_HOME to a writable folder."
        ) from error


def shipped_toml(relative: str) -> dict[str, Any]:
    """A data file of latpred's: inside the wheel, or beside the package in a checkout."""
    package = Path(__file__).parent
    root = package / "data" if (package / "data").is_dir() else package.parent
    return tomllib.loads((root / relative).read_text(encoding="utf-8"))


def decode_text(data: bytes) -> str:
    """Text as editors save it: any Unicode encoding or Windows-1252, and any line ending."""
    encoding = next((e for mark, e in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)
    try:
        text = data.decode(encoding or "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. "
            "Check that its folder exists, is writable and has free space."
        ) from error
