"""Corrects a profile with the times of the user's own models, measured here or known."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from latpred.device.registry import stored_address
from latpred.errors import DeviceError, some_of
from latpred.loading.models import Model
from latpred.profiler.measuring import MeasuringOptions, measure_on_target
from latpred.profiler.model_warnings import warnings_of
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
    warnings = chain(
        strays,
        _quantised_warnings(loaded),
        _earlier_profile_warnings(entry),
        warnings_of(predictions),
        warnings_of(measured),
    )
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


def _quantised_warnings(models: Sequence[Model]) -> list[str]:
    """With a float model among them, the fit tells the two precisions apart."""
    if not all({"int8", "uint8"} & {x.dtype for x in model.graph.producers} for model in models):
        return []
    return [
        f"{some_of([model.name for model in models])}: A quantised model's correction applies to "
        "float models too. Unless the calibration has a float model already, add one, or predict "
        "those with --uncalibrated."
    ]


def _earlier_profile_warnings(entry: library.Entry) -> list[str]:
    if library.folder_in_use(entry) == entry.folder:
        return []
    return [
        f"This calibration began with the profile of {entry.target} that an earlier release "
        "shipped, so that profile stays in use. To move to the present one, calibrate with all "
        f"your models again after: {_reset_command(entry.target)}"
    ]


def _reset_command(target: Target) -> str:
    threads = f" --threads {target.threads}" if target.threads else ""
    return (
        f"latpred calibrate --reset --device {target.device} --runtime {target.runtime} "
        f"--provider {target.provider}{threads}"
    )


def _worse(summary: CalibrationSummary, target: Target) -> str:
    ratios = {row["model"]: row["known_ms"] / row["before_ms"] for row in summary.models}
    low, high = min(ratios, key=ratios.__getitem__), max(ratios, key=ratios.__getitem__)
    return (
        "This calibration makes predictions worse: the mean error of a model left out of the fit "
        f"rose from {summary.mape_before:.1f}% to {summary.mape_after:.1f}%. The known times are "
        f"from {ratios[low]:.3g} ({low}) to {ratios[high]:.3g} ({high}) times the predicted ones. "
        f"Check those, add more models, or delete the calibration with: {_reset_command(target)}"
    )
