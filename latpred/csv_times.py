"""Reads a CSV file of names and milliseconds, as spreadsheets and people save it."""

import csv
import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from latpred.files import decode_text, read_within


@dataclass(frozen=True)
class TimesFormat:
    name_column: str
    time_columns: Sequence[str]  # the names that it may have
    most_rows: int
    most_bytes: int
    allows_zero: bool = False
    # Whether the next cell is still part of a name whose commas were left unquoted.
    continues: Callable[[str, str], bool] = lambda name, cell: False


def read_times(path: Path, wanted: TimesFormat) -> list[tuple[str, float]]:
    """ValueError says what is wrong."""
    try:
        if not path.is_file():
            raise ValueError("there is no such file")
        return _rows(decode_text(read_within(path, wanted.most_bytes)), wanted)
    except (OSError, csv.Error) as error:
        raise ValueError(str(error)) from None


def _rows(text: str, wanted: TimesFormat) -> list[tuple[str, float]]:
    def time_places(cells: list[str]) -> list[int]:
        return [i for i, name in enumerate(_names(cells)) if name in wanted.time_columns]

    lines = (line for line in text.split("\n") if not line.startswith("#"))
    heading = next((line for line in lines if time_places(re.split("[,;\t|]", line))), "")
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t|", key=heading.count), strict=True)
    rows = [
        (reader.line_num, cells)
        for row in reader
        if any(cells := [cell.strip() for cell in row]) and not cells[0].startswith("#")
    ]
    rows = list(dropwhile(lambda row: not time_places(row[1]), rows))  # titles
    names = _names(rows[0][1]) if rows else []
    if names.count(wanted.name_column) != 1 or len(time_places(names)) != 1:
        raise ValueError(
            f"it needs one column `{wanted.name_column}` and one column `{wanted.time_columns[0]}`"
        )
    if not 1 < len(rows) <= wanted.most_rows + 1:
        raise ValueError(f"it has {len(rows) - 1} rows, and needs 1 to {wanted.most_rows}")
    places = names.index(wanted.name_column), time_places(names)[0]
    return [_row(cells, line, len(names), places, wanted) for line, cells in rows[1:]]


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"\W+", "_", name.lower()).strip("_") for name in cells]


def _row(
    cells: list[str], line: int, columns: int, places: tuple[int, int], wanted: TimesFormat
) -> tuple[str, float]:
    at = places[0]
    while len(cells) > columns and wanted.continues(cells[at], cells[at + 1]):
        cells[at : at + 2] = [",".join(cells[at : at + 2])]
    if len(cells) <= max(places) or any(cells[columns:]) or not cells[at]:
        raise ValueError(f"line {line} does not have one {wanted.name_column} and one latency")
    number = cells[places[1]]
    try:
        ms = float(number.lower().removesuffix("ms").replace(",", "."))
    except ValueError:
        ms = math.nan
    if not (0 < ms <= 1e12 or (wanted.allows_zero and ms == 0)):
        raise ValueError(f"'{number[:40]}' on line {line} is not a positive number of milliseconds")
    return cells[at], ms
