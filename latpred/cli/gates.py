"""The flags that make a command a gate in CI, and the exit status that they give."""

from collections.abc import Iterable
from typing import Annotated

import typer

from latpred.profiles.limits import LimitCheck
from latpred.report.terminal import note

_MISSED_STATUS = 3
_LABELS = {
    "met": ("limit met", "green"),
    "missed": ("limit missed", "red"),
    "unknown": ("error", "red"),
}
_MOST_MET = 4

MaxLatency = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Exit with status 3 past this latency, such as 100ms."),
]
MaxMemory = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="Exit with status 3 past this peak memory, such as 1gb."),
]
MaxSlowdown = Annotated[
    str | None,
    typer.Option(
        metavar="PERCENT", help="Exit with status 3 if NEW is slower by more, such as 10%."
    ),
]


def enforce(checks: Iterable[tuple[str, LimitCheck]]) -> None:
    """Each comes with its subject, or with "". A limit that cannot be judged is an error."""
    given = list(checks)
    statuses = [check.status for _, check in given]
    is_brief = statuses.count("met") > _MOST_MET
    if is_brief:
        count = f"{statuses.count('met')} of {len(statuses)} checks passed."
        if set(statuses) == {"met"}:
            note(count, *_LABELS["met"])
        else:
            note(f"{count} These did not:")
    for subject, check in given:
        if check.status != "met" or not is_brief:
            note(f"{subject}: " * bool(subject) + check.message, *_LABELS[check.status])
    if "missed" in statuses:
        raise typer.Exit(_MISSED_STATUS)
    if "unknown" in statuses:
        raise typer.Exit(1)
