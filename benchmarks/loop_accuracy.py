"""The best, mean, 90th percentile and peak memory of held-out models, against a plain loop.

Only totals are printed for the test set, so that no model of it can guide a change.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import numpy as np

import latpred
from benchmarks.held_out import test_and_tuning_sets
from benchmarks.memory import true_peak_bytes
from benchmarks.setting import (
    SHARED_MODELS,
    ZOO_CNNS,
    add_profile_flags,
    profile_local,
    report,
    run_latpred,
)
from latpred.agent.measure.random_data import with_appended_weights
from latpred.device.writing import written
from latpred.loading.models import load_model
from latpred.predictors.accuracy import error_percent
from latpred.predictors.statistic import STATISTICS, Statistic

_STEPS = ("profile", "refreshed", "evaluate", "memory", "later")
_AT_ONCE, _LOOP_S, _LATER_S = 12, 3.5, 2.5
_LEAST_MS = 1.0


@dataclass(frozen=True)
class Outcome:
    predicted: latpred.Prediction
    runs_ms: Sequence[float]

    def truth(self, statistic: Statistic) -> float:
        runs = self.runs_ms
        return {"best": min(runs), "mean": fmean(runs), "p90": float(np.quantile(runs, 0.9))}[
            statistic
        ]

    def error(self, statistic: Statistic) -> float:
        return error_percent(self.predicted.statistics_ms[statistic], self.truth(statistic))

    def is_inside(self, statistic: Statistic) -> bool:
        low, high = self.predicted.intervals_ms[statistic]
        return low <= self.truth(statistic) <= high


def model_files(runtime: str, folder: Path, tuning: bool = False) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    if runtime != "litert":
        test, others = test_and_tuning_sets()
        skeletons = others[::8] if tuning else test
        subprocess.run(
            [sys.executable, SHARED_MODELS / "inflate.py", folder, *skeletons], check=True
        )
        return [folder / path.stem for path in skeletons]
    paths = [folder / f"{name.removeprefix('zoo:')}.tflite" for name in ZOO_CNNS]
    for name, path in zip(ZOO_CNNS, paths, strict=True):
        if not path.exists():
            file = written(load_model(name).in_format("tflite"))
            path.write_bytes(with_appended_weights(file.data, file.appended))
    return paths + sorted((SHARED_MODELS / "third-party").glob("*.tflite"))


def _outcomes(
    runtime: str, paths: Sequence[Path], seconds: float, just_before: Callable[[], object]
) -> list[Outcome]:
    """A dozen models at a time. `just_before` runs once they are loaded."""
    outcomes: list[Outcome] = []
    for start in range(0, len(paths), _AT_ONCE):
        batch = paths[start : start + _AT_ONCE]
        command = [sys.executable, "-P", str(Path(__file__).with_name("plain_loop.py")), runtime]
        command += [str(seconds), *map(str, batch)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as loop:
            assert loop.stdout is not None
            loop.stdout.readline()
            just_before()
            runs_ms = json.loads(loop.communicate(b"\n")[0])
        outcomes += map(Outcome, latpred.predict_many(batch, "local", runtime=runtime), runs_ms)
    return [outcome for outcome in outcomes if outcome.truth("best") > _LEAST_MS]


def _figure(errors: Sequence[float]) -> str:
    mape, within = fmean(map(abs, errors)), fmean(abs(error) <= 10 for error in errors)
    return f"{mape:.1f}%, {within:.0%} within 10%, median {median(errors):+.1f}%"


def _judge_refreshed(runtime: str, outcomes: Sequence[Outcome]) -> None:
    is_litert = runtime == "litert"
    targets = {"best": 5 if is_litert else 3, "mean": 7 if is_litert else 5, "p90": 8}
    slowdown = median(x.truth("mean") / x.truth("best") for x in outcomes)
    print(f"{len(outcomes)} models. The loop's mean was {slowdown:.2f} times its best.")
    for statistic in STATISTICS:
        errors = [outcome.error(statistic) for outcome in outcomes]
        most, what = targets[statistic], f"Just after a refresh, {statistic}"
        report(what, _figure(errors), f"{most}%", fmean(map(abs, errors)) <= most)


def _judge_best(outcomes: Sequence[Outcome], home: Path) -> None:
    """A loop in a busy spell has no undisturbed run, so the least of all loops so far is kept."""
    file, os.environ["LATPRED_HOME"] = home / "least.json", str(home)
    least_ms = json.loads(file.read_text()) if file.exists() else {}
    for x in outcomes:
        least_ms[x.predicted.model] = min(x.truth("best"), least_ms.get(x.predicted.model, np.inf))
    file.write_text(json.dumps(least_ms))
    predicted = latpred.predict_many(list(least_ms), "local")
    errors = [error_percent(x.latency_ms, least_ms[x.model]) for x in predicted]
    print(f"The best as profiled, against the least of all loops: {_figure(errors)}")


def _judge_later(outcomes: Sequence[Outcome], minutes: float) -> None:
    for statistic in STATISTICS:
        held = fmean(outcome.is_inside(statistic) for outcome in outcomes)
        bounds = [outcome.predicted.intervals_ms[statistic] for outcome in outcomes]
        width = median((high - low) / (high + low) for low, high in bounds)
        mape = fmean(abs(outcome.error(statistic)) for outcome in outcomes)
        figure = f"the interval (±{width:.0%}) holds {held:.0%}, mean error {mape:.1f}%"
        report(
            f"{minutes:.0f} minutes later, {statistic}", figure, "85 to 97%", 0.85 <= held <= 0.97
        )


def _judge_without_drift(paths: Sequence[Path]) -> None:
    """By `evaluate`, whose reference networks show the device's state between the models."""
    errors: dict[Statistic, list[float]] = defaultdict(list)
    for start in range(0, len(paths), _AT_ONCE):
        batch = paths[start : start + _AT_ONCE]
        evaluation = latpred.evaluate(batch, "local", duration=_LATER_S * len(batch))
        for statistic, score in evaluation.statistics.items():
            factor = 1 + (score["drift_percent"] or 0) / 100
            errors[statistic] += [
                error_percent(factor * times["predicted_ms"], times["measured_ms"])
                for row in evaluation.models
                if row.measured_ms > _LEAST_MS and (times := row.statistics[statistic])
            ]
    for statistic, own in errors.items():
        print(f"By evaluate, without drift, {statistic}: {_figure(own)}")


