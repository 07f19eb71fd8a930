"""`latpred predict`."""

from itertools import chain
from typing import Annotated

import typer

from latpred.api.predicting import predict_each
from latpred.api.reporting import write_csv, write_report
from latpred.cli import flags
from latpred.cli.gates import MaxLatency, MaxMemory, enforce
from latpred.cli.grouped_help import grouped
from latpred.cli.output import print_json, show_by_kind, show_problems
from latpred.errors import LatpredError
from latpred.files import check_output_path
from latpred.profiles.prediction import Prediction, without_kernels
from latpred.profiles.ranking import RankedPrediction
from latpred.profiles.training_step import TrainingPrediction
from latpred.report.advice import show_advice
from latpred.report.charts import check_plot_path
from latpred.report.latency_tables import show_prediction, show_predictions
from latpred.report.page import MOST_DETAILED
from latpred.report.ranking import MOST_CHARTS, plot_predictions, show_rankings, warn_of_rankings
from latpred.report.step_tables import show_steps
from latpred.report.terminal import note, say
from latpred.report.token_tables import show_decoder, show_decoders

COMMAND = grouped(
    {
        "device": "Target",
        "training": "Prediction",
        "shape": "Model",
        "max_latency": "Limits",
        "kernels": "Results",
    }
)

Devices = Annotated[
    list[str],
    typer.Option(
        metavar="NAME", help="`local` is this machine, and `all` ranks the devices. Repeatable."
    ),
]
Jobs = Annotated[int, typer.Option(metavar="N", help="Processes to use; -1 is one for each core.")]


def predict(
    models: flags.Models,
    device: Devices,
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    training: flags.Training = False,
    batch: flags.Batch = None,
    method: flags.Method = "kernel",
    uncalibrated: flags.Uncalibrated = False,
    statistic: flags.Statistic = None,
    load: flags.Load = None,
    jobs: Jobs = 1,
    shape: flags.Shape = None,
    value: flags.Value = None,
    signature: flags.Signature = None,
    prompt_tokens: flags.PromptTokens = None,
    context_tokens: flags.ContextTokens = None,
    precision: flags.WhatIfPrecision = None,
    max_latency: MaxLatency = None,
    max_memory: MaxMemory = None,
    kernels: Annotated[bool, typer.Option("--kernels", help="List every kernel.")] = False,
    advice: Annotated[
        bool,
        typer.Option(
            "--advice", help="List changes that would make it faster, with each one's gain."
        ),
    ] = False,
    csv: Annotated[str | None, typer.Option(metavar="FILE", help="Save a table.")] = None,
    report: flags.Report = None,
    plot: flags.Plot = None,
    as_json: flags.Json = False,
) -> None:
    """Predict how long models take on a profiled device.

    A folder stands for all the models in it. `latpred devices` lists the devices, and
    `latpred zoo` the built-in models.
    """
    for path, *suffixes in ((csv, ".csv"), (report, ".html", ".htm")):
        if path is not None:
            check_output_path(path, *suffixes)
    chart = None if plot is None else check_plot_path(plot)
    streams = [
        predict_each(
            models,
            name,
            runtime=runtime,
            provider=provider,
            threads=threads,
            training=training,
            batch=batch,
            method=method,
            calibrated=not uncalibrated,
            load=load,
            statistic=statistic,
            shapes=flags.parse_shapes(shape),
            values=flags.parse_values(value),
            signature=signature,
            prompt_tokens=prompt_tokens,
            context_tokens=context_tokens,
            precision=precision,
            by_context=bool(plot or report),
            on_error="return",
            jobs=jobs,
            max_latency=max_latency,
            max_memory=max_memory,
            advice=advice,
        )
        for name in dict.fromkeys(device)
    ]
    good: list[Prediction] = []
    errors: dict[str, LatpredError] = {}  # a bad file is bad for every device
    for result in chain(*streams):
        if isinstance(result, LatpredError):
            errors.setdefault(str(result), result)
            continue
        if as_json:
            print_json(result.to_dict())
        is_detailed = len(good) < MOST_DETAILED or (kernels and not as_json)
        good.append(result if is_detailed else without_kernels(result))
    for path, write in ((csv, write_csv), (report, write_report)):
        if path is not None and good:
            write(good, path)
            note(f"Wrote {path}")
    if chart is not None and good:
        plot_predictions(good, chart)
        drawn = good if all(x.by_context for x in good) else {x.model for x in good}
        is_cut = len(drawn) > MOST_CHARTS
        note(f"Wrote {plot}" + f", with the first {MOST_CHARTS} models" * is_cut)
    ranked = [x for x in good if isinstance(x, RankedPrediction)]
    others = [x for x in good if not isinstance(x, RankedPrediction)]
    if not as_json and not (csv and len(good) > MOST_DETAILED):
        _show(good if kernels else others, kernels)
        show_advice(others)
        if len(good) == len(others) == 1 and method == "kernel" and not (advice or training):
            say("\n--advice lists changes that would make it faster.", "dim")
        if ranked:
            if kernels or others:
                say()
            show_rankings(ranked)
    warn_of_rankings(ranked)
    results: list[Prediction | LatpredError] = [*others, *errors.values()]
    show_problems(results)
    names_profile = len({x.profile for x in good}) > 1
    enforce(
        ((x.model + f" on {x.profile}" * names_profile) * (len(good) > 1), check)
        for x in good
        for check in x.limits
    )


def _show(predictions: list[Prediction], every_kernel: bool) -> None:
    if steps := [x for x in predictions if isinstance(x, TrainingPrediction)]:
        show_steps(steps, every_kernel)
        return
    if len(predictions) > 1 and not every_kernel:
        show_by_kind(predictions, show_predictions, show_decoders)
        return
    for index, prediction in enumerate(predictions):
        if index:
            say()
        (show_decoder if prediction.token_step else show_prediction)(prediction, every_kernel)
