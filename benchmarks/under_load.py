"""Prediction beside programs that the profiler never saw, against ignoring them.

Everything is kept on one core, so that the programs share it with the model.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

from benchmarks.setting import clean_setting, report, run_latpred

MODELS = ("resnet18", "mobilenetv2_100", "mobilenetv3_small_100", "efficientnet_b0", "bert_mini")
_LEAST_SLOWDOWN = 1.3
_LOOP = """import os, sys, time
parent = os.getppid()
{}
print(flush=True)
while os.getppid() == parent:
    {}
"""
_JSON = _LOOP.format(
    "import json; rows = [{'id': n, 'name': str(n)} for n in range(30000)]",
    "t = time.process_time(); json.loads(json.dumps(rows)); time.sleep(time.process_time() - t)",
)
_ZLIB = _LOOP.format(
    "import zlib; data = os.urandom(1 << 20).hex().encode()", "zlib.compress(data)"
)
_INFERENCE = _LOOP.format(
    "os.environ['ORT_DISABLE_TELEMETRY'] = '1'; import numpy as np, onnxruntime as ort\n"
    "options = ort.SessionOptions(); options.intra_op_num_threads = 1\n"
    "session = ort.InferenceSession(sys.argv[1], options)\n"
    "feeds = {session.get_inputs()[0].name: np.ones((1, 3, 224, 224), 'float32')}",
    "session.run(None, feeds)",
)
LOADS = {
    "JSON in bursts": [_JSON],
    "zlib": [_ZLIB],
    "two ResNet-18 servers": [_INFERENCE, _INFERENCE],
}


@contextmanager
def running(programs: Sequence[str], model: Path) -> Iterator[None]:
    """Each in a session of its own, as separate users' programs are."""
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", program, model], stdout=subprocess.PIPE, start_new_session=True
        )
        for program in programs
    ]
    try:
        if not all(process.stdout and process.stdout.readline() for process in processes):
            sys.exit("A background program did not start.")
        yield
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def latencies(*arguments: object) -> list[float]:
    return [row["latency_ms"] for row in run_latpred(*arguments, "--device", "local")]


def mean_error(predicted: Sequence[float], measured: Sequence[float]) -> float:
    return 100 * fmean(abs(p / m - 1) for p, m in zip(predicted, measured, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="120s", help="for the profile, idle and under load")
    budget = parser.parse_args().budget
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with clean_setting(MODELS) as paths:
        run_latpred("profile", "--device", "local", "--under-load", "--budget", budget)
        ignoring = latencies("predict", *paths)
        # The mean when idle, so that a slowdown is the program's doing and not the estimator's.
        idle = latencies("measure", *paths, "--load", "live", "--duration", "8s")
        for name, programs in LOADS.items():
            with running(programs, paths[0]):
                rows = run_latpred("predict", *paths, "--device", "local", "--load", "live")
                measured = latencies("measure", *paths, "--load", "live", "--duration", "10s")
            cpu, pairs = rows[0]["load"]["cpu"], list(zip(rows, measured, strict=True))
            slowdown = fmean(ms / alone for ms, alone in zip(measured, idle, strict=True))
            error = mean_error([row["latency_ms"] for row in rows], measured)
            blind = mean_error(ignoring, measured)
            shared = mean_error([ms * (1 + cpu) for ms in ignoring], measured)
            inside = sum(row["interval_ms"][0] <= ms <= row["interval_ms"][1] for row, ms in pairs)
            print(
                f"{name}: cpu={cpu:.2f}, {slowdown:.2f} times slower; {inside} of {len(rows)} in "
                f"the interval; scaling by 1 + cpu alone is {shared:.1f}% off"
            )
            report(
                f"Mean error beside {name}",
                f"{error:.1f}%, against {blind:.1f}% ignoring it",
                "at most half, for a slowdown of 30% or more",
                error <= blind / 2 and slowdown >= _LEAST_SLOWDOWN,
            )


if __name__ == "__main__":
    main()
