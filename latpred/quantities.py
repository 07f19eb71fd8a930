"""Durations, sizes, numbers and choices as users type them."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from latpred.errors import UsageError, suggest

MAX_SECONDS = 7 * 24 * 3600
_NUMBER = r"\d+\.?\d*|\.\d+"
_PART = rf"({_NUMBER})\s*(?:(ms)|(h)(?:ours?|rs?)?|(m)(?:in(?:ute)?s?)?|(s)(?:ec(?:ond)?s?)?)\s*"
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3}
_SIZE = rf"({_NUMBER})\s*(?:([kmgt])(i?))?b?"


def parse_duration(
    given: str | float, flag: str, least_s: float | None = None, *, bare_unit_s: float = 1
) -> float:
    """Read a positive duration, in seconds.

    Raises:
        UsageError: It is not a duration, or is out of range.
    """
    text = str(given).strip().lower()
    if len(text) > 50 or not re.fullmatch(f"{_NUMBER}|(?:{_PART})+", text):
        raise UsageError(f"{flag} cannot be '{given}'. Give a duration such as 30s, 10m or 1h.")
    parts = [float(n) * _UNIT_SECONDS["".join(unit)] for n, *unit in re.findall(_PART, text)]
    seconds = sum(parts) if parts else float(text) * bare_unit_s
    if least_s is not None and seconds < least_s:
        raise UsageError(f"{flag} {given} is too short. Give at least {least_s:g}s.")
    if least_s is not None and seconds > MAX_SECONDS:
        raise UsageError(f"{flag} {given} is too long. Give at most {MAX_SECONDS // 3600}h.")
    if not seconds:
        raise UsageError(f"{flag} cannot be {given}. Give a positive time, such as 50ms or 10s.")
    return seconds


def parse_size(given: str | float, flag: str) -> int:
    """Read a size, in bytes. A GB is 10⁹ of them, and a GiB 2³⁰."""
    text = f"{given:f}" if type(given) is float else str(given).strip().lower()
    found = re.fullmatch(_SIZE, text) if len(text) <= 50 else None
    size = 0
    if found:
        power = "kmgt".index(found[2]) + 1 if found[2] else 0
        size = round(float(found[1]) * (1024 if found[3] else 1000) ** power)
    # So few bytes are surely megabytes without their unit.
    if size < (1 if found and text[-1].isalpha() else 100_000):
        raise UsageError(f"{flag} cannot be '{given}'. Give a size such as 512mb or 1gb.")
    return size


def parse_percent(given: str | float, flag: str) -> float:
    """Read `10%` or the fraction 0.1, in percent. A bare 10 could be either, and is refused."""
    text = f"{given:.12f}" if type(given) is float else str(given).strip()
    found = re.fullmatch(rf"\+?({_NUMBER})\s*(%?)", text) if len(text) <= 50 else None
    if not found or (not found[2] and float(found[1]) >= 1):
        raise UsageError(f"{flag} cannot be '{given}'. Give a percentage such as 10%.")
    return float(found[1]) if found[2] else round(100 * float(found[1]), 10)


Choice = TypeVar("Choice", bound=str)


def one_of(given: object, choices: Sequence[Choice], what: str) -> Choice:
    """The choice that was meant."""
    if (name := str(given).strip().lower()) not in choices:
        raise UsageError(f"Unknown {what} '{given}'. {suggest(name, choices)}")
    return cast(Choice, name)


def positive(given: Any, flag: str) -> float:
    """A number from 10⁻⁹ to 10¹², so that products and sums stay finite."""
    if isinstance(given, bool) or not isinstance(given, int | float) or not 1e-9 <= given <= 1e12:
        raise UsageError(f"{flag} cannot be {given!r}. Give a positive number.")
    return float(given)


def whole_number(given: object, flag: str, most: int, least: int = 1) -> int:
    """An integer within a range."""
    if type(given) is not int or not least <= given <= most:
        raise UsageError(f"{flag} cannot be {given!r}. Give a whole number from {least} to {most}.")
    return given
