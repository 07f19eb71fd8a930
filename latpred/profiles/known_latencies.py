"""Reads a CSV file of models and their known latencies."""

import os
from pathlib import Path

from latpred.csv_times import TimesFormat, read_times
from latpred.errors import UsageError
from latpred.profiles.calibration_fit import MAX_EXAMPLES
from latpred.zoo.names import PREFIX

MAX_CSV_BYTES = 1_000_000
_FORMAT = TimesFormat(
    "model",
    ["latency_ms"],
    MAX_EXAMPLES,
    MAX_CSV_BYTES,
    continues=lambda name, cell: name.lower().startswith(PREFIX) and "=" in cell,
)
_EXAMPLE = "Its first line is `model,latency_ms`, and a row is like `net.tflite,41.5`."


def read_known_latencies(path: Path) -> list[tuple[str, float]]:
    """A model's path is taken from the file's folder, or else from the working one."""
    try:
        rows = read_times(path, _FORMAT)
    except ValueError as error:
        raise UsageError(f"Cannot read {path}: {error}. {_EXAMPLE}") from None
    return [(located(model, path.parent), ms) for model, ms in rows]


def located(model: str, folder: Path) -> str:
    is_beside = not model.lower().startswith(PREFIX) and os.path.lexists(folder / model)
    return str(folder / model) if is_beside else model
