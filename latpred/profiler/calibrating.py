"""Corrects a profile with the times of the user's own models, measured here or known."""

from collections.abc import Sequence
from itertools import chain

from latpred.device.registry import stored_address
from latpred.errors import DeviceError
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
    earlier = library.open_profile(entry).current_calibration
    profile = library.open_profile(entry, calibrated=False)
    results = measure_on_target(to_measure, entry.target, options).results
    measured = [result for result in results if isinstance(result, Measurement)]
    times_ms = [*map(float, measured), *(ms for _, ms in known)]
    predictions = [predict_graph(model, profile, "kernel") for model in loaded]
    examples = list(map(example_of, loaded, predictions, times_ms))
    calibration, rows = fit_calibration(
        [*(earlier.examples if earlier else ()), *examples], profile.checksum
    )
    strays = (
        f"{model.name} corrects {entry.target}, but is predicted with {usual.target}. If its time "
        f"is from that runtime, use --reset, and calibrate with --runtime {usual.target.runtime}."
        for model in loaded
        if model.format and (usual := library.best_entry(candidates, model.format)) != entry
    )
    quantised = (
        f"{model.name} is quantised, and its correction applies to float models too. "
        "Predict those with --uncalibrated."
        for model in loaded
        if {"int8", "uint8"} & {tensor.dtype for tensor in model.graph.producers}
    )
    warnings = chain(
        strays, quantised, *(x.warnings for x in predictions), *(x.warnings for x in measured)
    )
    return CalibrationSummary(
        path=save_calibration(calibration, entry.target.folder),
        profile=profile.label,
        models=tuple(rows),
        scales=dict(zip(GROUPS, calibration.scales, strict=True)),
        mape_before=mean_error(rows, "before_ms"),
        mape_after=mean_error(rows, "left_out_ms") if len(rows) > 1 else None,
        warnings=tuple(dict.fromkeys(warnings)),
    )
