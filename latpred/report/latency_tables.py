"""Predictions, measurements and evaluations, for the terminal."""

from collections import defaultdict
from collections.abc import Sequence

from latpred.predictors.load import Load, mean_load
from latpred.profiler.evaluation import Evaluation
from latpred.profiler.timing.protocol import Measurement
from latpred.profiles.prediction import KernelTime, Prediction
from latpred.report.terminal import milliseconds, say, shortened, show_table

_TYPES_SHOWN = 8


def _interval(bounds: tuple[float, float]) -> str:
    return " to ".join(map(milliseconds, bounds))


def kernel_label(kernel: KernelTime) -> str:
    return f"{kernel.type} (estimate)" if kernel.estimated else kernel.type


def kernels_by_type(prediction: Prediction) -> list[tuple[str, list[KernelTime]]]:
    """The type with the most time comes first."""
    by_type = defaultdict(list)
    for kernel in prediction.kernels:
        by_type[kernel_label(kernel)].append(kernel)
    return sorted(by_type.items(), key=lambda item: -sum(k.latency_ms for k in item[1]))


def show_prediction(prediction: Prediction, every_kernel: bool) -> None:
    say(
        f"{prediction.model}: {milliseconds(prediction.latency_ms)} ms "
        f"(90% interval {_interval(prediction.interval_ms)} ms)",
        "bold",
    )
    say(f"Predicted by the {prediction.method} method for {prediction.profile}.\n")

    def time_cells(kernels: Sequence[KernelTime]) -> list[str]:
        total = sum(kernel.latency_ms for kernel in kernels)
        return [milliseconds(total), f"{total / prediction.latency_ms:.1%}"]

    if every_kernel:
        rows = [
            [
                kernel_label(kernel),
                *time_cells([kernel]),
                ", ".join(shortened(n, 60) for n in kernel.layers),
            ]
            for kernel in prediction.kernels
        ]
        show_table(["Kernel", ">ms", ">Share", "Layers"], rows)
        return
    ranked = kernels_by_type(prediction)
    if len(ranked) > _TYPES_SHOWN + 1:
        rest = [kernel for _, kernels in ranked[_TYPES_SHOWN:] for kernel in kernels]
        ranked[_TYPES_SHOWN:] = [(f"{len(ranked) - _TYPES_SHOWN} other types", rest)]
    rows = [[label, str(len(kernels)), *time_cells(kernels)] for label, kernels in ranked]
    show_table(["Kernel", ">Count", ">ms", ">Share"], rows)


def show_predictions(predictions: Sequence[Prediction]) -> None:
    for index, profile in enumerate(dict.fromkeys(p.profile for p in predictions)):
        say(
            "\n" * bool(index) + f"Predicted by the {predictions[0].method} method for {profile}.\n"
        )
        own = [p for p in predictions if p.profile == profile]
        rows = [[p.model, milliseconds(p.latency_ms), _interval(p.interval_ms)] for p in own]
        show_table(["Model", ">ms", ">90% interval"], rows)


def show_measurements(measurements: Sequence[Measurement]) -> None:
    for index, target in enumerate(dict.fromkeys(m.target for m in measurements)):
        say("\n" * bool(index) + f"Measured on {target}.\n")
        rows = [
            [m.model, milliseconds(m.latency_ms), milliseconds(m.median_ms), str(m.rounds)]
            for m in measurements
            if m.target == target
        ]
        loads = [Load(**m.load) for m in measurements if m.target == target and m.load]
        latency = ">Mean, ms" if loads else ">Latency, ms"
        show_table(["Model", latency, ">Median run, ms", ">Rounds"], rows)
        if loads:
            say(f"\nThe load was {mean_load(loads)}.")


def show_evaluation(evaluation: Evaluation) -> None:
    say(f"Predicted by the {evaluation.method} method for {evaluation.profile}.\n")
    rows = [
        [
            row.model,
            milliseconds(row.predicted_ms),
            _interval(row.interval_ms),
            milliseconds(row.measured_ms),
            f"{row.error_percent:+.1f}%",
        ]
        for row in evaluation.models
    ]
    show_table(["Model", ">Predicted, ms", ">90% interval", ">Measured, ms", ">Error"], rows)
    tau = "" if evaluation.kendall_tau is None else f" Kendall's tau {evaluation.kendall_tau:.2f}."
    say(
        f"\nMean error {evaluation.mape:.1f}%. {evaluation.within_5:.0f}% of the models are "
        f"within 5%, and {evaluation.within_10:.0f}% within 10%.{tau}"
    )
    say()
    rows = [
        [method, f"{score['mape']:.1f}%", f"{score['within_5']:.0f}%", f"{score['within_10']:.0f}%"]
        for method, score in evaluation.methods.items()
    ]
    show_table(["Method", ">Mean error", ">Within 5%", ">Within 10%"], rows)
