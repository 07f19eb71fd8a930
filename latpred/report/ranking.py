"""Devices ranked for a model, as a table and as a chart."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from latpred.profiles.prediction import Prediction
from latpred.profiles.profile import ESTIMATE_NOTICE
from latpred.profiles.ranking import RankedPrediction, ranked_ms
from latpred.report.charts import MOST_LABELS, literal, new_figure, save_chart
from latpred.report.context_chart import context_figure
from latpred.report.latency_tables import interval_text, model_title
from latpred.report.terminal import milliseconds, say, show_table, warn_about
from latpred.report.token_tables import memory_text, rate_interval, rate_text, sizes_sentence

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_CHARTS = 6
_ESTIMATES = "* An estimate: latpred did not time this device. --device NAME gives its basis."
_FLATTERING = "A best time looks faster than a mean. To compare means, add --statistic mean."
_MEASURED_COLOUR, _ESTIMATE_COLOUR = "#1f5f9f", "#c77700"


def _by_model(predictions: Sequence[Prediction]) -> list[list[Prediction]]:
    groups: dict[str, list[Prediction]] = {}
    for prediction in predictions:
        groups.setdefault(prediction.model, []).append(prediction)
    return [sorted(group, key=ranked_ms) for group in groups.values()]


def _time(prediction: Prediction) -> str:
    return "≥ " * prediction.is_lower_bound + milliseconds(prediction.latency_ms)


def _set_up(prediction: RankedPrediction) -> str:
    """An accelerator's one thread only hands the work over."""
    threads = prediction.threads
    if not threads or (threads == 1 and prediction.provider != "cpu"):
        return prediction.provider
    return f"{prediction.provider}, {threads} thread{'s' * (threads > 1)}"


def _names(prediction: RankedPrediction) -> list[str]:
    return [prediction.device + " *" * (not prediction.measured), _set_up(prediction)]


def _show_by_latency(group: Sequence[RankedPrediction]) -> None:
    rows = [
        [*_names(x), x.runtime, _time(x), interval_text(x, x.interval_ms), x.statistic]
        for x in group
    ]
    show_table(["Device", "Runs on", "Runtime", ">ms", ">90% interval", "Statistic"], rows)


def _show_by_tokens(group: Sequence[RankedPrediction]) -> None:
    rows = [
        [*_names(x), rate_text(x), rate_interval(x), _time(x), memory_text(x), x.statistic]
        for x in group
    ]
    headers = [">Tokens/s", ">90% interval", ">First, ms", ">MB", "Stat."]  # to fit 80 columns
    show_table(["Device", "Runs on", *headers], rows)
    say(f"\n{sizes_sentence(group)} MB is the peak memory.")
    if small := [x.device for x in group if x.memory_fit and x.memory_fit.fits is False]:
        say(f"It does not fit the memory of {', '.join(dict.fromkeys(small))}.")


def show_rankings(predictions: Sequence[RankedPrediction]) -> None:
    for index, group in enumerate(_by_model(predictions)):
        what = "speed" if group[0].token_step else "latency"
        title = f"{model_title(group[0])}: predicted {what}, fastest first"
        say("\n" * bool(index) + f"{title}\n", "bold")
        ranked = [x for x in group if isinstance(x, RankedPrediction)]
        (_show_by_tokens if group[0].token_step else _show_by_latency)(ranked)
    method, statistics = predictions[0].method, {x.statistic for x in predictions}
    notes = {
        _ESTIMATES: not all(x.measured for x in predictions),
        _FLATTERING: statistics >= {"best", "mean"},
        f"Predicted by the {method} method, which is a baseline.": method != "kernel",
    }
    for index, text in enumerate(text for text, applies in notes.items() if applies):
        say("\n" * (not index) + text)


def warn_of_rankings(predictions: Sequence[RankedPrediction]) -> None:
    """The table's footnote stands for the estimates' notices."""
    several = len({x.model for x in predictions}) > 1
    warnings: dict[str, list[str]] = {}
    for x in predictions:
        subject = f"{x.model} on " * several + f"{x.device} ({x.provider})"
        warnings.setdefault(subject, []).extend(y for y in x.warnings if ESTIMATE_NOTICE not in y)
    warn_about(warnings, everyone=len(warnings))


def ranking_figure(predictions: Sequence[Prediction]) -> "Figure":
    """A panel for each of the first few models."""
    groups = [group[:MOST_LABELS] for group in _by_model(predictions)[:MOST_CHARTS]]
    heights = [1.3 + 0.26 * len(group) for group in groups]
    figure = new_figure(8, sum(heights) + 0.3)
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for axes, group in zip(panels, groups, strict=True):
        _draw(axes, group)
    marks = {
        label: handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        marks.values(), marks, loc="outside lower center", ncols=2, fontsize=8, frameon=False
    )
    return figure


def _draw(axes: "Axes", group: Sequence[Prediction]) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    steps = [x.token_step or x for x in group]
    for row, x in enumerate(steps):
        colour = _MEASURED_COLOUR if x.measured else _ESTIMATE_COLOUR
        label = "A measured profile" if x.measured else "An estimate: latpred did not time it"
        end = x.latency_ms if x.is_lower_bound else x.interval_ms[1]
        if not x.is_lower_bound:
            axes.plot(x.interval_ms, (row, row), color=colour, linewidth=1.5)
        axes.plot(
            x.latency_ms,
            row,
            ">" if x.is_lower_bound else "o",
            color=colour,
            markerfacecolor=colour if x.measured else "white",
            label=label + " (a lower bound)" * x.is_lower_bound,
        )
        figure = f"{rate_text(group[row])} tokens/s" if group[row].token_step else _time(x)
        text = f"{figure} ({x.statistic})"
        axes.annotate(text, (end, row), (7, 0), textcoords="offset points", va="center", fontsize=8)
    names = [
        f"{x.device}, {_set_up(x)}" if isinstance(x, RankedPrediction) else x.profile for x in group
    ]
    low, high = min(x.interval_ms[0] for x in steps), max(x.interval_ms[1] for x in steps)
    axes.set_yticks(range(len(group)), [literal(name, 50) for name in names], fontsize=9)
    axes.set(xscale="log", xlim=(low / 1.2, 1.3 * high * (high / low) ** 0.22))
    unit = "ms for a token" if group[0].token_step else "ms"
    axes.set(ylim=(len(group) - 0.4, -0.6), xlabel=f"Predicted {unit}, with the 90% interval")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(axis="x", color="0.9")
    axes.set_title(literal(model_title(group[0]), 70), fontsize=11)


def plot_predictions(predictions: Sequence[Prediction], path: Path) -> None:
    """Language models against their context. Any others, and rankings, by device."""
    if all(x.by_context for x in predictions):
        caveats = dict.fromkeys(text for x in predictions[:MOST_CHARTS] for text in x.warnings)
        save_chart(context_figure(predictions[:MOST_CHARTS]), path, list(caveats))
    else:
        save_chart(ranking_figure(predictions), path, ())
