"""The tables of a user's file. Keys and names may be in any letter case."""

import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from latpred.errors import ClusterError, suggest
from latpred.files import decode_text

# Figures are kept to a range in which every time and sum stays finite.
SMALLEST, LARGEST = 1e-9, 1e12
MAX_BYTES = 1_000_000
MAX_HOSTS = 64
_MAX_LINE = 2_000  # the parser's time grows with the square of a dotted key's length


def read_toml(path: Path, what: str, needs: str) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ClusterError(
            f"Cannot open the {what} file: {error.strerror}. Check the path."
        ) from error
    text = decode_text(data)
    if len(data) > MAX_BYTES or any(len(line) > _MAX_LINE for line in text.split("\n")):
        raise ClusterError(
            f"A {what} file is at most 1 MB, in lines of at most {_MAX_LINE} characters. "
            "Check that this is the right file."
        )
    if not text.strip():
        raise ClusterError(f"The {what} file is empty. It needs {needs}.")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise ClusterError(
            f"The {what} file is not valid TOML: {cause}. "
            'Write text in straight quotes and numbers with a point, as in source = "camera".'
        ) from None


class Table:
    """One table, which knows where it is for its error messages."""

    def __init__(self, given: Any, where: str, allowed: Collection[str]) -> None:
        if not isinstance(given, dict):
            raise ClusterError(f"{where} must be a table with keys from: {', '.join(allowed)}.")
        self.where = where
        self.values = {str(key).strip().lower(): value for key, value in given.items()}
        if len(self.values) < len(given):
            raise ClusterError(f"{where} gives a key twice, in different case. Keep one.")
        for key in self.values:
            if key not in allowed:
                raise ClusterError(f"Unknown key '{key}' in {where}. {suggest(key, allowed)}")

    def check_format(self, newest: int) -> None:
        if (version := self.number("format", newest)) > newest:
            raise ClusterError(
                f"Format {version:g} is newer than this latpred reads. Upgrade latpred."
            )

    def number(self, key: str, default: float | None = None, least: float = SMALLEST) -> float:
        if self.values.get(key) is None and default is not None:
            return default
        return checked_number(self.values.get(key), f"'{key}' in {self.where}", least)

    def optional_number(self, key: str, least: float = SMALLEST) -> float | None:
        return None if self.values.get(key) is None else self.number(key, least=least)

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if value is not None and not isinstance(value, str):
            raise ClusterError(
                f"'{key}' in {self.where} cannot be {value!r:.40}. Give a name in quotes."
            )
        return value

    def name(self, key: str) -> str:
        if not (value := self.text(key)):
            raise ClusterError(f"'{key}' in {self.where} is missing. Give a name in quotes.")
        return value

    def items(self, key: str, required: bool = False) -> list[Any]:
        value = self.values.get(key, [])
        if not isinstance(value, list) or (required and not value):
            raise ClusterError(f"'{key}' in {self.where} must be a list of one or more entries.")
        return value

    def names(self, key: str) -> tuple[str, ...]:
        one = self.values.get(key)
        values = [one] if isinstance(one, str) else self.items(key)
        if not all(isinstance(value, str) for value in values):
            raise ClusterError(f"'{key}' in {self.where} must be a list of names in quotes.")
        return tuple(values)

    def flag(self, key: str) -> bool:
        if not isinstance(value := self.values.get(key, False), bool):
            raise ClusterError(f"'{key}' in {self.where} must be true or false, without quotes.")
        return value


def checked_number(value: Any, what: str, least: float = SMALLEST, most: float = LARGEST) -> float:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not least <= value <= most:
        wanted = "a positive number" if least else "zero or a positive number"
        found = "is missing" if value is None else f"cannot be {value!r:.40}"
        raise ClusterError(f"{what} {found}. Give {wanted} up to {most:g}, without quotes.")
    return float(value)


class HostNames:
    def __init__(self, names: Iterable[str]) -> None:
        given = list(names)
        self._names = {name.strip().casefold(): name for name in given}
        if len(self._names) < len(given):
            raise ClusterError("Two hosts have names that differ only in case. Rename one.")
        if len(given) > MAX_HOSTS:
            raise ClusterError(f"There are more than {MAX_HOSTS} hosts. Leave out the slowest.")

    def find(self, given: str, where: str) -> str:
        if (key := str(given).strip().casefold()) not in self._names:
            raise ClusterError(
                f"Unknown host '{given}' in {where}. {suggest(key, self._names.values())}"
            )
        return self._names[key]
