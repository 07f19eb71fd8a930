"""`latpred evaluate`."""

from typing import Annotated

import typer

from latpred.api import measuring
from latpred.cli import flags
from latpred.cli.grouped_help import grouped
from latpred.cli.output import fail_on, print_json
from latpred.report.evaluation_tables import show_evaluation
from latpred.report.terminal import warn

COMMAND = grouped(
    {
        "device": "Target",
        "training": "Predicting and measuring",
        "shape": "Models",
        "plot": "Results",
    }
)


def evaluate(
    models: flags.Models,
    device: flags.Device,
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    training: flags.Training = False,
    batch: flags.Batch = None,
    method: flags.Method = "kernel",
    uncalibrated: flags.Uncalibrated = False,
    duration: flags.Duration = None,
    statistic: flags.Statistic = None,
    load: flags.Load = None,
    shape: flags.Shape = None,
    value: flags.Value = None,
    signature: flags.Signature = None,
    prompt_tokens: flags.PromptTokens = None,
    context_tokens: flags.ContextTokens = None,
    precision: flags.BuiltPrecision = None,
    plot: flags.Plot = None,
    nn_meter_budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Also try nn-Meter's recipe, measuring for this long."),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Measure models and compare them with their predictions."""
    evaluation = measuring.evaluate(
        models,
        device,
        runtime=runtime,
        provider=provider,
        threads=threads,
        training=training,
        batch=batch,
        method=method,
        calibrated=not uncalibrated,
        duration=duration,
        load=load,
        statistic=statistic,
        shapes=flags.parse_shapes(shape),
        values=flags.parse_values(value),
        signature=signature,
        prompt_tokens=prompt_tokens,
        context_tokens=context_tokens,
        precision=precision,
        plot=plot,
        nn_meter_budget=nn_meter_budget,
        on_error="return",
        progress=True,
    )
    if as_json:
        print_json(evaluation.to_dict())
    else:
        show_evaluation(evaluation)
    warn(evaluation.warnings)
    fail_on(evaluation.errors)
