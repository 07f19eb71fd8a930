"""A language model's speed and memory against its context, as a chart."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from latpred.predictors.statistic import STATISTIC_NAMES
from latpred.profiles.prediction import Prediction
from latpred.report.charts import literal, new_figure, wrapped
from latpred.report.token_tables import is_rough, memory_text, rate_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FARTHEST_LIMIT = 4  # times the highest curve. A limit above that would flatten the curves.


def context_figure(shown: Sequence[Prediction]) -> "Figure":
    """A curve for each of a few predictions, which have `by_context`."""
    figure = new_figure(9.5, 4.3 + 0.17 * len(shown))
    speed, memory = figure.subplots(1, 2, sharex=True)
    for index, prediction in enumerate(shown):
        _draw(speed, memory, prediction, f"C{index}", is_alone=len(shown) == 1)
    _draw_limits(memory, shown)
    statistics = " or ".join(dict.fromkeys(STATISTIC_NAMES[x.statistic] for x in shown))
    speed.set_title(f"Predicted speed ({statistics}), with the 90% interval", fontsize=10)
    memory.set_title(
        f"Predicted memory, after a prompt of up to {shown[0].prompt_tokens:,} tokens", fontsize=10
    )
    for axes, unit in ((speed, "Tokens a second"), (memory, "MB")):
        axes.set_xscale("log", base=2)
        axes.set(xlabel="Context, in tokens", ylabel=unit, ylim=(0, None))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.tick_params(labelsize=8)
        axes.grid(color="0.92")
    figure.legend(
        *speed.get_legend_handles_labels(), loc="outside lower center", fontsize=8, frameon=False
    )
    handles, labels = memory.get_legend_handles_labels()
    marks = dict(zip(labels, handles, strict=True))
    memory.legend(marks.values(), marks, fontsize=8)
    return figure


def _draw(speed: "Axes", memory: "Axes", asked: Prediction, colour: str, is_alone: bool) -> None:
    points = asked.by_context
    contexts = np.array([x.context_tokens for x in points])
    own = [x.context_tokens for x in points].index(asked.context_tokens)
    name = f"{literal(Path(asked.model).name)} on {wrapped(asked.profile, 80)}"
    name += ", a rough estimate" * (asked.measured and is_rough(asked))
    rates = np.array([x.tokens_per_s for x in points])
    speed.plot(contexts, rates, "o-", color=colour, markevery=[own], label=name)
    if not asked.is_lower_bound:
        bounds = np.array([x.tokens_per_s_interval for x in points]).T
        speed.fill_between(contexts, *bounds, color=colour, alpha=0.15, linewidth=0)
    sizes_mb = np.array([x.peak_memory_bytes for x in points]) / 1e6
    memory.plot(contexts, sizes_mb, "o-", color=colour, markevery=[own], label="Peak memory")
    bounds = np.array([x.memory_fit.interval_bytes for x in points if x.memory_fit]).T / 1e6
    memory.fill_between(contexts, *bounds, color=colour, alpha=0.15, linewidth=0)
    cache_mb = np.array([x.kv_cache_bytes for x in points]) / 1e6
    memory.plot(contexts, cache_mb, ":", color=colour, label="KV cache")
    marks = ((speed, rate_text(asked), rates), (memory, memory_text(asked), sizes_mb))
    for axes, text, values in marks if is_alone else ():
        place = contexts[own], values[own]
        axes.annotate(text, place, (0, 7), textcoords="offset points", ha="center", fontsize=8)


def _draw_limits(axes: "Axes", predictions: Sequence[Prediction]) -> None:
    limits = {
        x.profile.partition(" (")[0]: x.memory_fit.device_bytes / 1e6
        for x in predictions
        if x.memory_fit and x.memory_fit.device_bytes
    }
    highest_mb = axes.get_ylim()[1]
    for device, limit_mb in limits.items():
        label = f"The memory of {literal(device)}, {limit_mb:,.0f} MB"
        if limit_mb <= _FARTHEST_LIMIT * highest_mb:
            axes.axhline(limit_mb, color="#b00020", linestyle="--", label=label)
            axes.set_ylim(0, max(axes.get_ylim()[1], 1.08 * limit_mb))
        else:
            axes.plot([], [], " ", label=f"{label}, is far above")
    if not limits:
        axes.plot([], [], " ", label="The device's memory is not known")
