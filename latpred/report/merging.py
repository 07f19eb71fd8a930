"""Makes one line of the warnings of one kind, whether of many layers, hosts or models."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from latpred.errors import Lines, some_of

_QUOTED = re.compile(r"(?<!\w)'.{0,2000}?'(?!\w)", re.DOTALL)
_HOSTS = re.compile(r"([^\s']+(?:(?:(?<=,) | and )[^\s']+)*?(?: more)?): ")
_PARTICULARS = re.compile(r"\([^()]*\)|\[[^][]*\]|`[^`]*`")
_COMMAND = re.compile(r"(?<=: )latpred[ .].*", re.DOTALL)
_LAST_SENTENCE = re.compile(r"(?<=\. )(?:(?!\. ).)*$", re.DOTALL)
_SIZE = re.compile(r"(?<![\d.])(\d+(?:\.\d+)?)(?:%| times)")
_PLAIN_WORD = re.compile(r"(?<!\S)(?!and\b)[a-z]+(?=[.,:;]?(?!\S))")
_LEAST_WORDS, _MOST_COMMANDS = 4, 5


def split_command(text: str) -> tuple[str, str]:
    """The words, and any command that ends the message and is there to be copied."""
    start = found.start() if (found := _COMMAND.search(text)) else len(text)
    return text[:start], text[start:]


def _parts(text: str) -> tuple[str, str, str]:
    """What is the matter, the words that lead to a command, and that command."""
    words, command = split_command(text)
    lead = found[0] if command and (found := _LAST_SENTENCE.search(words)) else ""
    return words.removesuffix(lead).rstrip(), lead, command


def _kind(text: str) -> str:
    """Its wording, less the names, operators, numbers and commands."""
    matter = _parts(text)[0]
    bare = matter[hosts.end() :] if (hosts := _HOSTS.match(matter)) else matter
    words = _PLAIN_WORD.findall(_PARTICULARS.sub("", _QUOTED.sub("", bare)))
    return " ".join(words) if len(words) >= _LEAST_WORDS else text


def _size(text: str) -> float:
    """The first percentage or factor says how bad it is."""
    found = _SIZE.search(_QUOTED.sub("", _parts(text)[0]))
    return float(found[1]) if found else 0


def _about(text: str) -> str:
    hosts, name = _HOSTS.match(text), _QUOTED.search(text)
    return hosts[1] if hosts else name[0] if name else ""


def _line(subjects_by_text: Mapping[str, Sequence[str]], everyone: int) -> str:
    worst = max(subjects_by_text, key=_size)
    own, others = subjects_by_text[worst], [x for x in subjects_by_text if x != worst]
    others.sort(key=_size, reverse=True)
    subject = "" if len(own) == everyone else f"{some_of(own)}: "
    if not others:
        return subject + worst
    subjects = [x for text in others for x in subjects_by_text[text] if x not in own]
    names = [name for name in map(_about, others) if name not in ("", _about(worst))]
    whom = some_of(list(dict.fromkeys(subjects or names))) or f"{len(others)} more"
    line = f"{subject}{_parts(worst)[0]} Likewise for {whom}: --json has each."
    # A command serves only its own model or device, so the others get a line each.
    leads = {command: lead for _, lead, command in map(_parts, (worst, *others)) if command}
    if not leads:
        return line
    first, *more = list(leads)[:_MOST_COMMANDS]
    return Lines(f"{line} {leads[first]}{first}", *(f"And: {command}" for command in more))


def merged(warnings: Mapping[str, Sequence[str]], everyone: int = 1) -> list[str]:
    """Each subject's warnings come worst first, and so do the lines.

    A line names its subjects, unless it holds for `everyone`, which is their number.
    """
    kinds: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    ranks: dict[str, int] = {}
    kind_of = {text: _kind(text) for text in set().union(*warnings.values())}
    for subject, texts in warnings.items():
        for text in dict.fromkeys(texts):
            kinds[kind_of[text]][text].append(subject)
        for rank, kind in enumerate(dict.fromkeys(kind_of[text] for text in texts)):
            ranks[kind] = max(rank, ranks.get(kind, 0))
    return [_line(kinds[kind], everyone) for kind in sorted(kinds, key=ranks.__getitem__)]
