"""LeNet on Fashion-MNIST (Xiao et al., 2017) with five clients: each scheme's way to 88%."""

import argparse
import tempfile

from benchmarks.setting import report, run_latpred
from latpred.training.schemes import SCHEMES

DATA = "/usr/share/datasets/fashion-mnist"  # Debian's dataset-fashion-mnist
CUT, GOAL = "maxpool2", 0.88


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=DATA)
    parser.add_argument("--schemes", nargs="+", default=list(SCHEMES))
    given = parser.parse_args()
    for scheme in given.schemes:
        with tempfile.TemporaryDirectory() as folder:
            flags = "--clients", 5, "--cut", CUT, "--epochs", 40, "--until", GOAL, "--out", folder
            (run,) = run_latpred(
                "train", "zoo:lenet", "--scheme", scheme, "--data", given.data, *flags
            )
        misses = (
            abs(run[f"predicted_{x}"] - run[x]) / max(run[x], 1) for x in ("bytes_up", "bytes_down")
        )
        figure = (
            f"{run['accuracy']:.2%} after {run['epochs']} epochs, {run['seconds']:.0f} s, "
            f"{run['bytes_up'] / 1e6:.1f} MB up, {run['bytes_down'] / 1e6:.1f} MB down; "
            f"predicted bytes off by {max(misses):.3%}"
        )
        report(scheme, figure, "88%", run["accuracy"] >= GOAL)


if __name__ == "__main__":
    main()
