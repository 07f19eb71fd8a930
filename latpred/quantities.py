"""Durations, numbers and choices as users type them."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from latpred.errors import UsageError, suggest

MAX_SECONDS = 7 * 24 * 3600
_PART = r"(\d+\.?\d*|\.\d+)\s*(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}


def parse_duration(given: str | float, flag: str, least_s: float) -> float:
    """Seconds, from `90s`, `10m`, `1h30m` or a bare number of seconds."""
    text = str(given).strip().lower()
    text += "s" if re.fullmatch(r"[\d.]+", text) else ""
    if len(text) > 50 or not re.fullmatch(f"(?:{_PART})+", text):
        raise UsageError(f"{flag} cannot be '{given}'. Give a duration such as 30s, 10m or 1h.")
    seconds = sum(float(n) * _UNIT_SECONDS[unit[0]] for n, unit in re.findall(_PART, text))
    if seconds < least_s:
        raise UsageError(f"{flag} {given} is too short. Give at least {least_s:g}s.")
    if seconds > MAX_SECONDS:
        raise UsageError(f"{flag} {given} is too long. Give at most {MAX_SECONDS // 3600}h.")
    return seconds


Choice = TypeVar("Choice", bound=str)


def one_of(given: object, choices: Sequence[Choice], what: str) -> Choice:
    if (name := str(given).strip().lower()) not in choices:
        raise UsageError(f"Unknown {what} '{given}'. {suggest(name, choices)}")
    return cast(Choice, name)


def seconds_of(given: str | float, flag: str, bare_unit_s: float = 1) -> float:
    """A duration that may also be in milliseconds."""
    short = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(ms)?", str(given).strip().lower()[:50])
    if short is None:
        return parse_duration(given, flag, least_s=1e-6)
    if not float(short[1]):
        raise UsageError(f"{flag} cannot be {given}. Give a positive time, such as 50ms or 10s.")
    return float(short[1]) * (1e-3 if short[2] else bare_unit_s)


def positive(given: Any, flag: str) -> float:
    if isinstance(given, bool) or not isinstance(given, int | float) or not 1e-9 <= given <= 1e12:
        raise UsageError(f"{flag} cannot be {given!r}. Give a positive number.")
    return float(given)


def whole_number(given: object, flag: str, most: int, least: int = 1) -> int:
    if type(given) is not int or not least <= given <= most:
        raise UsageError(f"{flag} cannot be {given!r}. Give a whole number from {least} to {most}.")
    return given
