"""Compares the output that a page shows with what was printed. A line `...` stands for any."""

import re
from difflib import SequenceMatcher
from functools import cache

GAP = "..."
_NUMBER = re.compile(r"([-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?)")
_AGE = re.compile(r"just now|\d+ \w+ ago")


def _parts(line):
    """Words and numbers in turn, without what only a column's width or the date changes."""
    return _NUMBER.split(_AGE.sub("then", re.sub("─+", "─", " ".join(line.split()))))


def _masked(line):
    return "#".join(_parts(line)[::2])


def _is_same_line(shown, printed):
    numbers = zip(_parts(shown)[1::2], _parts(printed)[1::2], strict=True)
    return _masked(shown) == _masked(printed) and all(_is_same_number(*pair) for pair in numbers)


def _is_same_number(shown, printed):
    """Another CPU may round the last decimal the other way."""
    decimals = shown.partition(".")[2]
    difference = abs(float(shown.replace(",", "")) - float(printed.replace(",", "")))
    return difference <= (1.5 * 10 ** -len(decimals) if decimals else 0)


def is_shown_exactly(shown, printed):
    wanted, lines = shown.splitlines(), printed.splitlines()

    @cache
    def rest_matches(i, j):
        if i == len(wanted):
            return j == len(lines)
        if wanted[i] == GAP:
            return any(rest_matches(i + 1, k) for k in range(j, len(lines) + 1))
        return j < len(lines) and _is_same_line(wanted[i], lines[j]) and rest_matches(i + 1, j + 1)

    return rest_matches(0, 0)


def lines_not_printed(shown, printed):
    """Of measured output, whose numbers, order and warnings differ, and which may gain a remark."""
    lines, missing = [_masked(line) for line in printed.splitlines()], []
    for line in shown.splitlines():
        if line in ("", GAP) or line.startswith("warning: "):
            continue
        if _masked(line) in lines:
            lines.remove(_masked(line))
        else:
            missing.append(line)
    return missing


def with_gaps(shown, printed):
    """The printed output, less what the page left out."""
    old, new, kept = shown.splitlines(), printed.splitlines(), []
    matcher = SequenceMatcher(lambda x: x in ("", "─"), *([*map(_masked, x)] for x in (old, new)))
    for _, i, end_i, j, end_j in matcher.get_opcodes():
        were, lines = old[i:end_i], new[j:end_j]
        if GAP in were:
            before, after = were.index(GAP), were[::-1].index(GAP)
            lines = [*lines[:before], GAP, *lines[max(before, len(lines) - after) :]]
        kept += lines
    return "".join(f"{line}\n" for line in kept)
