"""Small models with unusual kernels: before and after the command that their warning prints.

The truth is the best time from `latpred measure`, since these models need shapes and values.
"""

import argparse
import shlex
import time
from collections.abc import Sequence
from typing import Any

from benchmarks.setting import (
    SHARED_MODELS,
    add_profile_flags,
    clean_setting,
    profile_local,
    report,
    run_latpred,
)
from latpred.predictors.accuracy import error_percent

_CASES = (
    "stft.onnx",
    "forest.onnx --shape X=1000,20",
    "grouped_attention.onnx --shape tokens=512 --shape past=1 --shape total=513",
    "int16x8.tflite",
    "weights_as_inputs.onnx",
    "conv_integer.onnx",
    "nbits.onnx --shape tokens=256",
    "two_signatures.tflite --signature encode",
    "kv_cache.onnx --shape tokens=256 --shape past=0",
)


def _printed_command(warnings: Sequence[str]) -> list[str]:
    commands = [text.rpartition("Measure them with: ")[2] for text in warnings]
    return next((shlex.split(x)[1:] for x in commands if "--missing" in x), [])


def _judge(case: str) -> tuple[bool, float, float]:
    """Whether the first answer held, the last one's error, and the command's seconds."""
    name, *flags = case.split()
    model = (SHARED_MODELS.parent / "cases" / name, *flags, "--device", "local")
    (measured,) = run_latpred("measure", *model, "--duration", "3s")
    first: dict[str, Any] = run_latpred("predict", *model)[0]
    start = time.monotonic()
    if command := _printed_command(first["warnings"]):
        run_latpred(*command)
    seconds, (last,) = time.monotonic() - start, run_latpred("predict", *model)
    (low, high), true_ms = first["interval_ms"], measured["latency_ms"]
    error = error_percent(last["latency_ms"], true_ms)
    answer = "a lower bound" if first["is_lower_bound"] else f"{low:.3g} to {high:.3g}"
    then = f"after {seconds:.0f} s" if command else "no command"
    print(
        f"{name:24}{true_ms:8.3g} ms: {first['latency_ms']:.3g} ({answer}); {then}, {error:+.0f}%"
    )
    return first["is_lower_bound"] or low <= true_ms <= high, error, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_profile_flags(parser)
    given = parser.parse_args()
    with clean_setting(()):
        for runtime in ("onnxruntime", "litert"):
            profile_local(given, runtime)
        held, errors, seconds = zip(*map(_judge, _CASES), strict=True)
    count, close = len(_CASES), sum(abs(error) <= 20 for error in errors)
    report("In the interval, or a lower bound", f"{sum(held)} of {count}", "all", all(held))
    report("Within 20% after the command", f"{close} of {count}", "all", close == count)
    report("The longest command", f"{max(seconds):.0f} s", "under a minute", max(seconds) < 60)


if __name__ == "__main__":
    main()
