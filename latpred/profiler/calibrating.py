"""Corrects a profile with the times of the user's own models, measured here or known."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from latpred.device.registry import stored_address
from latpred.errors import DeviceError, some_of
from latpred.loading.models import Model
from latpred.profiler.measuring import MeasuringOptions, measure_on_target
from latpred.profiler.timing.measurement import Measurement
from latpred.profiles import library
from latpred.profiles.calibration import GROUPS, save_calibration
from latpred.profiles.calibration_fit import (
    CalibrationSummary,
    example_of,
    fit_calibration,
    mean_error,
)
from latpred.profiles.predicting import predict_graph
from latpred.profiles.prediction import Prediction
from latpred.profiles.target import Target


def calibrate_profile(
    candidates: list[library.Entry],
    to_measure: Sequence[Model],
    known: Sequence[tuple[Model, float]],
    options: MeasuringOptions,
) -> CalibrationSummary:
    """Of the candidates, it corrects the profile that suits the first model file."""
    loaded = [*to_measure, *(model for model, _ in known)]
    entry = library.best_entry(candidates, next(filter(None, (x.format for x in loaded)), None))
    if to_measure and stored_address(name := entry.target.device) is None:
        raise DeviceError(
            f"latpred has no way to reach '{name}', so it cannot measure there. Give times that "
            f"you know with --csv FILE, or run: latpred doctor --device {name} --host USER@HOST "
            "(or --adb SERIAL)"
        )
    calibrated = library.open_profile(entry)
    earlier, profile = calibrated.current_calibration, replace(calibrated, calibration=None)
    if profile.record.fit:  # which knows only one statistic
        options = replace(options, statistic=profile.record.fit.statistic)
    results = measure_on_target(to_measure, entry.target, options).results
    measured = [result for result in results if isinstance(result, Measurement)]
    times_ms = [*map(float, measured), *(ms for _, ms in known)]
    predictions = [predict_graph(model, profile, "kernel") for model in loaded]
    examples = list(map(partial(example_of, profile=profile), loaded, predictions, times_ms))
    calibration, rows = fit_calibration(
        [*(earlier.examples if earlier else ()), *examples], profile
    )
    strays = (
        f"'{model.name}' corrects {entry.target}, but is predicted with {usual.target}. If its "
        f"time is from that runtime, use --reset, and calibrate with "
        f"--runtime {usual.target.runtime}."
        for model in loaded
        if model.format and (usual := library.best_entry(candidates, model.format)) != entry
    )
    eight_bit = [
        model.name
        for model in loaded
        if {"int8", "uint8"} & {tensor.dtype for tensor in model.graph.producers}
    ]
    quantised = [
        f"{some_of(eight_bit)}: A quantised model's correction applies to float models too. "
        "Predict those with --uncalibrated."
    ] * bool(eight_bit)
    warnings = chain(strays, quantised, _with_models(predictions), _with_models(measured))
    summary = CalibrationSummary(
        path=save_calibration(calibration, entry.target.folder),
        profile=profile.label,
        models=tuple(rows),
        scales=dict(zip(GROUPS, calibration.scales, strict=True)),
        mape_before=mean_error(rows, "before_ms"),
        mape_after=mean_error(rows, "left_out_ms") if len(rows) > 1 else None,
        warnings=tuple(dict.fromkeys(warnings)),
    )
    if summary.is_worse:
        return replace(summary, warnings=(_worse(summary, entry.target), *summary.warnings))
    return summary


def _with_models(results: Sequence[Prediction] | Sequence[Measurement]) -> Iterator[str]:
    """A warning names its model, unless it holds for all."""
    for result in results:
        for text in result.warnings:
            yield text if all(text in x.warnings for x in results) else f"{result.model}: {text}"


def _worse(summary: CalibrationSummary, target: Target) -> str:
    ratios = {row["model"]: row["known_ms"] / row["before_ms"] for row in summary.models}
    low, high = min(ratios, key=ratios.__getitem__), max(ratios, key=ratios.__getitem__)
    return (
        "This calibration makes predictions worse: the mean error of a model left out of the fit "
        f"rose from {summary.mape_before:.1f}% to {summary.mape_after:.1f}%. The known times are "
        f"from {ratios[low]:.3g} ({low}) to {ratios[high]:.3g} ({high}) times the predicted ones. "
        "Check those, add more models, or delete the calibration with: latpred calibrate --reset "
        f"--device {target.device} --runtime {target.runtime} --provider {target.provider}"
        + (f" --threads {target.threads}" if target.threads else "")
    )
