"""`latpred sweep`."""

import re
from typing import Annotated

import numpy as np
import typer

from latpred.api import partitioning
from latpred.cli import flags
from latpred.cli import image_flags as images
from latpred.cli import placing_flags as placing
from latpred.cli.grouped_help import grouped
from latpred.cli.output import show_result
from latpred.errors import UsageError
from latpred.placement.cluster import parse_rate
from latpred.placement.sweep import WHOLE
from latpred.report.plan_table import show_sweep

_STEPS, _MOST_WHOLE = 13, 1000
COMMAND = grouped(
    {
        "cluster": "Hosts",
        "vary": "Sweep",
        "objective": "Goal and constraints",
        "encoding": "Encodings and samples",
        "power": "Hosts' power and profiles",
        "shape": "Model",
        "plot": "Results",
    }
)


def sweep(
    model: placing.Model = None,
    cluster: placing.Cluster = None,
    problem: placing.Problem = None,
    device: placing.Device = None,
    server: placing.Server = None,
    link: placing.Link = None,
    vary: Annotated[
        str, typer.Option(metavar="WHAT", help="What to vary: bandwidth, speed, hosts or cuts.")
    ] = "bandwidth",
    over: Annotated[
        str | None,
        typer.Option(
            metavar="VALUES", help="The values to try, as in 1mbps..1gbps, 1..6 or 0.5,1,2."
        ),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose speed or links vary, or which to copy."),
    ] = None,
    objective: placing.Objective = "latency",
    max_cuts: placing.MaxCuts = None,
    time_limit: placing.TimeLimit = "1s",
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
    plot: flags.Plot = None,
    report: flags.Report = None,
    as_json: flags.Json = False,
) -> None:
    """Show how the best plan changes with the links or hosts."""
    points = None if over is None else _parse_values(over, vary.strip().lower())
    result = partitioning.sweep(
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
        vary=vary,
        over=points,
        host=host,
        plot=plot,
        report=report,
    )
    show_result(result, as_json, show_sweep)


def _parse_values(text: str, vary: str) -> list[float]:
    def number(part: str) -> float:
        if vary == "bandwidth" and "bps" in part.lower():
            return parse_rate(part, "--over")
        if not re.fullmatch(r"\s*(\d{1,12}\.?\d*|\.\d+)\s*", part):
            raise UsageError(f"--over cannot be '{text}'. Write it as 1mbps..1gbps, 1..6 or 1,2,4.")
        return float(part)

    if ".." not in text:
        return list(map(number, text.split(",")))
    low, high = sorted(map(number, text.split("..", 1)))
    if vary in WHOLE:
        return list(range(int(low), int(min(high, low + _MOST_WHOLE)) + 1))
    return [float(f"{x:.3g}") for x in np.geomspace(low, high, _STEPS)] if low else [low]
