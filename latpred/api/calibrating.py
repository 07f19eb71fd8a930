"""Correcting a profile with the user's own models."""

import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from latpred.api.batches import for_each
from latpred.api.measuring import measure_loaded
from latpred.device.registry import stored_address
from latpred.errors import DeviceError, UsageError
from latpred.formats.options import Shapes, Values, input_options
from latpred.loading.models import Model, ModelLike
from latpred.profiler.timing.protocol import Measurement
from latpred.profiles import library
from latpred.profiles.calibration import CALIBRATION_FILE, GROUPS, save_calibration
from latpred.profiles.calibration_fit import (
    CalibrationSummary,
    example_of,
    fit_calibration,
    mean_error,
)
from latpred.profiles.known_latencies import read_known_latencies
from latpred.profiles.methods import predict_graph
from latpred.profiles.target import TargetQuery


def calibrate(
    models: Iterable[ModelLike],
    device: str,
    *,
    csv: str | os.PathLike[str] | None = None,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    duration: str | float | None = None,
    shapes: Shapes = None,
    values: Values = None,
    progress: bool = False,
) -> CalibrationSummary:
    """Add `models`, which are measured, and those in `csv` to the profile's calibration."""
    candidates = library.matching_entries(TargetQuery.parse(device, runtime, provider, threads))
    known = [] if csv is None else read_known_latencies(Path(os.path.expanduser(csv)))  # noqa: PTH111
    given = [models] if isinstance(models, str | os.PathLike) else list(models)
    every = for_each(
        [*given, *(x[0] for x in known)], input_options(shapes, values), _same, "raise"
    )
    loaded = [model for model in every if isinstance(model, Model)]
    if not loaded:
        raise UsageError(
            "There is nothing to calibrate with. Give models to measure, or --csv FILE."
        )
    entry = library.best_entry(candidates, next(filter(None, (x.format for x in loaded)), None))
    if given and stored_address(name := entry.target.device) is None:
        raise DeviceError(
            f"latpred has no way to reach '{name}', so it cannot measure there. Give times that "
            f"you know with --csv FILE, or run: latpred doctor --device {name} --host USER@HOST "
            "(or --adb SERIAL)"
        )
    earlier = library.open_profile(entry).current_calibration
    profile = library.open_profile(entry, calibrated=False)
    results = measure_loaded(loaded[: len(given)], entry.target, duration, "raise", progress)[0]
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


def reset_calibration(
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
) -> list[Path]:
    """Delete the calibrations of the matching profiles."""
    found = library.matching_entries(TargetQuery.parse(device, runtime, provider, threads))
    paths = [path for x in found if (path := x.target.folder / CALIBRATION_FILE).exists()]
    for path in paths:
        path.unlink()
    return paths


def _same(model: Model) -> Model:
    return model
