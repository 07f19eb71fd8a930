"""Profile from nothing, then predict and measure real CNNs: each method side by side."""

import argparse
import time
from pathlib import Path
from statistics import fmean, median

import latpred
from benchmarks.setting import CNNS, clean_setting, report, run_latpred
from latpred.predictors.accuracy import error_percent
from latpred.predictors.profile import METHODS

_MEAN_ERROR_TARGETS = {"10m": 5, "1m": 8}


def compare(paths: list[Path]) -> list[float]:
    """Print each method's errors, and return those of the kernel method."""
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
        print(f"{path.stem:26}{row['measured_ms']:12.2f}{cells}")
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--also", type=Path, help="a folder of other ONNX files to report on")
    arguments = parser.parse_args()
    with clean_setting() as paths:
        start = time.monotonic()
        (profile,) = run_latpred("profile", "--device", "local", "--budget", arguments.budget)
        print(
            f"{profile['cpu']}, ONNX Runtime {profile['runtime_version']}: profiled in "
            f"{time.monotonic() - start:.0f} s, held-out error "
            f"{profile['accuracy']['kernel']['mape']:.1f}% on {profile['held_out']} networks"
        )
        errors = compare(paths)
        mean, within = fmean(map(abs, errors)), _within_10(errors)
        if target := _MEAN_ERROR_TARGETS.get(arguments.budget):
            report("Mean error", f"{mean:.1f}%", f"at most {target}%", mean <= target)
        if arguments.budget == "10m":
            report("Within 10%", f"{within} of {len(CNNS)}", "at least 12", within >= 12)
        if arguments.also:
            compare(sorted(arguments.also.glob("*.onnx")))


if __name__ == "__main__":
    main()
