"""A profile made over SSH against one made locally, judged on the same measurements."""

import argparse
import shlex
import sys
from statistics import fmean, median

import latpred
from benchmarks.loopback_ssh import ALIAS, LoopbackSsh
from benchmarks.setting import clean_setting, report, run_latpred
from latpred.predictors.accuracy import error_percent

_TURNS_BEFORE_MEASURING = 7  # of eight: between the two profiles' last


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="45s", help="of each turn")
    budget = parser.parse_args().budget
    with clean_setting() as paths:
        server = LoopbackSsh(paths[0].parent / "ssh")
        try:
            server.add_program("python3", f'exec {shlex.quote(sys.executable)} "$@"')
            routes = {"local": (), ALIAS: ("--ssh-config", server.config)}
            # Each run adds to its profile. They take turns, so that both meet the same drift.
            for turn, device in enumerate(["local", ALIAS, ALIAS, "local"] * 2, 1):
                run_latpred("profile", "--device", device, *routes[device], "--budget", budget)
                if turn == _TURNS_BEFORE_MEASURING:
                    measured = run_latpred("measure", *paths, "--device", "local")
        finally:
            server.stop()
        errors = {
            device: [
                error_percent(float(prediction), row["latency_ms"])
                for prediction, row in zip(
                    latpred.predict_many(paths, device), measured, strict=True
                )
            ]
            for device in routes
        }
    means = [fmean(map(abs, own)) for own in errors.values()]
    for way, mean, own in zip(("Locally", "Over SSH"), means, errors.values(), strict=True):
        print(f"{way}: mean error {mean:.1f}%, median signed error {median(own):+.1f}%")
    gap = abs(means[0] - means[1])
    report("Difference", f"{gap:.1f} points", "at most 2", gap <= 2)


if __name__ == "__main__":
    main()
