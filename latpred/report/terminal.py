"""Terminal output in which users' text stays text: no markup and no control characters."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_WIDTH_WHEN_PIPED = 200


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def console(stderr: bool = False) -> Console:
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    width = _WIDTH_WHEN_PIPED if piped else None
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: str = "", style: str = "") -> None:
    console().print(Text(printable(text), style), soft_wrap=True)


def note(text: str, label: str = "", style: str = "") -> None:
    """A line on stderr."""
    line = Text.assemble((f"{label}: " if label else "", style), printable(text))
    console(stderr=True).print(line, soft_wrap=True)


def warn(warnings: Iterable[str], subject: str = "") -> None:
    for warning in warnings:
        note(f"{subject}: {warning}" if subject else warning, "warning", "yellow")


def show_table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """A header that starts with `>` marks a column of numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        numeric = header.startswith(">")
        table.add_column(
            Text(header.removeprefix(">")),
            justify="right" if numeric else "left",
            no_wrap=numeric,
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    console().print(table)


def milliseconds(value: float) -> str:
    """Three or four significant digits, without an exponent."""
    decimals = next((d for d, least in enumerate((1000, 100, 1, 0.1, 0.01)) if value >= least), 5)
    return f"{value:.{decimals}f}" if value else "0"


def megabytes(size_bytes: float) -> str:
    """A size in MB, rounded for a table."""
    return milliseconds(size_bytes / 1e6)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"
