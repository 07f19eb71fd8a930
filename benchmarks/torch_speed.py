"""PyTorch modules predicted in a second of CPU time, by this checkout and by an earlier commit.

Each version runs in a process of its own. Building a module is not counted. Each prediction is
compared with that of the file that `torch.onnx.export` writes.
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.setting import report
from benchmarks.torch_networks import NETWORKS

CHECKOUT, BASELINE, DEVICE = Path(__file__).resolve().parents[1], "a10ab19", "amd-epyc"


def time_version(root: Path, names: list[str], rounds: int) -> None:
    """Prints each network's figures, with the latpred in `root`."""
    sys.path.insert(0, str(root))
    import torch

    import latpred

    assert Path(latpred.__file__).resolve().parents[1] == root.resolve()
    warnings.simplefilter("ignore")
    for name in names:
        build, shape = NETWORKS[name]
        times_s = []
        for _ in range(1 + rounds):  # the first warms up
            module = build()
            gc.collect()
            start = time.process_time()
            latency_ms = latpred.predict(module, DEVICE, shapes={"x": shape}).latency_ms
            times_s.append(time.process_time() - start)
        figures = {"cpu_s": median(times_s[1:]), "latency_ms": latency_ms}
        if root == CHECKOUT:
            example = torch.ones(shape, dtype=torch.int64 if len(shape) == 2 else torch.float32)
            file = Path(os.environ["LATPRED_HOME"]).with_name("exported.onnx")
            torch.onnx.export(module.eval(), (example,), file, opset_version=17, dynamo=False)
            figures["file_ms"] = latpred.predict(file, DEVICE).latency_ms
        print(json.dumps(figures))


def figures_of(root: Path, folder: Path, names: list[str], rounds: int) -> list[Any]:
    command = [sys.executable, "-m", "benchmarks.torch_speed", *names, f"--rounds={rounds}"]
    settings = {"LATPRED_HOME": str(folder / "home"), "OMP_NUM_THREADS": "1"}
    output = subprocess.check_output(
        [*command, f"--only={root}"], cwd=CHECKOUT, env=os.environ | settings, text=True
    )
    return [json.loads(line) for line in output.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(NETWORKS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names, rounds = arguments.names, arguments.rounds
    if arguments.only:
        time_version(arguments.only, names, rounds)
        return
    with tempfile.TemporaryDirectory() as scratch:
        (earlier := Path(scratch) / "earlier").mkdir()
        archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", BASELINE])
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        old, new = (figures_of(root, Path(scratch), names, rounds) for root in (earlier, CHECKOUT))
    ratios = [before["cpu_s"] / now["cpu_s"] for before, now in zip(old, new, strict=True)]
    errors = [abs(now["latency_ms"] / now["file_ms"] - 1) for now in new]
    for name, before, now, ratio, error in zip(names, old, new, ratios, errors, strict=True):
        print(
            f"{name}: {1 / now['cpu_s']:.1f} a second against {1 / before['cpu_s']:.1f}, "
            f"{ratio:.1f} times. {error:.2%} from its file's prediction."
        )
    report(f"Least ratio to {BASELINE}", f"{min(ratios):.1f}", "≥ 10", min(ratios) >= 10)
    report("Farthest from the exported file", f"{max(errors):.2%}", "≤ 1%", max(errors) <= 0.01)


if __name__ == "__main__":
    main()
