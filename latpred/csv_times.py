"""Reads a CSV file of names and milliseconds, as spreadsheets and people save it."""

import csv
import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from latpred.errors import cause_of, some_of
from latpred.files import decode_text, read_within
from latpred.typed_numbers import read_column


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
    except OSError as error:
        raise ValueError(cause_of(error)) from None


def _rows(text: str, wanted: TimesFormat) -> list[tuple[str, float]]:
    def time_places(cells: list[str]) -> list[int]:
        return [i for i, name in enumerate(_names(cells)) if name in wanted.time_columns]

    lines = (line for line in text.split("\n") if not line.startswith("#"))
    heading = next((line for line in lines if time_places(re.split("[,;\t|]", line))), "")
    separator = max(",;\t|", key=heading.count)
    rows = _split(text, separator)
    rows = list(dropwhile(lambda row: not time_places(row[1]), rows))  # titles
    names = _names(rows[0][1]) if rows else []
    if names.count(wanted.name_column) != 1 or len(time_places(names)) != 1:
        raise ValueError(
            f"it needs one column `{wanted.name_column}` and one column `{wanted.time_columns[0]}`"
        )
    if not 1 < len(rows) <= wanted.most_rows + 1:
        raise ValueError(f"it has {len(rows) - 1} rows, and needs 1 to {wanted.most_rows}")
    places = names.index(wanted.name_column), time_places(names)[0]
    return _times(dict(rows[1:]), len(names), places, separator, wanted)


def _split(text: str, separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
    try:
        return [
            (reader.line_num, cells)
            for row in reader
            if any(cells := [cell.strip() for cell in row]) and not cells[0].startswith("#")
        ]
    except csv.Error:
        raise ValueError(
            f"a cell on or before line {reader.line_num} has a stray quotation mark, or is too long"
        ) from None


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"\W+", "_", name.lower()).strip("_") for name in cells]


def _times(
    rows: dict[int, list[str]],
    columns: int,
    places: tuple[int, int],
    separator: str,
    wanted: TimesFormat,
) -> list[tuple[str, float]]:
    name_at, time_at = places
    for cells in rows.values():
        while len(cells) > columns and wanted.continues(cells[name_at], cells[name_at + 1]):
            cells[name_at : name_at + 2] = [",".join(cells[name_at : name_at + 2])]
    usual_width = max(columns, min(map(len, rows.values())))
    for line, cells in rows.items():
        misfit = f"line {line} does not have one {wanted.name_column} and one latency"
        is_long = any(cells[columns:]) or len(cells) > usual_width
        number = ",".join(cells[time_at : time_at + 2])
        if is_long and separator == "," and re.fullmatch(r"[\d. ]+,\d[\d.]*( ?ms)?", number):
            raise ValueError(f"{misfit}. If {number} is one number, put it in quotation marks")
        if len(cells) <= max(places) or any(cells[columns:]) or not cells[name_at]:
            raise ValueError(misfit)
        if "\ufffd" in cells[name_at] + cells[time_at]:
            raise ValueError(f"save it as CSV UTF-8, because line {line} is in another encoding")
    typed = {line: cells[time_at].lower().removesuffix("ms") for line, cells in rows.items()}
    if blank := [f"{x[name_at]} (line {line})" for line, x in rows.items() if not x[time_at]]:
        raise ValueError(f"fill in the blank times, or remove their rows: {some_of(blank)}")
    times = []
    for line, ms in read_column(typed, separator).items():
        if ms is None or not (0 < ms <= 1e12 or (wanted.allows_zero and ms == 0)):
            given = rows[line][time_at][:40]
            raise ValueError(f"'{given}' on line {line} is not a positive number of milliseconds")
        times.append((rows[line][name_at], ms))
    return _without_total(times)


def _without_total(times: list[tuple[str, float]]) -> list[tuple[str, float]]:
    *others, (name, ms) = times
    is_sum = len(others) > 1 and math.isclose(ms, sum(x for _, x in others), rel_tol=0.01)
    return others if is_sum and _names([name]) == ["total"] else times
