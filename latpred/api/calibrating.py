"""Correcting a profile with the user's own models."""

import os
from collections.abc import Iterable
from pathlib import Path

from latpred.api.batches import measuring_options
from latpred.errors import UsageError
from latpred.files import path_of
from latpred.formats.options import Shapes, Values, input_options
from latpred.loading.batches import load_all, several
from latpred.loading.models import ModelLike
from latpred.profiler.calibrating import calibrate_profile
from latpred.profiles import library
from latpred.profiles.calibration import CALIBRATION_FILE
from latpred.profiles.calibration_fit import CalibrationSummary
from latpred.profiles.known_latencies import read_known_latencies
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
    signature: str | None = None,
) -> CalibrationSummary:
    """Correct a profile with your own models, adding to those that it was corrected with before.

    Args:
        models: Models to measure on the device. It may be empty if there is a `csv`.
        device: The device's name. `local` is this machine.
        csv: A file of known times, with the columns `model` and `latency_ms`.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
        duration: How long to measure, such as `30s`. The default is 6 s, and 3 s for each model.
        shapes: The shapes of inputs with free dimensions, or the sizes of named dimensions.
        values: The values of inputs that decide a branch, a loop or a shape.
        signature: The signature of a TFLite file. The default is `serving_default`, or its first.
        progress: Whether to show progress on stderr.
    """
    candidates = library.matching_entries(TargetQuery.parse(device, runtime, provider, threads))
    rows = [] if csv is None else read_known_latencies(path_of(csv, "CSV"))
    given = [models] if isinstance(models, str | os.PathLike) else list(several(models))
    loaded = load_all(
        [*given, *(model for model, _ in rows)], input_options(shapes, values, signature)
    )
    if not loaded:
        raise UsageError(
            "There is nothing to calibrate with. Give models to measure, or --csv FILE."
        )
    known = list(zip(loaded[len(given) :], (ms for _, ms in rows), strict=True))
    options = measuring_options(duration, progress)
    return calibrate_profile(candidates, loaded[: len(given)], known, options)


def reset_calibration(
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
) -> list[Path]:
    """Delete the calibrations of the matching profiles, and return the removed files.

    Args:
        device: The device's name. `local` is this machine.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
    """
    found = library.matching_entries(TargetQuery.parse(device, runtime, provider, threads))
    paths = [path for x in found if (path := x.target.folder / CALIBRATION_FILE).exists()]
    for path in paths:
        path.unlink()
    return paths
