"""The errors that latpred raises. Each message names the cause and the remedy."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from json import JSONDecodeError
from opcode import opmap
from typing import Any, Self

_MOST_CHOICES, _LONGEST_NAME, _LONGEST_QUOTATION = 30, 100, 500


class LatpredError(Exception):
    """The base of every error that latpred raises on purpose."""


class UsageError(LatpredError):
    """An argument or an output path cannot be used."""


class ModelError(LatpredError):
    """A model cannot be read, or contradicts itself."""


class DeviceError(LatpredError):
    """A device is unknown, busy, or cannot run the runtime."""


class MeasurementError(DeviceError):
    """One measurement failed: the runtime refused the model, crashed or hung."""


class MeasurementTimeoutError(MeasurementError):
    """The runtime gave no answer in time."""


class MissingRuntimeError(DeviceError):
    """The runtime is not installed on the device."""


class ConnectionLostError(DeviceError):
    """The connection to a device dropped, and may come back."""


class ProfileError(LatpredError):
    """A profile or its measurements are missing, damaged or too new."""


class ClusterError(LatpredError):
    """A cluster is described wrongly, or cannot hold the model."""


class RunError(LatpredError):
    """A pipeline stopped. The first `frames_done` inputs got their outputs, and no others."""

    def __init__(self, message: str, frames_done: int = 0) -> None:
        super().__init__(message)
        self.frames_done = frames_done


class TrainingError(LatpredError):
    """Training stopped. The checkpoint has the rounds that were finished."""


class Lines(str):
    """A message of several lines. The terminal shows any other line break as part of a name."""

    lines: tuple[str, ...]

    def __new__(cls, *lines: str) -> Self:
        text = super().__new__(cls, "\n".join(lines))
        text.lines = tuple(x for line in lines for x in getattr(line, "lines", [line]))
        return text

    def __str__(self) -> str:
        return self  # so that `str(error)` keeps the lines


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"


def some_of(names: Sequence[str], most: int = 5, longest: int = _LONGEST_NAME) -> str:
    more = f" and {len(names) - most} more" * (len(names) > most)
    return ", ".join(shortened(name, longest) for name in names[:most]) + more


def suggest(name: str, valid: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest valid one, or a list of them."""
    choices = list(valid)
    if nearest := get_close_matches(name[:_LONGEST_NAME].lower(), choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {some_of(choices, _MOST_CHOICES)}."


def quoting(message: str, speaker: str, said: object) -> Lines:
    """A message with its remedy, and only then what another program said, on one short line."""
    words = shortened(" ".join(str(said).split()), _LONGEST_QUOTATION)
    return Lines(message, f"{speaker} said: {words}") if words else Lines(message)


def cause_of(error: BaseException, otherwise: str = "a value is missing or out of place") -> str:
    """Why reading failed, as a clause. Python's own words mean nothing to a user, so they go."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, MemoryError):
        return "it does not fit in memory"
    if isinstance(error, JSONDecodeError):
        return f"its JSON breaks off or goes wrong at line {error.lineno}, column {error.colno}"
    if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
        return _invalid_field(error.errors()[0])
    if isinstance(error, KeyError):
        is_named = error.args and isinstance(error.args[0], str)
        return f"'{error.args[0]}' is missing" if is_named else otherwise
    return (str(error) if _is_raised_by_latpred(error) else "") or otherwise


def _invalid_field(problem: Any) -> str:
    field = f"'{'.'.join(map(str, problem['loc']))}'" if problem["loc"] else "its content"
    if problem["type"].startswith("missing"):
        return f"{field} is missing"
    if problem["type"] == "value_error":
        return f"{field}: {cause_of(problem['ctx']['error'])}"
    if problem["type"].startswith(("extra_", "unexpected_")):
        return f"{field} is not a known key"
    wanted = re.match(r"Input (should be (?:greater|less|'|a finite).*)", problem["msg"])
    return f"{field} {wanted[1] if wanted else 'has the wrong kind of value'}"


def _is_raised_by_latpred(error: BaseException) -> bool:
    """Whether it comes from a `raise` of ours, and not from a library or a failed operation."""
    if (last := error.__traceback__) is None:
        return True
    while last.tb_next:
        last = last.tb_next
    is_ours: bool = last.tb_frame.f_globals.get("__name__", "").startswith("latpred.")
    return is_ours and last.tb_frame.f_code.co_code[last.tb_lasti] == opmap["RAISE_VARARGS"]
