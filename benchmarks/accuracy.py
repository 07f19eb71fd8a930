"""Predict and measure real networks on this machine, with each method side by side."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from benchmarks.comparison import Row, compare, judge
from benchmarks.setting import (
    CNNS,
    FLOAT_TFLITE_CNNS,
    INT8,
    MODERN,
    SHARED_MODELS,
    ZOO_CNNS,
    add_profile_flags,
    clean_setting,
    profile_local,
    report,
)
from benchmarks.variants import judge_variants

# By runtime, threads and budget: the most mean error, and the fewest models within 10%.
_TARGETS = {
    ("onnxruntime", 1, "10m"): (5, 12),
    ("onnxruntime", 1, "1m"): (8, 0),
    ("onnxruntime", 2, "10m"): (10, 0),
    ("openvino", 1, "10m"): (6, 11),
    ("litert", 1, "10m"): (7, 0),
}
_TARGETS_WITH_MODERN = {("onnxruntime", 1, "10m"): (3.5, 19), ("openvino", 1, "10m"): (6, 0)}
_FULL = ("onnxruntime", 1, "10m")


def _other_files(suffix: str, int8: Sequence[Path]) -> list[Row]:
    """The int8 files, and the third-party files that take over a millisecond."""
    rows = compare([*int8, *sorted((SHARED_MODELS / "third-party").glob(f"*{suffix}"))])
    rows = [row for row in rows if row.measured_ms > 1 or "int8" in row.name]
    judge("int8 and third-party files", rows, 10)
    return rows


def _intervals(files: Sequence[Row], variants: Sequence[Row]) -> None:
    rows = [*files, *variants]
    held, files_held = (sum(row.is_inside for row in part) / len(part) for part in (rows, files))
    width = median(row.half_width for row in rows)
    report(f"In the interval, of {len(rows)}", f"{held:.1%}", "85 to 97%", 0.85 <= held <= 0.97)
    report(f"Of the {len(files)} files", f"{files_held:.1%}", "80%", files_held >= 0.8)
    report("Median half-width", f"{width:.1%}", "at most 12%", width <= 0.12)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_profile_flags(parser)
    parser.add_argument("--runtime", default="onnxruntime")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--also", type=Path, help="a folder of other ONNX files to report on")
    parser.add_argument("--first-variant", type=int, default=0, help="another seed, for tuning")
    arguments = parser.parse_args()
    runtime, threads = arguments.runtime, arguments.threads
    case = runtime, threads, arguments.budget
    with clean_setting((*CNNS, *MODERN, *INT8)) as paths:
        floats, int8 = paths[: -len(INT8)], paths[-len(INT8) :]
        profile_local(arguments, runtime, threads)
        if runtime == "litert":
            judge("CNNs", compare([*ZOO_CNNS, *FLOAT_TFLITE_CNNS]), *_TARGETS.get(case, ()))
            _other_files(".tflite", [])
            judge("The ONNX files of the CNNs, lowered", compare(floats[: len(CNNS)]))
        else:
            rows = compare(floats)
            judge("CNNs", rows[: len(CNNS)], *_TARGETS.get(case, ()))
            judge("With the modern networks", rows, *_TARGETS_WITH_MODERN.get(case, ()))
            if case == _FULL:
                rows += _other_files(".onnx", int8)
                _intervals(rows, judge_variants(arguments.first_variant))
        if arguments.also:
            judge("The other files", compare(sorted(arguments.also.glob("*.onnx"))))


if __name__ == "__main__":
    main()
