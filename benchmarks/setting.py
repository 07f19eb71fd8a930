"""What the benchmarks share: the model files, a profiled home, and the way results are printed."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SHARED_MODELS = Path(__file__).resolve().parents[2] / "shared" / "models"
CNNS = (
    "resnet18",
    "resnet50",
    "mobilenetv1_100",
    "mobilenetv2_100",
    "mobilenetv3_small_100",
    "mobilenetv3_large_100",
    "efficientnet_b0",
    "regnety_004",
    "densenet121",
    "ghostnet_100",
    "inception_v3",
    "mnasnet_100",
    "hrnet_w18_small",
)
MODERN = (
    *("convnext_atto", "deit_tiny_patch16_224", "swin_tiny_patch4_window7_224", "mobilevit_xxs"),
    *("segformer_b0", "bert_mini", "whisper_tiny_encoder"),
)
INT8 = ("mobilenetv2_100.qdq", "resnet18.qoperator", "bert_mini.dynquant")
ZOO_CNNS = tuple(
    f"zoo:{name}"
    for name in (
        *("alexnet", "lenet", "mobilenet_v1", "mobilenet_v2", "mobilenet_v3_large"),
        *("mobilenet_v3_small", "resnet18", "resnet34", "resnet50", "shufflenet_v2"),
        *("squeezenet", "vgg16", "yolov2"),
    )
)
FLOAT_TFLITE_CNNS = tuple(
    SHARED_MODELS / "third-party" / f"{name}.tflite"
    for name in ("resnet8", "vww_96", "face_detection", "yolox_nano_fp16")
)


def inflate(names: tuple[str, ...], folder: Path) -> list[Path]:
    """Runnable files, from the weightless skeletons beside the checkout."""
    if skeletons := [SHARED_MODELS / "skeletons" / f"{name}.onnx.xz" for name in names]:
        command = [sys.executable, SHARED_MODELS / "inflate.py", folder, *skeletons]
        subprocess.run(list(map(str, command)), check=True)
    return [folder / f"{name}.onnx" for name in names]


@contextmanager
def clean_setting(names: tuple[str, ...] = CNNS) -> Iterator[list[Path]]:
    """The model files, with `LATPRED_HOME` empty."""
    if not SHARED_MODELS.is_dir():
        sys.exit(f"The benchmarks need the evaluation models in {SHARED_MODELS}.")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LATPRED_HOME"] = str(Path(folder) / "home")
        paths = inflate(names, Path(folder))
        os.sync()  # or the disk would still be writing them during the timing
        yield paths


def run_latpred(*arguments: object) -> list[dict[str, Any]]:
    """A command in its own process, as a user runs it."""
    command = [sys.executable, "-m", "latpred", *map(str, arguments), "--json"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def add_profile_flags(parser: argparse.ArgumentParser, budget: str = "10m") -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--budget", default=budget, help="for a new profile of this machine")
    source.add_argument("--home", type=Path, help="a LATPRED_HOME whose profile is copied instead")


def profile_local(
    given: argparse.Namespace, runtime: str = "onnxruntime", threads: int = 1
) -> None:
    """Puts a profile of this machine in `LATPRED_HOME`, as `add_profile_flags` lets one choose."""
    if given.home:
        relative = f"profiles/local/{runtime}-cpu-{threads}"
        copy = Path(os.environ["LATPRED_HOME"], relative)
        shutil.copytree(given.home / relative, copy, dirs_exist_ok=True)
        return
    flags = "--runtime", runtime, "--threads", threads, "--budget", given.budget, "--fresh"
    (made,) = run_latpred("profile", "--device", "local", *flags)
    error = made["accuracy"]["kernel"]["mape"]
    print(f"{made['cpu']}, {runtime} {made['runtime_version']}: held-out error {error:.1f}%")


def report(what: str, figure: str, target: str, met: bool) -> None:
    print(f"{what}: {figure} (target: {target}) {'met' if met else 'MISSED'}")
