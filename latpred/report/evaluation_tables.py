"""Predictions set against measurements, for the terminal."""

from collections.abc import Mapping

from latpred.predictors.statistic import STATISTIC_NAMES
from latpred.profiler.evaluation import Evaluation
from latpred.profiles.token_figures import rates_of
from latpred.report.latency_tables import interval_text
from latpred.report.terminal import megabytes, milliseconds, say, show_table
from latpred.report.token_tables import rate


def _show_token_errors(evaluation: Evaluation) -> None:
    rows = []
    for x in evaluation.models:
        if x.token_step is None:
            continue
        first = milliseconds(x.predicted_ms), milliseconds(x.measured_ms)
        figures = [
            ("First token, ms", interval_text(x, x.interval_ms), *first, x.error_percent),
            (
                "Tokens/s",
                " to ".join(map(rate, rates_of(x.token_step.interval_ms))),
                rate(x.predicted_tokens_per_s),
                rate(x.tokens_per_s),
                x.tokens_per_s_error_percent,
            ),
        ]
        if (predicted := x.predicted_peak_memory_bytes) and (peak := x.peak_memory_bytes):
            error = 100 * (predicted / peak - 1)
            bounds = " to ".join(map(megabytes, x.peak_interval_bytes or ()))
            figures.append(("Peak, MB", bounds, megabytes(predicted), megabytes(peak), error))
        rows += [
            [x.model * (not index), name, guess, bounds, truth, f"{percent:+.1f}%"]
            for index, (name, bounds, guess, truth, percent) in enumerate(figures)
        ]
    show_table(["Model", "Figure", ">Predicted", ">90% interval", ">Measured", ">Error"], rows)
    say(
        f"\nTokens a second have a mean error of {evaluation.tokens_per_s_mape:.1f}%. The "
        "scores below go by the first token."
    )


def _show_statistics(evaluation: Evaluation) -> None:
    for name, score in evaluation.statistics.items():
        text = f"{STATISTIC_NAMES[name].capitalize()}: {score['mape']:.1f}% off"
        if (drift := score["drift_percent"]) is not None:
            without = score["mape_without_drift"]
            text += f", or {without:.1f}% without the device's drift of {drift:+z.1f}%"
        say(f"{text}; {score['in_interval']:.0f}% in the interval.")


def other_methods_lines(scores: Mapping[str, Mapping[str, float]], chosen: str) -> list[str]:
    errors = [f"{name} {score['mape']:.1f}%" for name, score in scores.items() if name != chosen]
    return [f"Other methods' mean errors: {', '.join(errors)}."] if errors else []


def show_evaluation(evaluation: Evaluation) -> None:
    what = STATISTIC_NAMES[evaluation.statistic]
    say(f"The {what}, predicted by the {evaluation.method} method for {evaluation.profile}.\n")
    rows = [
        [
            row.model,
            milliseconds(row.predicted_ms),
            interval_text(row, row.interval_ms),
            milliseconds(row.measured_ms),
            f"{row.error_percent:+.1f}%",
        ]
        for row in evaluation.models
        if row.token_step is None
    ]
    if rows:
        show_table(["Model", ">Predicted, ms", ">90% interval", ">Measured, ms", ">Error"], rows)
    if len(rows) < len(evaluation.models):
        if rows:
            say()
        _show_token_errors(evaluation)
    tau = "" if evaluation.kendall_tau is None else f" Kendall's tau {evaluation.kendall_tau:.2f}."
    say(
        f"\nMean error {evaluation.mape:.1f}%. {evaluation.within_5:.0f}% of the models are "
        f"within 5%, and {evaluation.within_10:.0f}% within 10%.{tau}"
    )
    for line in other_methods_lines(evaluation.methods, evaluation.method):
        say(line)
    if evaluation.drift_percent is not None:
        _show_statistics(evaluation)
