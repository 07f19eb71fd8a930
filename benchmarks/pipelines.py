"""Running pipelines against their predictions, on two emulated hosts with one core each."""

import argparse
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice, product, repeat
from pathlib import Path
from statistics import fmean
from typing import Any

import latpred
from benchmarks.setting import add_profile_flags, clean_setting, profile_local, report
from benchmarks.shaped_hosts import ShapedHosts, enter_private_network, shaped_hosts
from latpred.agent.protocol.pipeline import TensorSpec
from latpred.agent.worker.host_stages import RANDOM_FRAMES
from latpred.agent.worker.tensors import random_inputs
from latpred.pipeline.trial import run_trial

MODELS = (
    *("resnet18", "resnet50", "mobilenetv2_100", "efficientnet_b0", "regnety_004"),
    "deit_tiny_patch16_224",
)
BANDWIDTHS_MBPS = (50, 200, 1000)
PARTS = ("transfers", "predictions", "cuts", "drop")
LINKS, ENCODINGS = ("typed", "measured"), ("raw", "int8")
_WINDOWS, _WINDOW_S, _RUN_S = 5, 0.7, 2.5
_SETTLING_S = 2.5  # a virtual machine spends CPU time on the memory that loading has freed


@dataclass(frozen=True)
class Lab:
    hosts: ShapedHosts
    folder: Path

    def cluster(self, mbps: float, is_typed: bool = False) -> Path:
        """Shapes the link, and gives a cluster file with its rate, or its measured figures."""
        self.hosts.shape("near", "far", mbps)
        path = self.folder / f"{mbps}-{is_typed}.toml"
        if not path.exists():
            tables = (
                f'[hosts.{x}]\ndevice = "local"\nworker = "{self.hosts.address(x)}"\n'
                for x in self.hosts.names
            )
            speed = f"mbps = {mbps}" if is_typed else f'measured = "{mbps}.json"'
            link = f'[[links]]\nbetween = ["near", "far"]\n{speed}\n'
            path.write_text(f'source = "near"\nkey_file = "lab.key"\n{"".join(tables)}{link}')
            for x in () if is_typed else latpred.measure_links(path):
                figure = f"{x.mbps:.1f} Mbit/s, R² {x.r_squared:.5f}, worst {x.worst_error:.1%}"
                is_met = x.r_squared >= 0.999 and x.worst_error <= 0.1
                report(f"{x.sender} -> {x.receiver} at {mbps}", figure, "0.999, 10%", is_met)
        return path


@contextmanager
def two_hosts(folder: Path) -> Iterator[Lab]:
    with shaped_hosts("near", "far") as hosts:
        workers = []
        try:
            for core, name in enumerate(hosts.names):
                flags = "--key-file", folder / "lab.key", "--listen", hosts.address(name)
                command = hosts.command(name, core, sys.executable, "-m", "latpred", "worker")
                workers.append(subprocess.Popen([*command, *map(str, flags)], stderr=-1, text=True))
                assert any("Listening" in line for line in workers[-1].stderr or ())
            yield Lab(hosts, folder)
        finally:
            for worker in workers:
                worker.terminate()
                worker.wait()


def best_of_windows(
    trials: Sequence[tuple[Lab, float, Path, Any]], windows: int = _WINDOWS
) -> list[tuple[float, float]]:
    """Throughput and latency of each model and plan. They take turns, to spread their windows."""
    best = [(0.0, float("inf"))] * len(trials)
    for _ in range(windows):
        for index, (lab, mbps, model, plan) in enumerate(trials):
            frames = max(round(_WINDOW_S * plan["throughput_per_s"]), 8)
            with latpred.Pipeline(model, lab.cluster(mbps), plan=plan) as pipeline:
                time.sleep(_SETTLING_S)
                seeds = islice(cycle(range(RANDOM_FRAMES)), frames)
                run = run_trial(pipeline.coordinator, seeds, lambda frame: None)
            best[index] = (
                max(best[index][0], run.throughput_per_s),
                min(best[index][1], run.latency_ms),
            )
    return best


def split_plan(model: Path, cluster: Path) -> dict[str, Any]:
    return latpred.partition(model, cluster, objective="throughput", max_cuts=1).to_dict()


