"""Whether `latpred run` delivers what a user is promised, with workers on this machine."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median

import latpred
from benchmarks import plain_loop
from benchmarks.setting import (
    SHARED_MODELS,
    add_profile_flags,
    clean_setting,
    profile_local,
    report,
    run_latpred,
)
from latpred.agent.worker.host_stages import RANDOM_FRAMES
from latpred.pipeline.trial import run_trial

PARTS = ("demo", "small", "loops", "lte")
TWO_HOSTS = Path(__file__).parents[1] / "examples" / "two_hosts.toml"
_SLOWER, _NICENESS = 10, 10  # Linux gives a process this nice a tenth of a contested core
_SLOW_CLUSTER = """source = "camera"
key_file = "lab.key"
[hosts.camera]
device = "slow"
machine = "camera"
worker = "{}"
[hosts.server]
device = "local"
worker = "{}"
[[links]]
between = ["camera", "server"]
preset = "lte"
"""


def demo() -> None:
    flags = "--objective", "throughput", "--verify", "--frames", 400
    runs = [run_latpred("run", "zoo:resnet18", "--cluster", TWO_HOSTS, *flags)[0] for _ in range(5)]
    for what in ("throughput_per_s", "latency_ms"):
        errors = [x[f"predicted_{what}"] / x[what] - 1 for x in runs]
        figure = ", ".join(f"{x:+.1%}" for x in errors)
        report(f"The demo's {what}", figure, "within 15%", max(map(abs, errors)) <= 0.15)


def small() -> None:
    """A model that costs less than handling its frames."""
    model = SHARED_MODELS.parent / "cases" / "tiny.onnx"
    first, *_, last = latpred.partition(model, TWO_HOSTS).units
    for what, host in (("whole", "first"), ("cut in two", "second")):
        run = latpred.run(model, TWO_HOSTS, pin={first: "first", last: host}, frames=5000)
        print(
            f"{model.name}, {what}: {run.throughput_per_s:.0f} a second and {run.latency_ms:.2f} "
            f"ms, against {run.predicted_throughput_per_s:.0f} and {run.predicted_latency_ms:.2f}"
        )


def plain_loops_per_s(model: Path, seconds: float) -> float:
    command = [sys.executable, plain_loop.__file__, "onnxruntime", str(seconds), str(model)]
    loops = [subprocess.Popen(command, stdin=-1, stdout=-1, text=True) for _ in range(2)]
    for loop in loops:
        assert loop.stdout is not None
        loop.stdout.readline()
    for loop in loops:
        print(file=loop.stdin, flush=True)
    times = (json.loads(loop.communicate()[0]) for loop in loops)
    return sum(1000 / fmean(ms) for own in times for ms in own)


def loops(model: Path) -> None:
    """The two take turns, so that both meet the same spells."""
    shares = []
    with latpred.Pipeline(model, TWO_HOSTS, objective="throughput") as pipeline:
        before = plain_loops_per_s(model, 2)
        for _ in range(7):
            seeds = islice(cycle(range(RANDOM_FRAMES)), 70)
            trial = run_trial(pipeline.coordinator, seeds, lambda frame: None)
            after = plain_loops_per_s(model, 2)
            shares.append(trial.throughput_per_s / fmean((before, after)))
            before = after
    figure = f"{median(shares):.2f} ({min(shares):.2f} to {max(shares):.2f})"
    report(f"{model.stem} against two plain loops", figure, "0.9", median(shares) >= 0.9)


@contextmanager
def slow_device_cluster(folder: Path) -> Iterator[Path]:
    """An emulation: the camera's worker gets a tenth of a core, and its profile says so."""
    names = ("mobilenet_v2", "resnet18", "resnet34", "squeezenet", "shufflenet_v2", "alexnet")
    rows = (f"zoo:{x},{_SLOWER * latpred.predict(f'zoo:{x}', 'local').latency_ms}" for x in names)
    (times := folder / "slow.csv").write_text("\n".join(("model,latency_ms", *rows)))
    run_latpred("profile", "--device", "slow", "--from-times", times, "--like", "local")
    slow, fast = (["taskset", "-c", str(x)] for x in sorted(os.sched_getaffinity(0))[:2])
    worker = [sys.executable, "-m", "latpred", "worker", "--key-file", str(folder / "lab.key")]
    started, addresses = [], []
    try:
        for start in ([*slow, "nice", "-n", str(_NICENESS)], fast):
            command = [*start, *worker, "--listen", "127.0.0.1:0"]
            started.append(subprocess.Popen(command, stderr=-1, text=True))
            addresses.append(next(x for x in started[-1].stderr or () if "Listening" in x))
        started.append(
            subprocess.Popen([*slow, sys.executable, "-c", "while True: pass"], text=True)
        )
        cluster = folder / "slow.toml"
        cluster.write_text(_SLOW_CLUSTER.format(*(x.split()[-1] for x in addresses)))
        yield cluster
    finally:
        for process in started:
            process.kill()
            process.wait()


def lte(folder: Path) -> None:
    from sklearn import datasets

    from examples.label_photos import pretrained_classifier

    model, photographs = pretrained_classifier()[0], Path(datasets.__file__).parent / "images"
    flags = "--inputs", photographs, "--normalize", "imagenet", "--frames", 6, "--emulate-links"
    with slow_device_cluster(folder) as cluster:
        raw, encoded = (
            run_latpred("run", model, "--cluster", cluster, *flags, *more)[0]
            for more in ((), ("--encoding", "int8", "--input-encoding", "jpeg"))
        )
    for run in (raw, encoded):
        print(
            f"{[x['host'] for x in run['stages']]}, {run['plan']['encodings']}: "
            f"{run['latency_ms']:.0f} ms, against {run['predicted_latency_ms']:.0f} predicted"
        )
    gain = raw["latency_ms"] / encoded["latency_ms"]
    report("Encoded against raw over emulated LTE", f"{gain:.1f} times", "3", gain >= 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_profile_flags(parser, "1m")  # as the demo does
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    given = parser.parse_args()
    with clean_setting(("resnet50",)) as (resnet,):
        profile_local(given)
        parts: list[Callable[[], None]] = [
            demo,
            small,
            partial(loops, resnet),
            partial(lte, resnet.parent),
        ]
        for name, part in zip(PARTS, parts, strict=True):
            if name in given.only:
                part()


if __name__ == "__main__":
    main()
