"""Epochs on shaped links against their predictions: two clients and a server, under torchrun."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.setting import report, run_latpred
from benchmarks.shaped_hosts import ShapedHosts, enter_private_network, shaped_hosts
from benchmarks.training_accuracy import CUT, DATA
from latpred.training.data_files import read_labelled
from latpred.training.schemes import SCHEMES

CLIENTS = ("left", "right")
BANDWIDTHS_MBPS, SLOW_MBPS = (40, 400), 40
_SAMPLES, _EPOCHS = 8000, 4
_PAYLOAD_SHARE = 1448 / 1514  # of a full Ethernet frame of TCP


def train(hosts: ShapedHosts, mbps: float, scheme: str, *flags: object) -> dict[str, Any]:
    """All three share the machine's cores, as the cluster file tells the planner."""
    for client in CLIENTS:
        hosts.shape("hub", client, mbps)
    with tempfile.TemporaryDirectory() as folder:
        tables = "".join(f'[hosts.{x}]\ndevice = "local"\n' for x in hosts.names)
        speed = f"mbps = {mbps * _PAYLOAD_SHARE}"
        links = "".join(f'[[links]]\nbetween = ["{x}", "hub"]\n{speed}\n' for x in CLIENTS)
        Path(folder, "lab.toml").write_text(f'server = "hub"\n{tables}{links}')
        names = hosts.names if SCHEMES[scheme].has_clients else ["hub"]
        own = "--cluster", f"{folder}/lab.toml", "--out", folder, "--trusted-network", "--json"
        members = [
            subprocess.Popen(
                hosts.command(
                    *(name, None, sys.executable, "-m", "torch.distributed.run"),
                    *(
                        f"--nnodes={len(names)}",
                        f"--node-rank={rank}",
                        f"--master-addr={hosts.address('hub')}",
                    ),
                    *(
                        "-m",
                        "latpred",
                        "train",
                        "zoo:lenet",
                        "--scheme",
                        scheme,
                        "--cut",
                        CUT,
                        *own,
                        *flags,
                    ),
                ),
                stdout=subprocess.PIPE,
            )
            for rank, name in enumerate(names)
        ]
        printed = [member.communicate()[0] for member in members]
    return dict(json.loads(printed[0]))


def epochs(hosts: ShapedHosts, data: Path) -> None:
    errors, byte_errors = [], []
    for mbps, scheme in ((mbps, scheme) for mbps in BANDWIDTHS_MBPS for scheme in SCHEMES):
        if mbps != BANDWIDTHS_MBPS[0] and not SCHEMES[scheme].has_clients:
            continue
        run = train(hosts, mbps, scheme, "--data", data, "--epochs", _EPOCHS)
        seconds = [done["seconds"] for done in run["rounds"]]
        errors.append(
            [run["predicted_seconds"] / _EPOCHS / x - 1 for x in (min(seconds), fmean(seconds))]
        )
        byte_errors += [
            abs(run[f"predicted_{x}"] / run[x] - 1) for x in ("bytes_up", "bytes_down") if run[x]
        ]
        print(
            f"{scheme:12}{mbps:4} Mbit/s {min(seconds):6.2f} s {errors[-1][0]:+7.1%}; "
            f"of the mean {errors[-1][1]:+7.1%}",
            flush=True,
        )
    for what, own in zip(
        ("the best epoch", "the mean epoch"), zip(*errors, strict=True), strict=True
    ):
        mean = fmean(map(abs, own))
        report(f"Mean error against {what}", f"{mean:.1%}", "at most 15%", mean <= 0.15)
    report("Largest error in bytes", f"{max(byte_errors):.3%}", "2%", max(byte_errors) <= 0.02)


def race(hosts: ShapedHosts, data: str) -> None:
    for scheme in ("splitfed-v1", "local-loss"):
        run = train(hosts, SLOW_MBPS, scheme, "--data", data, "--until", 0.87, "--epochs", 30)
        steps = ", ".join(f"{done['accuracy']:.1%}" for done in run["rounds"])
        print(f"{scheme} at {SLOW_MBPS} Mbit/s: {run['seconds']:.0f} s, through {steps}")


def main() -> None:
    enter_private_network()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=DATA)
    parser.add_argument("--home", help="one with a training profile of `local`")
    parser.add_argument("--only", choices=("epochs", "race"))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, shaped_hosts("hub", *CLIENTS) as hosts:
        os.environ["LATPRED_HOME"] = given.home or folder
        if not given.home:
            run_latpred("profile", "--device", "local", "--training")
        if given.only != "race":
            whole = read_labelled(Path(given.data), "train", is_only_purpose=True)
            assert whole is not None
            np.savez(
                part := Path(folder, "part.npz"),
                x=whole.samples[:_SAMPLES],
                y=whole.labels[:_SAMPLES],
            )
            epochs(hosts, part)
        if given.only != "epochs":
            race(hosts, given.data)


if __name__ == "__main__":
    main()