def predictions(lab: Lab, models: Sequence[Path], is_half: bool) -> None:
    """One run of each, as a user would start it."""
    errors = defaultdict(list)
    for places in product(*(range(len(x)) for x in (models, BANDWIDTHS_MBPS, LINKS, ENCODINGS))):
        if is_half and sum(places) % 2:
            continue
        model, mbps = models[places[0]], BANDWIDTHS_MBPS[places[1]]
        kind, encoding = LINKS[places[2]], ENCODINGS[places[3]]
        cluster = lab.cluster(mbps, is_typed=kind == "typed")
        flags: dict[str, Any] = {"objective": "throughput", "encoding": encoding, "time_limit": 2}
        rough = latpred.partition(model, cluster, max_cuts=1, **flags)
        run = latpred.run(model, cluster, frames=round(_RUN_S * rough.throughput_per_s), **flags)
        found = (
            run.predicted_throughput_per_s / run.throughput_per_s - 1,
            run.predicted_latency_ms / run.latency_ms - 1,
        )
        for group in ("all", kind, encoding):
            errors[group].append(found)
        planned = [x.compute_ms for x in run.plan.stages if x.units]
        stages = (f"{a:.1f}/{b.ms:.1f}" for a, b in zip(planned, run.stages, strict=True))
        print(
            f"{model.stem:22}{mbps:5} {kind:9}{encoding:5}{run.throughput_per_s:6.1f} a second "
            f"({found[0]:+.1%}), {run.latency_ms:6.1f} ms ({found[1]:+.1%}); stages",
            *stages,
            flush=True,
        )
    for group, pairs in errors.items():
        means = [fmean(map(abs, own)) for own in zip(*pairs, strict=True)]
        figure = f"{means[0]:.1%} in throughput, {means[1]:.1%} in latency"
        report(f"Mean error, {group}", figure, "at most 10%", max(means) <= 0.1)


def all_cuts(lab: Lab, model: Path, mbps: float) -> None:
    """Every cut is run once. The five best and the chosen one then get all their windows."""
    chosen = split_plan(model, lab.cluster(mbps))
    units = list(chosen["units"])
    plans = [
        chosen
        | {"placement": {x: "near" if i < cut else "far" for i, x in enumerate(units)}}
        | {"throughput_per_s": 0}
        for cut in range(len(units) + 1)
    ]
    first = best_of_windows([(lab, mbps, model, plan) for plan in plans], 1)
    ranked = sorted(range(len(plans)), key=lambda index: -first[index][0])[:5]
    others = (chosen | {"placement": plans[index]["placement"]} for index in ranked)
    finalists = [chosen, *(plan for plan in others if plan != chosen)]
    rates = [rate for rate, _ in best_of_windows([(lab, mbps, model, x) for x in finalists])]
    loss = 1 - rates[0] / max(rates)
    what = f"{model.stem} at {mbps} Mbit/s, the chosen cut against the best of {len(plans)}"
    report(what, f"{loss:.1%} slower", "within 5%", loss <= 0.05)


def drop(lab: Lab, model: Path, before: float, after: float) -> None:
    """Each try's three seconds from the fifth on, in turn with the plan made for the slow link."""
    fresh, adapted, stale = [], [], []
    for _ in range(3):
        slow = [split_plan(model, lab.cluster(x)) for x in (after, before)]
        rates = best_of_windows([(lab, after, model, plan) for plan in slow], 1)
        fresh.append(rates[0][0])
        stale.append(rates[1][0])
        cluster, times, fell = lab.cluster(before), [], None
        with latpred.Pipeline(model, cluster, objective="throughput", max_cuts=1, adapt=True) as p:
            specs = {
                x: TensorSpec(shape=s, dtype=t, is_exact=True) for x, (s, t) in p.inputs.items()
            }
            began = time.monotonic()
            for _ in p.map(repeat(random_inputs(specs, 0))):
                if fell is None and time.monotonic() > began + 6:
                    lab.hosts.shape("near", "far", after)
                    fell = time.monotonic()
                elif fell is not None and time.monotonic() > fell + 5:
                    times.append(time.monotonic())
                    if times[-1] > fell + 8:
                        break
            print(*(f"{x.seconds:.1f} s: {x.text}" for x in p.events), sep="\n")
        adapted.append((len(times) - 1) / (times[-1] - times[0]))
    share = max(adapted) / max(fresh)
    figure = f"{share:.0%} of the new best plan; the old plan gives {max(stale) / max(fresh):.0%}"
    report(f"{model.stem}, 5 s after {before} falls to {after}", figure, "90%", share >= 0.9)


def main() -> None:
    enter_private_network()
    parser = argparse.ArgumentParser(description=__doc__)
    add_profile_flags(parser)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--half", action="store_true", help="every other combination")
    given = parser.parse_args()
    with clean_setting(tuple(given.models)) as models, two_hosts(models[0].parent) as lab:
        profile_local(given)
        for mbps in BANDWIDTHS_MBPS if "transfers" in given.only else ():
            lab.cluster(mbps)
        if "predictions" in given.only:
            predictions(lab, models, given.half)
        if "cuts" in given.only:
            all_cuts(lab, models[0], 200)
        if "drop" in given.only:
            drop(lab, models[1], 200, 20)


if __name__ == "__main__":
    main()
