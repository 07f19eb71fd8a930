"""A comparison of two models, as sentences and rows, and on the terminal."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from latpred.errors import shortened
from latpred.profiles.changes import LayerChange
from latpred.profiles.comparison import ModelComparison
from latpred.profiles.prediction import Prediction
from latpred.report.latency_tables import STATISTIC_PHRASES
from latpred.report.terminal import megabytes, milliseconds, say, show_table

HEADERS = ("Change", "Where", "What", ">Old, ms", ">New, ms", ">Δ, ms")
NO_CHANGE = "No change affects the predicted time."
_MOST_ROWS, _LONGEST_PLACE, _LONGEST_DESCRIPTION = 12, 48, 160
Quote = Callable[[str], str]  # marks text that comes from a user's files


def sections(comparison: ModelComparison) -> list[tuple[str, ModelComparison]]:
    """Each with its title."""
    if comparison.token_step is None:
        return [("Latency", comparison)]
    return [
        (f"First token, after a prompt of {comparison.new.prompt_tokens}", comparison),
        (f"Each token, at a context of {comparison.new.context_tokens}", comparison.token_step),
    ]


def headline(title: str, comparison: ModelComparison) -> str:
    def time(prediction: Prediction) -> str:
        return f"{'at least ' * prediction.is_lower_bound}{milliseconds(prediction.latency_ms)} ms"

    old, new, percent = comparison.old, comparison.new, 100 * (comparison.ratio - 1)
    figure = f"{percent:+.1f}%, ×{comparison.ratio:#.3g}".rstrip(".")
    figure = "about the same" if abs(percent) < 0.05 else figure
    if old.is_lower_bound or new.is_lower_bound:
        figure += ", of the work that can be counted"
    estimate = "" if old.measured and new.measured else ", an estimate"
    statistic = STATISTIC_PHRASES[comparison.statistic]
    return f"{title}: {time(old)} → {time(new)}{statistic} ({figure}){estimate}"


def context_sentences(comparison: ModelComparison, quote: Quote = str) -> list[str]:
    old, new = comparison.old, comparison.new
    profiles = " and ".join(map(quote, dict.fromkeys((old.profile, new.profile))))
    sentences = [f"From {quote(old.model)} to {quote(new.model)}.", f"Predicted for {profiles}."]
    if old.peak_memory_bytes and new.peak_memory_bytes:
        sizes = megabytes(old.peak_memory_bytes), megabytes(new.peak_memory_bytes)
        sentences.append(f"Peak memory {sizes[0]} MB → {sizes[1]} MB.")
    return sentences


def change_rows(comparison: ModelComparison, quote: Quote = str) -> list[list[str]]:
    """Equal changes share a row, and so do those that do not fit. The last column adds up."""
    alike: dict[tuple[str, str], list[LayerChange]] = defaultdict(list)
    for change in comparison.changes:
        if change.kind != "rest":
            alike[change.kind, change.description].append(change)
    groups = sorted(alike.values(), key=lambda group: -abs(sum(x.change_ms for x in group)))
    shown = len(groups) if len(groups) <= _MOST_ROWS + 1 else _MOST_ROWS
    rows = [_row(group, quote) for group in groups[:shown]]
    if small := [change for group in groups[shown:] for change in group]:
        rows.append(["", "", f"{len(small)} smaller changes (--json has each)", *_times(small)])
    rest = [x for x in comparison.changes if x.kind == "rest"]
    return rows + [["", "", x.description, *_times([x])] for x in rest]


def _row(changes: Sequence[LayerChange], quote: Quote) -> list[str]:
    first, others = changes[0], len(changes) - 1
    place = quote(shortened(first.module or next(iter(first.layers), ""), _LONGEST_PLACE))
    what = quote(shortened(first.description, _LONGEST_DESCRIPTION))
    estimate = " (estimate)" * any(x.estimated for x in changes)
    return [
        first.kind,
        place + f" and {others} alike" * bool(others),
        what + estimate,
        *_times(changes),
    ]


def _times(changes: Sequence[LayerChange]) -> list[str]:
    old_ms, new_ms = sum(x.old_ms for x in changes), sum(x.new_ms for x in changes)
    sign = "+" if new_ms > old_ms else "-" if new_ms < old_ms else ""
    return [milliseconds(old_ms), milliseconds(new_ms), sign + milliseconds(abs(new_ms - old_ms))]


def show_comparison(comparison: ModelComparison) -> None:
    parts = sections(comparison)
    for title, part in parts:
        say(headline(title, part), "bold")
    for sentence in context_sentences(comparison):
        say(sentence)
    for title, part in parts:
        say(f"\n{title}:" if len(parts) > 1 else "")
        if part.changes:
            show_table(HEADERS, change_rows(part))
        else:
            say(NO_CHANGE)
