"""Charts, saved as PNG, SVG or PDF."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from textwrap import wrap
from typing import TYPE_CHECKING

import numpy as np

from latpred.errors import UsageError
from latpred.files import write_atomically
from latpred.placement.plan import Plan
from latpred.predictors.profile import ESTIMATE_NOTICE
from latpred.profiler.evaluation import Evaluation
from latpred.report.plan_table import cut_name
from latpred.report.terminal import milliseconds, printable, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".svg", ".pdf")
_MOST_LABELS = 60


def check_plot_path(path: Path) -> None:
    """For calling before the slow work, so that a slip in the path wastes none of it."""
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"Cannot plot to {path}. End the name in one of: {', '.join(_SUFFIXES)}.")
    if not path.parent.is_dir():
        raise UsageError(f"Cannot plot to {path}: its folder does not exist. Create it first.")


def _literal(text: str, most: int = 40) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return shortened(printable(text), most).replace("$", r"\$")


def _new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=130, layout="constrained")


def _save(figure: "Figure", path: Path, caveats: Sequence[str]) -> None:
    """A chart travels without the terminal's warnings, so an estimate's basis goes on it."""
    notes = [_literal(text, 600) for text in caveats if ESTIMATE_NOTICE in text]
    lines = [line for text in notes for line in wrap(text, int(17 * figure.get_figwidth()))]
    if lines:
        figure.suptitle("\n".join(lines), fontsize=7, color="0.3")
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format=path.suffix.lower()[1:])
    write_atomically(path, image.getvalue())


def plot_evaluation(evaluation: Evaluation, path: Path) -> None:
    figure = _new_figure(6.5, 6)
    axes, rows = figure.subplots(), evaluation.models
    measured, predicted = np.array([(row.measured_ms, row.predicted_ms) for row in rows]).T
    low, high = np.array([row.interval_ms for row in rows]).T
    span = np.array([min(*measured, *low) / 1.5, max(*measured, *high) * 1.5])
    axes.fill_between(span, span * 0.9, span * 1.1, color="0.88", label="within 10%")
    axes.plot(span, span, color="0.5", linewidth=0.8)
    errors = (predicted - low, high - predicted)
    axes.errorbar(measured, predicted, errors, fmt="o", markersize=4, label="90% interval")
    for row in rows if len(rows) <= _MOST_LABELS // 2 else ():
        place, name = (row.measured_ms, row.predicted_ms), _literal(Path(row.model).name)
        axes.annotate(name, place, (5, -8), textcoords="offset points", fontsize=7)
    axes.set(xscale="log", yscale="log", xlim=span, ylim=span)
    axes.set(xlabel="Measured, ms", ylabel="Predicted, ms")
    axes.set_title(f"{evaluation.profile}: mean error {evaluation.mape:.1f}%")
    axes.legend(loc="upper left")
    _save(figure, path, evaluation.warnings)


def plot_plan(plan: Plan, path: Path) -> None:
    figure = _new_figure(12, 6.5)
    axes, cuts = figure.subplots(), plan.candidates
    (device, device_basis), (server, server_basis) = plan.hosts.items()
    parts = {
        f"Compute on {device} ({device_basis})": [cut.device_ms for cut in cuts],
        "Transfer": [cut.transfer_ms for cut in cuts],
        f"Compute on {server} ({server_basis})": [cut.server_ms for cut in cuts],
    }
    base = np.zeros(len(cuts))
    for label, times in parts.items():
        axes.bar(range(len(cuts)), times, bottom=base, label=_literal(label, 100))
        base += times
    for cut, colour, what in (
        (cuts[0], "green", ""),
        (cuts[-1], "blue", ""),
        (plan.cut, "red", "Best: "),
    ):
        label = _literal(f"{what}{cut_name(plan, cut)}, {milliseconds(cut.latency_ms)} ms", 100)
        axes.axhline(cut.latency_ms, color=f"tab:{colour}", linestyle=":", label=label)
    axes.plot(plan.cut.units_on_device, plan.latency_ms, "*", color="tab:red", markersize=16)
    step = -(-len(cuts) // _MOST_LABELS)
    ticks = sorted({*range(0, len(cuts) - step, step), len(cuts) - 1})
    names = [_literal(cut_name(plan, cuts[tick]).removeprefix("after "), 32) for tick in ticks]
    axes.set_xticks(ticks, names, rotation=90, fontsize=7)
    axes.set_ylim(0, 1.05 * min(base.max(), 3 * max(base[0], base[-1])))
    axes.set(
        xlabel="Cut after",
        ylabel="Predicted latency, ms",
        title=_literal(plan.model, 80),
        xmargin=0.01,
    )
    figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    _save(figure, path, plan.warnings)
