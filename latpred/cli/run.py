"""`latpred run`."""

from typing import Annotated

import typer

from latpred.api import running
from latpred.cli import flags
from latpred.cli import placing_flags as placing
from latpred.cli.output import show_result
from latpred.errors import RunError
from latpred.report.run_tables import show_run


def run(
    model: flags.OneModel,
    cluster: placing.RequiredCluster,
    plan: Annotated[
        str | None, typer.Option(metavar="FILE", help="What `partition --json` printed.")
    ] = None,
    objective: Annotated[
        str | None,
        typer.Option(
            metavar="GOAL", help="Without a plan: latency (default), throughput or energy."
        ),
    ] = None,
    frames: Annotated[
        int | None, typer.Option(metavar="N", help="Default: all the inputs, or 100 random ones.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--inputs", "--input", metavar="FILE", help="Frames in an .npy or .npz file."),
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save the outputs as .npz.")
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Compare the first outputs with the unsplit model's.")
    ] = False,
    adapt: Annotated[
        bool, typer.Option("--adapt", help="Plan again when links, loads or the frame rate change.")
    ] = False,
    frame_rate: Annotated[
        float | None,
        typer.Option(metavar="N", help="Send this many frames a second, and plan for it."),
    ] = None,
    timeout: placing.Timeout = "10s",
    statistic: placing.Statistic = None,
    max_cuts: placing.MaxCuts = None,
    time_limit: placing.TimeLimit = "10s",
    pin: placing.Pin = None,
    forbid: placing.Forbid = None,
    keep_input: placing.KeepInput = False,
    shape: flags.Shape = None,
    value: flags.Value = None,
    signature: flags.Signature = None,
    as_json: flags.Json = False,
) -> None:
    """Stream frames through a split model, and show predicted beside measured."""
    report = running.run(
        model,
        cluster,
        frames=frames,
        inputs=inputs,
        out=out,
        verify=verify,
        progress=True,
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
    )
    show_result(report, as_json, show_run)
    if (check := report.verification) and not check.passed:
        raise RunError(
            f"The outputs differ from the unsplit model's by {check.difference:.2g} of their "
            f"largest value, and rounding explains {check.tolerance:g}. Check that the model draws "
            "no random numbers, and that all hosts compute with the same precision.",
            report.frames,
        )
