"""A comparison as Markdown for a pull request.

Users' text is always code, in which GitHub finds no markup, links or mentions.
"""

import re
from collections.abc import Iterable

from latpred.profiles.comparison import ModelComparison
from latpred.report.comparison_tables import (
    HEADERS,
    NO_CHANGE,
    change_rows,
    context_sentences,
    headline,
    sections,
)
from latpred.report.merging import merged
from latpred.report.terminal import printable

_MARKS = {"met": "✅ **Met:**", "missed": "❌ **Missed:**", "unknown": "⚠️ **Not judged:**"}
_LONGEST_CODE, _LONGEST_WARNING, _MOST_WARNINGS = 300, 1000, 20  # a comment has a size limit


def _code(text: str, most: int = _LONGEST_CODE) -> str:
    text = printable(text, most)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    gap = " " * ("`" in text)
    return f"{fence}{gap}{text}{gap}{fence}" if text else ""


def _row(cells: Iterable[str]) -> str:
    # A bar ends a cell even in code, and parsers disagree about a backslash before an escaped one.
    escaped = (cell.replace("\\|", "\\\\x7c").replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(escaped)} |"


def _table(comparison: ModelComparison) -> str:
    if not comparison.changes:
        return NO_CHANGE
    head = [x.removeprefix(">") for x in HEADERS], ["--:" if x[0] == ">" else "--" for x in HEADERS]
    return "\n".join(map(_row, (*head, *change_rows(comparison, _code))))


def markdown_of(comparison: ModelComparison) -> str:
    (title, _), *later = sections(comparison)
    blocks = [
        f"### {headline(title, comparison)}",
        " ".join(context_sentences(comparison, _code)),
        "\n".join(f"- {_MARKS[check.status]} {check.message}" for check in comparison.limits),
        _table(comparison),
    ]
    for title, part in later:
        blocks += [f"### {headline(title, part)}", _table(part)]
    if warnings := merged({"": comparison.warnings}):
        lines = (f"- {_code(text, _LONGEST_WARNING)}" for text in warnings[:_MOST_WARNINGS])
        summary = f"<details><summary>Warnings ({len(warnings)})</summary>"
        blocks += [summary, "\n".join(lines), "</details>"]
    return "\n\n".join(filter(None, blocks)) + "\n"
