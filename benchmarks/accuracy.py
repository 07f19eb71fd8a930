"""Profile from nothing, then predict and measure real networks: each method side by side."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median

import latpred
from benchmarks.setting import (
    CNNS,
    FLOAT_TFLITE_CNNS,
    MODERN,
    ZOO_CNNS,
    clean_setting,
    report,
    run_latpred,
)
from latpred.predictors.accuracy import error_percent
from latpred.predictors.profile import METHODS
from recipes.this_cpu import ship

# By runtime, threads and budget: the most mean error, and the fewest models within 10%.
_TARGETS = {
    ("onnxruntime", 1, "10m"): (5, 12),
    ("onnxruntime", 1, "1m"): (8, 0),
    ("onnxruntime", 2, "10m"): (10, 0),
    ("openvino", 1, "10m"): (6, 11),
    ("litert", 1, "10m"): (7, 0),
}
_TARGETS_WITH_MODERN = {("onnxruntime", 1, "10m"): (3.5, 19), ("openvino", 1, "10m"): (6, 0)}


def compare(paths: Sequence[Path | str]) -> list[float]:
    """Print each method's errors by the one profile there is, and return the kernel method's."""
    (evaluation,) = run_latpred("evaluate", *paths, "--device", "local")
    rows = evaluation["models"]
    errors = {
        method: [
            error_percent(float(prediction), row["measured_ms"])
            for prediction, row in zip(
                latpred.predict_many(paths, "local", method=method), rows, strict=True
            )
        ]
        for method in METHODS
    }
    print(f"\n{'':26}{'measured ms':>12}" + "".join(f"{method:>9}" for method in METHODS))
    for index, (path, row) in enumerate(zip(paths, rows, strict=True)):
        cells = "".join(f"{errors[method][index]:+8.1f}%" for method in METHODS)
        print(f"{Path(path).stem:26}{row['measured_ms']:12.2f}{cells}")
    print(f"{'mean error':38}" + "".join(f"{fmean(map(abs, e)):8.1f}%" for e in errors.values()))
    print(f"{'within 10%':38}" + "".join(f"{_within_10(e):9}" for e in errors.values()))
    print(f"{'median signed error':38}" + "".join(f"{median(e):+8.1f}%" for e in errors.values()))
    # Not a target: what is left once a change in the machine's speed, common to all, is taken out.
    print(
        f"{'mean distance from that median':38}"
        + "".join(f"{_scatter(e):8.1f}%" for e in errors.values())
    )
    inside = sum(r["interval_ms"][0] <= r["measured_ms"] <= r["interval_ms"][1] for r in rows)
    width = median(row["interval_ms"][1] / row["predicted_ms"] - 1 for row in rows)
    print(f"The 90% interval (+{width:.0%}) holds {inside} of {len(rows)}.")
    print(*(warning for warning in evaluation["warnings"] if "fixed loop" in warning))
    return errors["kernel"]


def _scatter(errors: list[float]) -> float:
    return fmean(abs(error_percent(100 + error, 100 + median(errors))) for error in errors)


def _within_10(errors: list[float]) -> int:
    return sum(abs(error) <= 10 for error in errors)


def _judge(models: str, errors: list[float], most: float, fewest: int) -> None:
    mean, within = fmean(map(abs, errors)), _within_10(errors)
    figure = f"mean error {mean:.1f}%, {within} of {len(errors)} within 10%"
    if most:
        target = f"at most {most}%" + f", and {fewest}" * bool(fewest)
        report(models, figure, target, mean <= most and within >= fewest)
    else:
        print(f"{models}: {figure}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--runtime", default="onnxruntime")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--also", type=Path, help="a folder of other ONNX files to report on")
    parser.add_argument("--ship", action="store_true", help="put the profile in profiles/")
    arguments = parser.parse_args()
    case = runtime, threads, budget = arguments.runtime, arguments.threads, arguments.budget
    with clean_setting((*CNNS, *MODERN)) as paths:
        start = time.monotonic()
        flags = ("--runtime", runtime, "--threads", threads, "--budget", budget)
        (profile,) = run_latpred("profile", "--device", "local", *flags)
        print(
            f"{profile['cpu']}, {runtime} {profile['runtime_version']}: profiled in "
            f"{time.monotonic() - start:.0f} s, held-out error "
            f"{profile['accuracy']['kernel']['mape']:.1f}% on {profile['held_out']} networks"
        )
        errors = compare([*ZOO_CNNS, *FLOAT_TFLITE_CNNS] if runtime == "litert" else paths)
        cnns = errors if runtime == "litert" else errors[: len(CNNS)]
        _judge("CNNs", cnns, *_TARGETS.get(case, (0, 0)))
        if runtime == "litert":
            print("\nThe ONNX files of the CNNs, lowered:")
            compare(paths[: len(CNNS)])
        else:
            _judge("With the modern networks", errors, *_TARGETS_WITH_MODERN.get(case, (0, 0)))
        if arguments.ship:
            ship(Path(profile["path"]))
        if arguments.also:
            compare(sorted(arguments.also.glob("*.onnx")))


if __name__ == "__main__":
    main()
