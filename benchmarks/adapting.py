"""How often `--adapt` switches on a cluster that does not change: two workers on this machine."""

import argparse
import time
from itertools import repeat
from pathlib import Path

import numpy as np

import latpred
from benchmarks.setting import add_profile_flags, clean_setting, profile_local, report

_CLUSTER = Path(__file__).resolve().parents[1] / "examples" / "two_hosts.toml"


def _judge(model: str, seconds: float) -> None:
    with latpred.Pipeline(model, _CLUSTER, objective="throughput", adapt=True) as pipeline:
        random = np.random.default_rng(0)
        frame = {x: random.random(shape).astype(t) for x, (shape, t) in pipeline.inputs.items()}
        end, frames = time.monotonic() + seconds, 0
        for _ in pipeline.map(repeat(frame)):
            frames += 1
            if time.monotonic() > end:
                break
        switches = [event for event in pipeline.events if event.kind == "switched"]
    for event in switches:
        print(f"{event.seconds:.1f} s: {event.text}")
    what = f"Switches in {seconds:g} s, at {frames / seconds:.1f} frames a second"
    report(what, str(len(switches)), "at most 1", len(switches) <= 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="zoo:mobilenet_v2")
    parser.add_argument("--seconds", type=float, default=300)
    add_profile_flags(parser, "1m")
    given = parser.parse_args()
    with clean_setting(()):
        profile_local(given)
        _judge(given.model, given.seconds)


if __name__ == "__main__":
    main()
