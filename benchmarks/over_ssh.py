"""A profile made over SSH against one made locally, judged on the same measurements."""

import argparse
import shlex
import sys
from statistics import fmean

import latpred
from benchmarks.loopback_ssh import ALIAS, LoopbackSsh
from benchmarks.setting import clean_setting, report, run_latpred
from latpred.predictors.accuracy import error_percent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="3m")
    budget = parser.parse_args().budget
    with clean_setting() as paths:
        server = LoopbackSsh(paths[0].parent / "ssh")
        try:
            server.add_program("python3", f'exec {shlex.quote(sys.executable)} "$@"')
            run_latpred("profile", "--device", "local", "--budget", budget)
            # Between the two, so that a drifting clock favours neither.
            measured = run_latpred("measure", *paths, "--device", "local")
            route = ("--ssh-config", server.config)
            run_latpred("profile", "--device", ALIAS, *route, "--budget", budget)
        finally:
            server.stop()
        errors = {
            device: fmean(
                abs(error_percent(float(prediction), row["latency_ms"]))
                for prediction, row in zip(
                    latpred.predict_many(paths, device), measured, strict=True
                )
            )
            for device in ("local", ALIAS)
        }
    print(f"Mean error: {errors['local']:.1f}% locally, {errors[ALIAS]:.1f}% over SSH")
    gap = abs(errors["local"] - errors[ALIAS])
    report("Difference", f"{gap:.1f} points", "at most 2", gap <= 2)


if __name__ == "__main__":
    main()
