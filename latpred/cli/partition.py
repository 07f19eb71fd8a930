"""`latpred partition`."""

import gc
from functools import partial
from typing import Annotated

import typer

from latpred.api import partitioning
from latpred.cli import flags
from latpred.cli import image_flags as images
from latpred.cli import placing_flags as placing
from latpred.cli.grouped_help import grouped
from latpred.cli.output import show_result
from latpred.errors import UsageError
from latpred.report.plan_table import show_plan

COMMAND = grouped(
    {
        "cluster": "Hosts",
        "objective": "Goal and constraints",
        "encoding": "Encodings and samples",
        "power": "Hosts' power and profiles",
        "shape": "Model",
        "frame_rate": "Further requirements",
        "save_problem": "Results",
    }
)


def partition(
    model: placing.Model = None,
    cluster: placing.Cluster = None,
    problem: placing.Problem = None,
    device: placing.Device = None,
    server: placing.Server = None,
    link: placing.Link = None,
    objective: placing.Objective = "latency",
    max_cuts: placing.MaxCuts = None,
    time_limit: placing.TimeLimit = "10s",
    solver: placing.Solver = "auto",
    pin: placing.Pin = None,
    forbid: placing.Forbid = None,
    keep_input: placing.KeepInput = False,
    encoding: placing.Encoding = None,
    input_encoding: placing.InputEncoding = None,
    inputs: placing.Samples = None,
    resize: images.Resize = None,
    channels: images.Channels = None,
    normalize: images.Normalize = None,
    mean: images.Mean = None,
    std: images.Std = None,
    power: placing.Power = None,
    load: placing.Load = None,
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    method: placing.Method = None,
    statistic: placing.Statistic = None,
    shape: flags.Shape = None,
    value: flags.Value = None,
    signature: flags.Signature = None,
    prompt_tokens: flags.PromptTokens = None,
    context_tokens: flags.ContextTokens = None,
    precision: flags.BuiltPrecision = None,
    frame_rate: Annotated[
        float | None, typer.Option(metavar="N", help="Frames a second that it must keep up with.")
    ] = None,
    exits: Annotated[
        list[str] | None,
        typer.Option(
            "--exit",
            metavar="OUTPUT=ACCURACY",
            help="An early exit to choose from, with its accuracy. Repeatable.",
        ),
    ] = None,
    deadline: Annotated[
        str | None, typer.Option(metavar="TIME", help="The longest latency allowed, such as 50ms.")
    ] = None,
    upload_order: Annotated[
        bool, typer.Option("--upload-order", help="Plan how to send the weights to the servers.")
    ] = False,
    save_problem: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the problem as JSON.")
    ] = None,
    all_cuts: Annotated[
        bool, typer.Option("--all-cuts", help="List every single cut, and not only the best few.")
    ] = False,
    plot: flags.Plot = None,
    report: flags.Report = None,
    as_json: flags.Json = False,
) -> None:
    """Choose which host runs each part of a model."""
    gc.set_threshold(50_000)  # scanning a large model's objects took a quarter of the time
    plan = partitioning.partition(
        model,
        cluster,
        problem=problem,
        device=device,
        server=server,
        link=link,
        runtime=runtime,
        provider=provider,
        threads=threads,
        method=method,
        statistic=statistic,
        power=power,
        load=load,
        shapes=flags.parse_shapes(shape),
        values=flags.parse_values(value),
        signature=signature,
        prompt_tokens=prompt_tokens,
        context_tokens=context_tokens,
        precision=precision,
        pin=placing.parse_rules(pin, "--pin"),
        forbid=placing.parse_rules(forbid, "--forbid"),
        keep_input=keep_input,
        encoding=encoding,
        input_encoding=input_encoding,
        inputs=inputs,
        resize=resize,
        channels=channels,
        normalize=normalize,
        mean=mean,
        std=std,
        objective=objective,
        max_cuts=max_cuts,
        time_limit=time_limit,
        solver=solver,
        frame_rate=frame_rate,
        exits=_parse_exits(exits),
        deadline=deadline,
        upload_order=upload_order,
        save_problem=save_problem,
        plot=plot,
        report=report,
    )
    show_result(plan, as_json, partial(show_plan, all_cuts=all_cuts))


def _parse_exits(settings: list[str] | None) -> dict[str, float]:
    accuracies = {}
    for setting in settings or ():
        output, _, text = setting.rpartition("=")
        try:
            accuracies[output] = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
        except ValueError:
            raise UsageError(f"--exit cannot be '{setting}'. Write it as early=0.71.") from None
    return accuracies
