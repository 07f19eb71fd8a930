"""Predictions and measurements, for the terminal."""

from collections.abc import Sequence

from latpred.predictors.load import Load, mean_load
from latpred.predictors.statistic import STATISTIC_NAMES, Interval
from latpred.profiler.evaluation import Comparison
from latpred.profiler.timing.measurement import Measurement
from latpred.profiles.prediction import Prediction
from latpred.profiles.what_if import what_if_label
from latpred.report.kernel_tables import show_kernels
from latpred.report.terminal import megabytes, milliseconds, say, show_table

STATISTIC_PHRASES = {"best": " at best", "mean": " on average", "p90": " at the 90th percentile"}
STATISTIC_COLUMNS = {"best": "Best", "mean": "Mean", "p90": "p90"}
_LEAST_MEMORY_SHARE = 0.005


def _interval(bounds: tuple[float, float]) -> str:
    return " to ".join(map(milliseconds, bounds))


def interval_text(result: Prediction | Measurement | Comparison, bounds: Interval) -> str:
    return "a lower bound" if getattr(result, "is_lower_bound", False) else _interval(bounds)


def slowdown_age(prediction: Prediction) -> str:
    """A sentence, or nothing for a profile that knows only the best time."""
    if (seconds := prediction.refresh_age_s) is None:
        return ""
    units = (("days", 86400), ("hours", 3600), ("minutes", 60))
    ages = (f"{seconds / size:.0f} {unit} ago" for unit, size in units if seconds >= 2 * size)
    return f" The device's slowdown was measured {next(ages, 'just now')}."


def _other_statistics(result: Prediction | Measurement) -> str:
    """A sentence on those beside `latency_ms`, if there are any."""
    parts = [
        f"{STATISTIC_NAMES[name]} {milliseconds(ms)} ms "
        f"({interval_text(result, result.intervals_ms[name])})"
        for name, ms in result.statistics_ms.items()
        if name != result.statistic
    ]
    return f"{', '.join(parts).capitalize()}." if parts else ""


def memory_sentence(prediction: Prediction) -> str:
    if (memory := prediction.memory) is None:
        return ""
    runtime, weights, activations = map(megabytes, vars(memory).values())
    text = f"Peak memory {megabytes(memory.peak_bytes)} MB: {runtime} for the runtime"
    # Where the peak comes while the model loads, the fit leaves only noise for the activations.
    if memory.activation_bytes < _LEAST_MEMORY_SHARE * memory.peak_bytes:
        return f"{text} and {weights} for weights and their copies."
    return f"{text}, {weights} for weights and their copies, {activations} for activations."


def _by_statistic(
    results: Sequence[Prediction] | Sequence[Measurement],
) -> tuple[list[str], list[list[str]]]:
    """Headers and rows, with one interval, since three would not fit 80 columns."""
    chosen = results[0].statistic
    others = [name for name in results[0].statistics_ms if name != chosen]
    headers = [
        f">{STATISTIC_COLUMNS[chosen]}, ms",
        ">90% interval",
        *(f">{STATISTIC_COLUMNS[x]}" for x in others),
    ]
    rows = [
        [
            result.model,
            milliseconds(result.latency_ms),
            interval_text(result, result.intervals_ms[chosen]),
            *(milliseconds(result.statistics_ms[name]) for name in others),
        ]
        for result in results
    ]
    if any(peaks := [result.peak_memory_bytes for result in results]):
        headers.append(">Peak, MB")
        for row, peak in zip(rows, peaks, strict=True):
            row.append(megabytes(peak) if peak else "")
    return ["Model", *headers], rows


def model_title(prediction: Prediction) -> str:
    return ", ".join(filter(None, (prediction.model, what_if_label(prediction))))


def show_prediction(prediction: Prediction, every_kernel: bool) -> None:
    time, doubt = f"{milliseconds(prediction.latency_ms)} ms", _interval(prediction.interval_ms)
    figure = f"{time} (90% interval {doubt} ms){STATISTIC_PHRASES[prediction.statistic]}"
    if prediction.is_lower_bound:
        figure = f"at least {time}. This is a lower bound: some of its work cannot be counted."
    say(f"{model_title(prediction)}: {figure}", "bold")
    say(f"Predicted by the {prediction.method} method for {prediction.profile}.")
    if others := _other_statistics(prediction):
        say(others + slowdown_age(prediction))
    if prediction.memory:
        say(memory_sentence(prediction))
    say()
    show_kernels(prediction, every_kernel)


def show_predictions(predictions: Sequence[Prediction]) -> None:
    for index, profile in enumerate(dict.fromkeys(p.profile for p in predictions)):
        own = [p for p in predictions if p.profile == profile]
        heading = f"Predicted by the {own[0].method} method for {profile}.{slowdown_age(own[0])}"
        say("\n" * bool(index) + heading + "\n")
        show_table(*_by_statistic(own))


def show_measurements(measurements: Sequence[Measurement]) -> None:
    for index, target in enumerate(dict.fromkeys(m.target for m in measurements)):
        own = [m for m in measurements if m.target == target]
        say("\n" * bool(index) + f"Measured on {target}, in {own[0].rounds} rounds.\n")
        show_table(*_by_statistic(own))
        if len(own) == 1:
            say(f"\n{_other_statistics(own[0])}")
        if loads := [Load(**m.load) for m in own if m.load]:
            say(f"\nThe load was {mean_load(loads)}.")
