"""Describes the `latpred` command, from its help and from what real runs print."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np

import latpred
from tests.command import latpred as run_command

FROZEN = Path(__file__).parents[1] / "frozen"

# The keys of these are data, such as the names of hosts, or depend on the machine.
_MAPPINGS = {
    *("conditions", "hosts", "loads_ms", "placement", "plans", "runtimes", "shapes", "tensors"),
    *("times_ms", "units", "utilisation", "alone", "samples"),
}
_TWO_HOSTS = "--device 2gflops --server local --link wifi"
_CLUSTER = """
source = "first"
hosts.first.device = "local"
hosts.second.device = "local"
links = [{ between = ["first", "second"], mbps = 2000 }]
"""

# In each run, the last command's JSON counts.
RUNS = {
    "zoo": ["zoo"],
    "profile": [
        "devices remove local --yes",
        "profile --device local --budget 5s --for zoo:lenet zoo:lenet,width=2",
    ],
    "predict": ["predict zoo:lenet --device local"],
    "predict --load": ["predict zoo:lenet --device local --load cpu=1.5,temperature=75"],
    "predict --training": ["predict zoo:lenet --device local --training"],
    "measure": ["measure zoo:lenet --device local --duration 0.1s"],
    "evaluate": ["evaluate zoo:lenet zoo:lenet,width=2 --device local --duration 0.1s"],
    "calibrate": ["calibrate --csv known.csv --device local"],
    "calibrate --reset": ["calibrate --reset --device local"],
    "doctor": ["doctor --device local"],
    "partition": [f"partition zoo:alexnet {_TWO_HOSTS} --power 3w --upload-order"],
    "partition --exit": [f"partition zoo:lenet {_TWO_HOSTS} --exit gemm3.out=0.9 --deadline 1s"],
    "partition --problem": ["partition --problem problem-1.json"],
    "sweep": ["sweep zoo:lenet --device 0.1gflops --server 50gflops --over 10kbps..1gbps"],
    "place": ["place workload-1.toml --cluster cluster-1-priced.toml"],
    "split": [f"partition zoo:lenet {_TWO_HOSTS}", "split zoo:lenet --plan last.json --out stages"],
    "run": [
        "run zoo:lenet --cluster two.toml --pin gemm3=second --frames 9 --frame-rate 9 --verify"
    ],
    "links": ["links --cluster two.toml --out links.json"],
    "plan-training": ["plan-training zoo:lenet --cluster cluster-1-training.toml"],
    "train": ["train zoo:lenet --scheme split --data data.npz --clients 1 --epochs 1"],
    "devices": ["devices"],
    "devices rules": ["devices rules local --runtime onnxruntime"],
    "devices export": ["devices export local copy.latpred --runtime onnxruntime"],
    "devices import": ["devices import inference.latpred --device copy"],
    "devices remove": ["devices remove local --yes"],
}


def stdout_of(*arguments):
    result = run_command(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def commands(*words):
    """The arguments and flags of this command and of all below it."""
    text = stdout_of(*words, "--help")
    usage = text.partition("\n\n")[0].partition("[OPTIONS]")[2].partition("COMMAND")[0]
    # Whether the usage line shows a hidden argument depends on typer's version.
    shown = usage.split()[: len(_entries(text, "Arguments"))]
    arguments = [{"required": not x.startswith("["), "repeated": "..." in x} for x in shown]
    flags = {}
    for entry in _entries(text, "Options"):
        head = entry.partition("  ")[0].partition("\n")[0]
        notes = " ".join(entry.split())
        default = re.search(r"\[default: ([^];]*)", notes)
        for spelling in re.findall(r"(?:^|[ /])(--?[a-zA-Z][\w-]*)", head):
            flags[spelling] = {
                "takes_value": not head.split()[-1].startswith("-"),
                "required": notes.endswith("required]"),
                "default": default and default[1],
            }
    found = {" ".join(("latpred", *words)): {"arguments": arguments, "flags": flags}}
    for entry in _entries(text, "Commands"):
        found |= commands(*words, entry.split()[0])
    return found


def _entries(text, heading):
    section = text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
    return re.split(r"(?m)^  (?=\S)", section)[1:]


def json_keys(run):
    """Paths such as `kernels[].type`. It needs an empty home and an empty working folder."""
    _prepare()
    for line in RUNS[run]:
        printed = stdout_of(*line.split(), "--json")
        Path("last.json").write_text(printed)
    keys = set(_paths(json.loads(printed), ""))
    if run == "profile":
        # What so short a run can score depends on the machine. `devices import` has these keys.
        keys = {key for key in keys if "." not in key}
    return sorted(keys)


def _paths(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")
    elif isinstance(value, dict):
        is_mapping = path.rpartition(".")[2] in _MAPPINGS
        for key, item in value.items():
            inner = f"{path}.{'*' if is_mapping else key}".lstrip(".")
            if not is_mapping:
                yield inner
            yield from _paths(item, inner)


def _prepare():
    for name, folder in (("inference", "profile-1"), ("training", "training-profile-1")):
        with zipfile.ZipFile(f"{name}.latpred", "w") as archive:
            for file in ("profile.json", "predictors.npz"):
                archive.write(FROZEN / folder / file, file)
            if name == "inference":
                archive.write(FROZEN / "load-1.json", "load.json")
        latpred.import_profile(f"{name}.latpred", "local")
    for file in (*FROZEN.glob("*.toml"), FROZEN / "problem-1.json"):
        Path(file.name).write_bytes(file.read_bytes())
    Path("two.toml").write_text(_CLUSTER)
    Path("known.csv").write_text("model,latency_ms\nzoo:lenet,0.2\nzoo:alexnet,30\n")
    images, labels = np.zeros((64, 28, 28), np.uint8), np.arange(64) % 10
    np.savez("data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
