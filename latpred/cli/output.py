"""How commands print JSON and errors, and ask."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import typer

from latpred.errors import LatpredError
from latpred.profiler.timing.measurement import Measurement
from latpred.profiles.prediction import Prediction
from latpred.report.terminal import note, printable, say, warn

Result = TypeVar("Result", Prediction, Measurement)
_MOST_NAMED = 5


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
        say("\n".join(f"Removed {path}" for path in paths) or "There was nothing to remove.")


def show_error(error: LatpredError) -> None:
    note(str(error), "error", "red")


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


def show_problems(results: Sequence[Result | LatpredError]) -> None:
    good = [result for result in results if not isinstance(result, LatpredError)]
    models_by_warning: dict[str, dict[str, None]] = {}
    for result in good:
        for text in result.warnings:
            models_by_warning.setdefault(text, {})[result.model] = None
    everyone = len({result.model for result in good}) + len(results) - len(good)
    for text, models in models_by_warning.items():
        more = f" and {len(models) - _MOST_NAMED} more" * (len(models) > _MOST_NAMED)
        warn(
            [text], "" if len(models) == everyone else ", ".join(list(models)[:_MOST_NAMED]) + more
        )
    fail_on([result for result in results if isinstance(result, LatpredError)])


def fail_on(errors: Sequence[LatpredError]) -> None:
    for error in errors:
        show_error(error)
    if errors:
        raise typer.Exit(1)
