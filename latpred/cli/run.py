"""`latpred run`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from latpred.api import running
from latpred.cli import flags, image_flags
from latpred.cli import placing_flags as placing
from latpred.cli.flags import described
from latpred.cli.grouped_help import grouped
from latpred.cli.output import show_result
from latpred.cli.stop_signals import stop_on_signals
from latpred.errors import RunError
from latpred.pipeline.stages.checking import failure_of
from latpred.report.run_tables import show_run

COMMAND = grouped(
    {
        "cluster": "Hosts",
        "plan": "Plan",
        "inputs": "Frames",
        "resize": "Images (these win over the cluster file's [images])",
        "shape": "Model",
        "out": "Results",
    }
)


def run(
    model: flags.OneModel,
    cluster: placing.RequiredCluster,
    emulate_links: placing.EmulateLinks = False,
    timeout: placing.Timeout = "10s",
    plan: placing.PlanFile = None,
    objective: Annotated[
        str | None, described("GOAL", "Without a plan: latency (default), throughput or energy.")
    ] = None,
    encoding: placing.Encoding = None,
    input_encoding: placing.InputEncoding = None,
    statistic: placing.Statistic = None,
    max_cuts: placing.MaxCuts = None,
    time_limit: placing.TimeLimit = "10s",
    pin: placing.Pin = None,
    forbid: placing.Forbid = None,
    keep_input: placing.KeepInput = False,
    adapt: Annotated[
        bool, typer.Option("--adapt", help="Plan again when links, loads or the frame rate change.")
    ] = False,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--inputs",
            "--input",
            metavar="PATH",
            help="An image, a folder of them, a video, or an .npy or .npz file. Repeatable.",
        ),
    ] = None,
    frames: Annotated[
        int | None, described("N", "How many frames. Default: all the inputs, or 100 random ones.")
    ] = None,
    endless: Annotated[
        bool, typer.Option("--endless", help="Run until stopped, and wait for lost hosts.")
    ] = False,
    frame_rate: Annotated[
        float | None, described("N", "Send this many frames a second, and plan for it.")
    ] = None,
    skip_damaged: Annotated[
        bool,
        typer.Option("--skip-damaged", help="Name a frame that cannot be read, and go on."),
    ] = False,
    resize: image_flags.Resize = None,
    channels: image_flags.Channels = None,
    normalize: image_flags.Normalize = None,
    mean: image_flags.Mean = None,
    std: image_flags.Std = None,
    shape: flags.Shape = None,
    value: flags.Value = None,
    signature: flags.Signature = None,
    out: Annotated[
        str | None,
        described("FILE", "Save the outputs as .npz, or stream them as .jsonl. - is stdout."),
    ] = None,
    top: Annotated[int | None, described("N", "Stream only a classifier's best N classes.")] = None,
    labels: Annotated[str | None, described("FILE", "Their labels, one on each line.")] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Compare the first outputs with the unsplit model's.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Stream frames through a split model, and time it."""
    if out is None and (top is not None or labels is not None):
        out = "-"
    with stop_on_signals(endless) as stop:
        report = running.run(
            model,
            cluster,
            frames=frames,
            inputs=inputs,
            out=out,
            verify=verify,
            progress=True,
            endless=endless,
            top=top,
            labels=labels,
            plan=plan,
            objective=objective,
            statistic=statistic,
            max_cuts=max_cuts,
            time_limit=time_limit,
            pin=placing.parse_rules(pin, "--pin"),
            forbid=placing.parse_rules(forbid, "--forbid"),
            keep_input=keep_input,
            frame_rate=frame_rate,
            shapes=flags.parse_shapes(shape),
            values=flags.parse_values(value),
            signature=signature,
            adapt=adapt,
            timeout=timeout,
            encoding=encoding,
            input_encoding=input_encoding,
            resize=resize,
            channels=channels,
            normalize=normalize,
            mean=mean,
            std=std,
            skip_damaged=skip_damaged,
            emulate_links=emulate_links,
            stop=stop,
        )
    with redirect_stdout(sys.stderr if out == "-" and not as_json else sys.stdout):
        show_result(report, as_json, show_run)
    if (check := report.verification) and not check.passed:
        raise RunError(failure_of(check), report.frames)
