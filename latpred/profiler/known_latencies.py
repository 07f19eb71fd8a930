"""Reads a CSV file of models and their known latencies."""

import csv
import io
import math
import os
import re
from itertools import dropwhile
from pathlib import Path

from latpred.errors import UsageError
from latpred.files import decode_text, read_within
from latpred.profiler.calibrating import MAX_EXAMPLES
from latpred.zoo.names import PREFIX

MAX_CSV_BYTES = 1_000_000
_MODEL, _LATENCY = "model", "latency_ms"
_EXAMPLE = f"Its first line is `{_MODEL},{_LATENCY}`, and a row is like `net.tflite,41.5`."


def read_known_latencies(path: Path) -> list[tuple[str, float]]:
    """A model's path is taken from the file's folder, or else from the working one."""
    try:
        if not path.is_file():
            raise ValueError("there is no such file")
        rows = _rows(decode_text(read_within(path, MAX_CSV_BYTES)))
    except (OSError, ValueError, csv.Error) as error:
        raise UsageError(f"Cannot read {path}: {error}. {_EXAMPLE}") from None
    return [(_located(model, path.parent), ms) for model, ms in rows]


def _located(model: str, folder: Path) -> str:
    is_beside = not model.lower().startswith(PREFIX) and os.path.lexists(folder / model)
    return str(folder / model) if is_beside else model


def _rows(text: str) -> list[tuple[str, float]]:
    lines = (line for line in text.split("\n") if not line.startswith("#"))
    heading = next((line for line in lines if _LATENCY in _names(re.split("[,;\t]", line))), "")
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=heading.count), strict=True)
    rows = [
        (reader.line_num, cells)
        for row in reader
        if any(cells := [cell.strip() for cell in row]) and not cells[0].startswith("#")
    ]
    rows = list(dropwhile(lambda row: _LATENCY not in _names(row[1]), rows))  # titles
    names = _names(rows[0][1]) if rows else []
    if names.count(_MODEL) != 1 or names.count(_LATENCY) != 1:
        raise ValueError(f"it needs one column `{_MODEL}` and one column `{_LATENCY}`")
    if not 1 < len(rows) <= MAX_EXAMPLES + 1:
        raise ValueError(f"it has {len(rows) - 1} rows, and needs 1 to {MAX_EXAMPLES}")
    return [_row(names, cells, line) for line, cells in rows[1:]]


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"\W+", "_", name.lower()).strip("_") for name in cells]


def _row(names: list[str], cells: list[str], line: int) -> tuple[str, float]:
    at = names.index(_MODEL)
    # The commas of a zoo name are often left unquoted.
    while len(cells) > len(names) and cells[at].lower().startswith(PREFIX) and "=" in cells[at + 1]:
        cells[at : at + 2] = [",".join(cells[at : at + 2])]
    if len(cells) <= max(at, names.index(_LATENCY)) or any(cells[len(names) :]) or not cells[at]:
        raise ValueError(f"line {line} does not have one model and one latency")
    number = cells[names.index(_LATENCY)]
    try:
        ms = float(number.lower().removesuffix("ms").replace(",", "."))
    except ValueError:
        ms = math.nan
    if not 0 < ms < math.inf:
        raise ValueError(f"'{number[:40]}' on line {line} is not a positive number of milliseconds")
    return cells[at], ms
