"""The arguments and flags that several commands share."""

import math
import re
from typing import Annotated

import typer

from latpred.errors import UsageError

_MODEL_HELP = (
    "An ONNX, TFLite, OpenVINO IR, frozen TensorFlow or nn-Meter file, a language model's "
    "folder or config.json, or a zoo name such as zoo:mobilenet_v2,width=0.5."
)

OneModel = Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL_HELP)]
Models = Annotated[list[str], typer.Argument(metavar="MODEL...", help=_MODEL_HELP)]
Device = Annotated[str, typer.Option(metavar="NAME", help="The device; `local` is this machine.")]
Runtime = Annotated[
    str | None, typer.Option(metavar="NAME", help="onnxruntime, litert or openvino.")
]
Provider = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The runtime's execution provider: cpu, cuda, gpu, ..."),
]
Threads = Annotated[int | None, typer.Option(metavar="N", help="Threads for one inference.")]
Method = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="How to predict: kernel, or a baseline: layer, lookup, flops-bytes or flops.",
    ),
]
Statistic = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Which time: best (undisturbed), or the mean or p90 of a plain loop. "
        "Default: best, or mean under --load.",
    ),
]
Duration = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="How long to measure. Default: 6s plus 3s for each model."),
]
Load = Annotated[
    str | None,
    typer.Option(
        "--load",
        metavar="LOAD",
        help="Other work on the device: live, 0.5, 50% or cpu=1.5,memory=0.4,temperature=70.",
    ),
]
Shape = Annotated[
    list[str] | None,
    typer.Option(
        metavar="INPUT=1,3,224,224", help="An input's shape, or a named dimension's size."
    ),
]
Value = Annotated[
    list[str] | None,
    typer.Option(
        metavar="INPUT=16000", help="The value of an input that decides a branch or a shape."
    ),
]
Signature = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A TFLite file's signature. Default: serving_default."),
]
PromptTokens = Annotated[
    int | None, typer.Option(metavar="N", help="A language model's prompt length. Default: 128.")
]
ContextTokens = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="The context at which it generates. Default: the prompt and one token."
    ),
]
BuiltPrecision = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The weights of a config.json: float32 (default), int8 or int4."
    ),
]
WhatIfPrecision = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Predict as if in int8 or float32. A config.json also takes int4."
    ),
]
Plot = Annotated[
    str | None, typer.Option(metavar="FILE", help="Save a chart as .png, .svg or .pdf.")
]
Report = Annotated[str | None, typer.Option(metavar="FILE", help="Save an HTML page.")]
Uncalibrated = Annotated[
    bool, typer.Option("--uncalibrated", help="Leave out the profile's calibration.")
]
Host = Annotated[str | None, typer.Option(metavar="USER@HOST", help="Reach the device over SSH.")]
Port = Annotated[int | None, typer.Option(metavar="N", help="The SSH port.")]
SshConfig = Annotated[
    str | None, typer.Option(metavar="FILE", help="An SSH config to use in place of your own.")
]
Python = Annotated[
    str | None, typer.Option(metavar="PATH", help="The Python on the device that has the runtime.")
]
Install = Annotated[
    bool,
    typer.Option("--install", help="If an SSH device lacks the runtime, install a private copy."),
]
Adb = Annotated[str | None, typer.Option(metavar="SERIAL", help="Reach an Android phone over adb.")]
BenchmarkModel = Annotated[
    str | None, typer.Option(metavar="FILE", help="LiteRT's benchmark_model, built for the phone.")
]
Training = Annotated[
    bool, typer.Option("--training", help="One training step in PyTorch instead of one inference.")
]
Batch = Annotated[
    int | None, typer.Option(metavar="N", help="The samples in a training step. Default: 64.")
]
TrainingBatch = Annotated[int, typer.Option(metavar="N", help="The samples in a training step.")]
MinDepth = Annotated[
    int, typer.Option(metavar="N", help="The fewest layers with weights that stay on a client.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def described(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text)


def parse_shapes(settings: list[str] | None) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for setting in settings or ():
        name, _, text = setting.rpartition("=")
        sizes = re.split(r"[,x×]", text.strip(" []()").lower())
        if not name or not all(re.fullmatch(r"\s*[0-9]{1,18}\s*", size) for size in sizes):
            raise UsageError(f"--shape cannot be '{setting}'. Write it as input=1,3,224,224.")
        shapes[name.strip()] = tuple(map(int, sizes))
    return shapes


def parse_values(settings: list[str] | None) -> dict[str, float]:
    values = {}
    for setting in settings or ():
        name, _, text = setting.rpartition("=")
        try:
            number = float({"true": "1", "false": "0"}.get(text.strip().lower(), text))
        except ValueError:
            number = math.nan
        if not name or not math.isfinite(number):
            raise UsageError(f"--value cannot be '{setting}'. Write it as sr=16000.")
        values[name.strip()] = number
    return values
