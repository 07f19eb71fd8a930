"""`latpred predict`."""

from typing import Annotated

import typer

from latpred.api.predicting import predict_many
from latpred.cli import flags
from latpred.cli.output import show_results
from latpred.predictors.prediction import Prediction
from latpred.report.latency_tables import show_prediction, show_predictions
from latpred.report.terminal import say


def predict(
    models: flags.Models,
    device: flags.Device,
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    method: flags.Method = "kernel",
    uncalibrated: flags.Uncalibrated = False,
    shape: flags.Shape = None,
    value: flags.Value = None,
    kernels: Annotated[bool, typer.Option("--kernels", help="List every kernel.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Predict how long models take on a profiled device."""

    def show(predictions: list[Prediction]) -> None:
        if len(predictions) > 1 and not kernels:
            show_predictions(predictions)
            return
        for index, prediction in enumerate(predictions):
            if index:
                say()
            show_prediction(prediction, kernels)

    results = predict_many(
        models,
        device,
        runtime=runtime,
        provider=provider,
        threads=threads,
        method=method,
        calibrated=not uncalibrated,
        shapes=flags.parse_shapes(shape),
        values=flags.parse_values(value),
        on_error="return",
    )
    show_results(results, as_json, show)
