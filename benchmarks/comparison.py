"""Measures models on this machine, and prints each method's errors by its one profile."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import latpred
from benchmarks.setting import report
from latpred.loading.models import ModelLike
from latpred.predictors.accuracy import error_percent
from latpred.profiles.profile import METHODS

# For the third-party files with free dimensions.
_SHAPES: dict[str, dict[str, tuple[int, ...]]] = {
    "yunet_dynamic": {"input": (1, 3, 320, 320)},
    "ppocr_det": {"image": (1, 3, 640, 640)},
    "silero_vad": {"input": (1, 576), "state": (2, 1, 128)},
}
_VALUES = {"silero_vad": {"sr": 16000}}
_AT_ONCE = 25  # so that they all stay loaded
_LEAST_S, _SECONDS_PER_MODEL = 8, 1.2


@dataclass(frozen=True)
class Row:
    name: str
    measured_ms: float
    errors: dict[str, float]  # percentages, by method
    is_inside: bool
    half_width: float
    error_without_drift: float  # of the kernel method


def compare(models: Sequence[ModelLike], each: bool = True) -> list[Row]:
    """`each` lists the models one by one, and gives them the time that `evaluate` would."""
    alone = [x for x in models if isinstance(x, Path) and x.stem in _SHAPES]
    usual = [x for x in models if x not in alone]
    batches = [usual[start : start + _AT_ONCE] for start in range(0, len(usual), _AT_ONCE)]
    batches += [[x] for x in alone]
    rows = [row for batch in batches for row in _rows(batch, each)]
    print(f"\n{'':30}{'measured ms':>12}" + "".join(f"{method:>12}" for method in METHODS))
    for row in rows:
        if each or abs(row.errors["kernel"]) > 10:
            cells = "".join(f"{error:+11.1f}%" for error in row.errors.values())
            print(f"{row.name:30}{row.measured_ms:12.2f}{cells}{'' if row.is_inside else '  *'}")
    columns = [[row.errors[method] for row in rows] for method in METHODS]
    for title, figure in (
        ("mean error", lambda errors: fmean(map(abs, errors))),
        ("median signed error", median),
        # Not a target: what is left without a change in the machine's speed, common to all.
        ("mean distance from that median", _scatter),
    ):
        print(f"{title:42}" + "".join(f"{figure(errors):11.1f}%" for errors in columns))
    inside, width = sum(row.is_inside for row in rows), median(row.half_width for row in rows)
    print(f"The 90% interval (±{width:.0%}) holds {inside} of {len(rows)}; * marks the others.")
    return rows


def _rows(models: Sequence[ModelLike], unhurried: bool) -> list[Row]:
    stem = models[0].stem if isinstance(models[0], Path) else ""
    shapes, values = _SHAPES.get(stem), _VALUES.get(stem)
    duration = None if unhurried else max(_SECONDS_PER_MODEL * len(models), _LEAST_S)
    evaluation = latpred.evaluate(models, "local", duration=duration, shapes=shapes, values=values)
    drift_percent = evaluation.drift_percent or 0
    print(f"The reference networks drifted by {drift_percent:+.1f}%.")
    predicted = {
        method: latpred.predict_many(models, "local", method=method, shapes=shapes, values=values)
        for method in METHODS
    }
    return [
        Row(
            Path(row.model).stem,
            row.measured_ms,
            {name: error_percent(float(x[i]), row.measured_ms) for name, x in predicted.items()},
            row.interval_ms[0] <= row.measured_ms <= row.interval_ms[1],
            (row.interval_ms[1] - row.interval_ms[0]) / 2 / row.predicted_ms,
            error_percent(row.predicted_ms * (1 + drift_percent / 100), row.measured_ms),
        )
        for i, row in enumerate(evaluation.models)
    ]


def _scatter(errors: Sequence[float]) -> float:
    return fmean(abs(error_percent(100 + error, 100 + median(errors))) for error in errors)


def judge(models: str, rows: Sequence[Row], most: float = 0, fewest: int = 0) -> None:
    sizes = [abs(row.errors["kernel"]) for row in rows]
    mean, within = fmean(sizes), sum(size <= 10 for size in sizes)
    figure = f"mean error {mean:.1f}%, {within} of {len(rows)} within 10%"
    figure += f"; without drift {fmean(abs(row.error_without_drift) for row in rows):.1f}%"
    if most:
        target = f"at most {most}%" + f", and {fewest}" * bool(fewest)
        report(models, figure, target, mean <= most and within >= fewest)
    else:
        print(f"{models}: {figure}")
