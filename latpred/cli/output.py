"""How commands print JSON and errors, and ask."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import typer

from latpred.errors import LatpredError, Lines, cause_of
from latpred.profiler.timing.measurement import Measurement
from latpred.profiles.prediction import Prediction
from latpred.report.terminal import note, printable, say, warn, warn_about

Result = TypeVar("Result", Prediction, Measurement)
_UNEXPECTED = (
    "Check that the files and options are what the command expects. If they are, this is a fault "
    "in latpred: run it again with LATPRED_TRACEBACK=1, and report what that prints."
)


def print_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False), flush=True)


class _Printable(Protocol):
    @property
    def warnings(self) -> Sequence[str]: ...

    def to_dict(self) -> dict[str, Any]: ...


Single = TypeVar("Single", bound=_Printable)


def show_result(result: Single, as_json: bool, show: Callable[[Single], None]) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        show(result)
    warn(result.warnings)


def can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def ask(question: str) -> bool:
    return typer.confirm(printable(question), err=True)


def show_removed(paths: Sequence[Path], as_json: bool) -> None:
    if as_json:
        print_json({"removed": list(map(str, paths))})
    else:
        say(Lines(*[f"Removed {path}" for path in paths] or ["There was nothing to remove."]))


def show_error(error: Exception) -> None:
    """The one place where an error becomes a message."""
    if isinstance(error, LatpredError):
        text = _with_lines(error)
    elif isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        cause = cause_of(error, "A file cannot be used")
        text = f"{where}{cause}. Check the disk's free space and your rights."
    elif isinstance(error, MemoryError):
        text = "Memory ran out. Close other programs, or use a smaller model or --shape."
    else:
        text = f"The command stopped unexpectedly. {_UNEXPECTED}"
    note(text, "error", "red")


def _with_lines(error: BaseException) -> str:
    """An error that repeats its cause's message keeps that message's lines."""
    text, inner = str(error), _with_lines(error.__cause__) if error.__cause__ else ""
    if isinstance(text, Lines) or not isinstance(inner, Lines) or inner not in text:
        return text
    before, _, after = text.partition(inner)
    first, *others = inner.lines
    return Lines(f"{before}{first}{after}", *others)


def show_results(
    results: Sequence[Result | LatpredError], as_json: bool, show: Callable[[list[Result]], None]
) -> None:
    """Print every good result, then fail if any model was bad."""
    good = [result for result in results if not isinstance(result, LatpredError)]
    if as_json:
        for result in good:
            print_json(result.to_dict())
    elif good:
        show(good)
    show_problems(results)


def show_by_kind(
    results: Sequence[Result],
    show_plain: Callable[[list[Result]], None],
    show_decoders: Callable[[list[Result]], None],
) -> None:
    """Language models have tables of their own, after the others."""
    if plain := [x for x in results if x.token_step is None]:
        show_plain(plain)
    if decoders := [x for x in results if x.token_step is not None]:
        if plain:
            say()
        show_decoders(decoders)


def show_problems(results: Sequence[Result | LatpredError]) -> None:
    good = [result for result in results if not isinstance(result, LatpredError)]
    # "This profile" could mean any of several, so a warning then names its device.
    devices = [x.profile.partition(" ")[0] if isinstance(x, Prediction) else "" for x in good]
    names_device = len(set(devices)) > 1
    names_model = not names_device or len({x.model for x in good}) > 1
    by_subject: dict[str, list[str]] = {}
    for result, device in zip(good, devices, strict=True):
        subject = " on ".join([result.model] * names_model + [device] * names_device)
        by_subject.setdefault(subject, []).extend(result.warnings)
    warn_about(by_subject, everyone=len(by_subject) + len(results) - len(good))
    fail_on([result for result in results if isinstance(result, LatpredError)])


def fail_on(errors: Sequence[LatpredError]) -> None:
    for error in errors:
        show_error(error)
    if errors:
        raise typer.Exit(1)
