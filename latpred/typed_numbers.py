"""A column of numbers as people type them: with thousands separators, and either decimal mark."""

import re
import unicodedata
from collections.abc import Mapping

_APOSTROPHES = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc\u00b4`", "'"))
_MARKS = {".": "point", ",": "comma"}


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}(?P<a>[{other} '_])\d{{3}}(?:(?P=a)\d{{3}})*"
    lakhs = rf"[1-9]\d?(?P<b>[{other} ])(?:\d\d(?P=b))+\d{{3}}"
    fraction = rf"[{mark}](?:\d{{3}} )*\d*"
    plain = rf"\d*(?:{fraction})?(?:e[+-]?\d+)?"
    return re.compile(rf"[+-]?(?=[{mark}]?\d)(?:{plain}|(?:{thousands}|{lakhs})(?:{fraction})?)")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def _readings(cell: str) -> dict[str, float]:
    """Its value with each decimal mark that it can have."""
    # NFKC makes plain spaces of the no-break and thin ones.
    text = unicodedata.normalize("NFKC", cell.translate(_APOSTROPHES)).strip().lower()
    return {
        mark: float(re.sub(rf"[^\de+{mark}-]", "", text).replace(",", "."))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(text)
    }


def read_column(cells: Mapping[int, str], separator: str) -> dict[int, float | None]:
    """Both are by line, and None is for a cell that is no number. ValueError names a doubt."""
    readings = {line: _readings(cell) for line, cell in cells.items()}
    shown = {mark for found in readings.values() if len(found) == 1 for mark in found}
    has_whole = any(x.strip().isdigit() and x.strip("0 ") for x in cells.values())
    # Where the column shows no decimal mark, a lone one is decimal only if such files usually have
    # it. Programs write tabs with three decimals, but then in every row.
    usual = {",": ".", ";": ","}.get(separator, None if has_whole else ".")
    values: dict[int, float | None] = {}
    for line, found in readings.items():
        if len(set(found.values())) < 2:
            values[line] = next(iter(found.values()), None)
        elif len(shown) == 1:
            values[line] = found[min(shown)]
        elif not shown and usual and found[usual] == min(found.values()):
            values[line] = found[usual]
        else:
            raise ValueError(_doubt(cells[line].strip(), line, found))
    return values


def _doubt(cell: str, line: int, readings: Mapping[str, float]) -> str:
    small, large = sorted(readings.values())
    return (
        f"write {large:.0f} or {small:.4f} on line {line}, because the "
        f"{_MARKS[min(readings, key=readings.__getitem__)]} in '{cell}' may separate thousands or "
        "decimals, and the other rows do not settle which"
    )
