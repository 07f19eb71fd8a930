"""Predicted against measured times, as a chart."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from latpred.predictors.statistic import STATISTIC_NAMES
from latpred.profiler.evaluation import Evaluation
from latpred.report.charts import MOST_LABELS, literal, new_figure, save_chart, wrapped


def plot_evaluation(evaluation: Evaluation, path: Path) -> None:
    figure = new_figure(6.5, 6)
    axes, rows = figure.subplots(), list(evaluation.models)
    rows += [replace(x.token_step, model=f"{x.model}, a token") for x in rows if x.token_step]
    measured, predicted = np.array([(row.measured_ms, row.predicted_ms) for row in rows]).T
    low, high = np.array([row.interval_ms for row in rows]).T
    span = np.array([min(*measured, *low) / 1.5, max(*measured, *high) * 1.5])
    axes.fill_between(span, span * 0.9, span * 1.1, color="0.88", label="within 10%")
    axes.plot(span, span, color="0.5", linewidth=0.8)
    errors = (predicted - low, high - predicted)
    axes.errorbar(measured, predicted, errors, fmt="o", markersize=4, label="90% interval")
    for row in rows if len(rows) <= MOST_LABELS // 2 else ():
        place, name = (row.measured_ms, row.predicted_ms), literal(Path(row.model).name)
        axes.annotate(name, place, (5, -8), textcoords="offset points", fontsize=7)
    what = STATISTIC_NAMES[evaluation.statistic]
    axes.set(xscale="log", yscale="log", xlim=span, ylim=span)
    axes.set(xlabel=f"Measured {what}, ms", ylabel=f"Predicted {what}, ms")
    axes.set_title(wrapped(f"{evaluation.profile}: mean error {evaluation.mape:.1f}%", 65))
    axes.legend(loc="upper left")
    save_chart(figure, path, evaluation.warnings)
