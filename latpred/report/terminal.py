"""Terminal output in which users' text stays text: no markup and no control characters."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from latpred.errors import Lines
from latpred.errors import shortened as shortened
from latpred.report.merging import merged, split_command

_WIDTH_WHEN_PIPED = 200
_LONGEST_LINE, _LONGEST_CELL, _LONGEST_NAME = 2000, 400, 300
_LONGEST_COMMAND = 20_000
_LONG_NAME = re.compile(rf"(?<!\w)'[^']{{{_LONGEST_NAME},}}'(?!\w)|\S{{{_LONGEST_NAME},}}")
_PADDING = re.compile(" {24,}")  # it could push the rest of a name to the start of the next line


def printable(text: str, most: int = _LONGEST_LINE) -> str:
    """One line of bounded length, with line breaks and other control characters spelled out."""
    text = _PADDING.sub(" … ", shortened(text, 100 * most))
    words, command = split_command(text) if most == _LONGEST_LINE else (text, "")
    words = _LONG_NAME.sub(lambda x: shortened(x[0], _LONGEST_NAME), words)
    return _spelled(words, most) + _spelled(command, _LONGEST_COMMAND)


def _spelled(text: str, most: int) -> str:
    spelled = (c if c.isprintable() else repr(c)[1:-1] for c in shortened(text, most))
    return shortened("".join(spelled), most)


def _indented(text: str, indent: int = 2) -> str:
    lines = text.lines if isinstance(text, Lines) else [text]
    return f"\n{' ' * indent}".join(map(printable, lines))


def console(stderr: bool = False) -> Console:
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    width = _WIDTH_WHEN_PIPED if piped else None
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: str = "", style: str = "", label: str = "") -> None:
    """A line on stdout. A line break at either end of it gives an empty line there."""
    if isinstance(text, Lines):
        shown = _indented(text, len(label))
    else:
        inner = text.removeprefix("\n")
        before, after = "\n" * text.startswith("\n"), "\n" * inner.endswith("\n")
        shown = before + printable(inner.removesuffix("\n")) + after
    console().print(Text(label + shown, style), soft_wrap=True)


def note(text: str, label: str = "", style: str = "") -> None:
    """A line on stderr."""
    line = Text.assemble((f"{label}: " if label else "", style), _indented(text))
    console(stderr=True).print(line, soft_wrap=True)


def warn(warnings: Iterable[str], subject: str = "") -> None:
    """One line for each kind, in the order given, which should be the worst first."""
    warn_about({subject: list(warnings)}, everyone=0 if subject else 1)


def warn_about(warnings: Mapping[str, Sequence[str]], everyone: int) -> None:
    for line in merged(warnings, everyone):
        note(line, "warning", "yellow")


def show_table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """A header that starts with `>` marks a column of numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        numeric = header.startswith(">")
        table.add_column(
            Text(printable(header.removeprefix(">"), _LONGEST_CELL)),
            justify="right" if numeric else "left",
            no_wrap=numeric,
            overflow="fold",
        )
    for row in rows:
        table.add_row(
            *(x if isinstance(x, Text) else Text(printable(x, _LONGEST_CELL)) for x in row)
        )
    screen = console()
    lines = [
        Text.assemble(*((x.text, x.style or "") for x in line))
        for line in screen.render_lines(table, pad=False)
    ]
    for line in lines:  # rich pads the last column too
        line.rstrip()
    screen.print(Text("\n").join(lines), soft_wrap=True)


def milliseconds(value: float) -> str:
    """Three or four significant digits, without an exponent."""
    decimals = next((d for d, least in enumerate((1000, 100, 1, 0.1, 0.01)) if value >= least), 5)
    return f"{value:.{decimals}f}" if value else "0"


def megabytes(size_bytes: float) -> str:
    """A size in MB, rounded for a table."""
    return milliseconds(size_bytes / 1e6)