def _judge_memory(runtime: str, paths: Sequence[Path]) -> None:
    errors = [
        error_percent(x.peak_memory_bytes or 0, true_peak_bytes(path, runtime))
        for path, x in zip(paths, latpred.predict_many(paths, "local"), strict=True)
    ]
    mape = fmean(map(abs, errors))
    report("Peak memory", f"{mape:.1f}%, median {median(errors):+.1f}%", "10%", mape <= 10)


def _run(folder: Path, arguments: argparse.Namespace) -> None:
    runtime = arguments.runtime
    paths = model_files(runtime, folder / "models", arguments.tuning)
    os.sync()  # or the disk would still be writing them during the timing
    unrefreshed, refreshed = (folder / f"{runtime}-{name}" for name in ("profiled", "refreshed"))
    refresh = "profile", "--device", "local", "--runtime", runtime, "--refresh"
    os.environ["LATPRED_HOME"] = str(unrefreshed)
    if "profile" in arguments.steps:
        profile_local(arguments, runtime)
    if "refreshed" in arguments.steps:
        os.environ["LATPRED_HOME"] = str(
            shutil.copytree(unrefreshed, refreshed, dirs_exist_ok=True)
        )
        outcomes = _outcomes(runtime, paths, _LOOP_S, lambda: run_latpred(*refresh))
        for x in outcomes if arguments.tuning or runtime == "litert" else ():
            errors = "".join(f"{x.error(statistic):+8.1f}%" for statistic in STATISTICS)
            print(f"{Path(x.predicted.model).stem:36}{x.truth('best'):8.1f} ms{errors}")
        _judge_refreshed(runtime, outcomes)
        _judge_best(outcomes, unrefreshed)
    if "evaluate" in arguments.steps:
        _judge_without_drift(paths)
    if "memory" in arguments.steps:
        _judge_memory(runtime, paths)
    if "later" in arguments.steps:
        os.environ["LATPRED_HOME"] = str(unrefreshed)
        age_s = latpred.predict("zoo:lenet", "local").refresh_age_s or 0
        time.sleep(max(arguments.wait_minutes * 60 - age_s, 0))
        minutes = max(age_s / 60, arguments.wait_minutes)
        outcomes = _outcomes(runtime, paths, _LATER_S, lambda: None)
        _judge_later(outcomes, minutes)
        _judge_best(outcomes, unrefreshed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", default="onnxruntime")
    add_profile_flags(parser)
    parser.add_argument("--tuning", action="store_true", help="models of the tuning set, listed")
    parser.add_argument("--steps", nargs="+", choices=_STEPS, default=_STEPS)
    parser.add_argument("--wait-minutes", type=float, default=60, help="before the last step")
    parser.add_argument("--folder", type=Path, help="keeps the profile from one step to the next")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        _run((arguments.folder or Path(scratch)).absolute(), arguments)


if __name__ == "__main__":
    main()
