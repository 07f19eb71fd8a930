"""`latpred compare`."""

from typing import Annotated

import typer

from latpred.api import comparing
from latpred.cli import flags, gates
from latpred.cli.grouped_help import grouped
from latpred.cli.output import show_result
from latpred.report.comparison_tables import show_comparison
from latpred.report.terminal import note

COMMAND = grouped(
    {
        "device": "Target",
        "max_slowdown": "Limits (the last two are on NEW)",
        "statistic": "Prediction",
        "shape": "Models",
        "markdown": "Results",
    }
)
Old = Annotated[
    str, typer.Argument(metavar="OLD", help="The model before the change: a file or a zoo name.")
]
New = Annotated[str, typer.Argument(metavar="NEW", help="The model after it.")]
Markdown = Annotated[
    str | None, typer.Option(metavar="FILE", help="Save a summary for a pull request, as .md.")
]


def compare(
    old: Old,
    new: New,
    device: flags.Device,
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    max_slowdown: gates.MaxSlowdown = None,
    max_latency: gates.MaxLatency = None,
    max_memory: gates.MaxMemory = None,
    statistic: flags.Statistic = None,
    method: flags.Method = "kernel",
    uncalibrated: flags.Uncalibrated = False,
    load: flags.Load = None,
    shape: flags.Shape = None,
    value: flags.Value = None,
    signature: flags.Signature = None,
    prompt_tokens: flags.PromptTokens = None,
    context_tokens: flags.ContextTokens = None,
    precision: flags.WhatIfPrecision = None,
    markdown: Markdown = None,
    as_json: flags.Json = False,
) -> None:
    """Show which changes made a model slower or faster."""
    result = comparing.compare(
        old,
        new,
        device,
        runtime=runtime,
        provider=provider,
        threads=threads,
        method=method,
        statistic=statistic,
        calibrated=not uncalibrated,
        load=load,
        shapes=flags.parse_shapes(shape),
        values=flags.parse_values(value),
        signature=signature,
        precision=precision,
        prompt_tokens=prompt_tokens,
        context_tokens=context_tokens,
        max_slowdown=max_slowdown,
        max_latency=max_latency,
        max_memory=max_memory,
        markdown=markdown,
    )
    show_result(result, as_json, show_comparison)
    if markdown is not None:
        note(f"Wrote {markdown}")
    gates.enforce(("", check) for check in result.limits)
