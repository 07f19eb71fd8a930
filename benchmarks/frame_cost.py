"""The CPU time of a small frame at each stage, here and in the release, and a large one's memory.

The model is cut in two. Every thread of the workers and of the coordinator counts. Each version
runs in processes of its own, and the two take turns. It needs Linux.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from statistics import median

CHECKOUT = Path(__file__).resolve().parents[1]
CASES = CHECKOUT.parent / "shared" / "cases"
STAGES, MOST_RATIO, MOST_WORKER_MB = 2, 0.25, 1000
_SINGLE_FRAMES = 200


def descendants(process: int) -> Iterator[int]:
    for children in Path(f"/proc/{process}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            yield from (child, *descendants(child))


def cpu_s(process: int) -> float:
    threads = Path(f"/proc/{process}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def peak_mb(process: int) -> float:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def measure(model: Path, frames: int, single_frames: int) -> dict[str, float]:
    """With whichever latpred is on the path."""
    import numpy as np

    import latpred

    cluster = CASES / "two.toml"
    plan = latpred.partition(model, cluster).to_dict()
    half = len(plan["units"]) // 2
    plan["placement"] = {x: "first" if i < half else "second" for i, x in enumerate(plan["units"])}
    with latpred.Pipeline(model, cluster, plan=plan) as pipeline:
        frame = {name: np.ones(*spec) for name, spec in pipeline.inputs.items()}
        sum(1 for _ in pipeline.map(repeat(frame, frames // 10)))
        workers = list(descendants(os.getpid()))
        began, own_s, workers_s = time.monotonic(), time.process_time(), sum(map(cpu_s, workers))
        sum(1 for _ in pipeline.map(repeat(frame, frames)))
        figures = {
            "frames_per_s": frames / (time.monotonic() - began),
            "coordinator_ms": 1000 * (time.process_time() - own_s) / frames,
            "workers_ms": 1000 * (sum(map(cpu_s, workers)) - workers_s) / frames,
            "worker_mb": max(map(peak_mb, workers)),
        }
        turn = threading.Semaphore()
        began, own_s, workers_s = time.monotonic(), time.process_time(), sum(map(cpu_s, workers))
        for _ in pipeline.map(frame for _ in range(single_frames) if turn.acquire()):
            turn.release()
        single_s = time.process_time() - own_s + sum(map(cpu_s, workers)) - workers_s
        figures["single_cpu_ms"] = 1000 * single_s / single_frames
        figures["single_ms"] = 1000 * (time.monotonic() - began) / single_frames
    return figures


def measured_by(root: Path, home: Path, model: str, *frames: int) -> dict[str, float]:
    from latpred.profiles.target import Target

    os.environ["LATPRED_HOME"] = str(home)
    if not home.exists():  # a plan needs some profile, and the figures do not depend on it
        shipped = next((root / "profiles" / "amd-epyc").glob("onnxruntime*"))
        shutil.copytree(shipped, Target("local").folder)
    command = [sys.executable, __file__, "--serve", model, *map(str, frames)]
    environment = os.environ | {"PYTHONPATH": str(root), "PYTHONSAFEPATH": "1"}
    return dict(json.loads(subprocess.check_output(command, env=environment)))


def main() -> None:
    from benchmarks.against_release import RELEASE, unpack_release
    from benchmarks.setting import report

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--large-frames", type=int, default=12, help="0 leaves the memory out")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        roots = {RELEASE: unpack_release(folder / "release"), "now": CHECKOUT}
        rounds = [
            {
                version: measured_by(
                    root, folder / version, "tiny.onnx", arguments.frames, _SINGLE_FRAMES
                )
                for version, root in roots.items()
            }
            for _ in range(arguments.rounds)
        ]
        each_ms = {}
        for version in roots:
            x = {key: median(r[version][key] for r in rounds) for key in rounds[0][version]}
            each_ms[version] = (x["workers_ms"] + x["coordinator_ms"]) / STAGES
            print(
                f"{version}: {x['frames_per_s']:.0f} frames a second, each with "
                f"{x['workers_ms']:.3f} ms of CPU in the workers and {x['coordinator_ms']:.3f} ms "
                f"in the coordinator. One at a time: {x['single_ms']:.2f} ms, "
                f"with {x['single_cpu_ms']:.2f} ms of CPU"
            )
        ratio = each_ms["now"] / each_ms[RELEASE]
        figure = f"{each_ms['now']:.3f} ms, {ratio:.2f} of {RELEASE}'s {each_ms[RELEASE]:.3f} ms"
        report("CPU for a small frame at each stage", figure, f"{MOST_RATIO}", ratio <= MOST_RATIO)
        if arguments.large_frames:
            large = measured_by(
                CHECKOUT, folder / "now", "big100mb.onnx", arguments.large_frames, 1
            )
            peak, target = large["worker_mb"], f"{MOST_WORKER_MB} MB"
            what = "A worker's peak memory with tensors of 100 MB"
            report(what, f"{peak:.0f} MB", target, peak <= MOST_WORKER_MB)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        print(json.dumps(measure(CASES / sys.argv[2], *map(int, sys.argv[3:]))))
    else:
        main()
