"""Whether advice gains what it says: every item for eight real files is applied and timed.

The files before and after take turns in a plain loop on ONNX Runtime. A gain is the share of the
best time that is saved. Items that latpred marks as uncertain are printed, and not judged.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.setting import add_profile_flags, clean_setting, profile_local, report, run_latpred

_MODELS = (
    *("resnet18", "efficientnet_b0", "regnety_004", "convnext_atto", "bert_mini"),
    *("mobilenetv3_large_100", "inception_v3", "deit_tiny_patch16_224"),
)
_MOST_ERROR, _FEWEST_MODELS = 0.25, 5


def _best_ms(paths: list[Path], seconds: float) -> list[float]:
    loop = [sys.executable, "-P", Path(__file__).with_name("plain_loop.py"), "onnxruntime", seconds]
    output = subprocess.check_output(list(map(str, [*loop, *paths])), input=b"\n")
    return list(map(min, json.loads(output)))


def _judged(prediction: dict[str, Any], seconds: float) -> list[bool]:
    from benchmarks.advice_edits import follow

    source = Path(prediction["model"])
    items = [item for item in prediction["advice"] if item["kind"] != "target"]
    paths = [source.with_suffix(f".{index}.onnx") for index in range(len(items))]
    for item, path in zip(items, paths, strict=True):
        follow(item, source, path)
    os.sync()
    before_ms, *after = _best_ms([source, *paths], seconds)
    print(f"{source.name}: {before_ms:.2f} ms, predicted {prediction['latency_ms']:.2f}")
    verdicts = []
    for item, after_ms in zip(items, after, strict=True):
        predicted, measured = item["gain_percent"], 100 * (1 - after_ms / before_ms)
        is_close = abs(measured - predicted) <= _MOST_ERROR * predicted
        verdict = "marked as uncertain" if item["doubts"] else "close" if is_close else "OFF"
        print(f"  saves {measured:.1f}%, predicted {predicted:.1f}%, {verdict}: {item['action']}")
        verdicts += [] if item["doubts"] else [is_close]
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_profile_flags(parser)
    parser.add_argument("--seconds", type=float, default=3, help="of timing for each file")
    parser.add_argument("--models", nargs="+", default=_MODELS)
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    logging.disable(logging.WARNING)  # the quantiser's hints
    with clean_setting(tuple(options.models)) as paths:
        profile_local(options)
        target = "--device", "local", "--runtime", "onnxruntime", "--threads", 1
        predictions = run_latpred("predict", *paths, *target, "--advice")
        by_model = [_judged(prediction, options.seconds) for prediction in predictions]
    verdicts = [verdict for own in by_model for verdict in own]
    report(
        "Measured gains with the right sign, and within a quarter of the predicted",
        f"{sum(verdicts)} of {len(verdicts)}, on {sum(map(bool, by_model))} models",
        f"all, on {_FEWEST_MODELS} models or more",
        all(verdicts) and sum(map(bool, by_model)) >= _FEWEST_MODELS,
    )


if __name__ == "__main__":
    main()
