"""`latpred calibrate`."""

from typing import Annotated

import typer

from latpred.api import calibrating
from latpred.cli import flags
from latpred.cli.grouped_help import grouped
from latpred.cli.output import print_json, show_removed
from latpred.errors import UsageError
from latpred.report.profile_tables import show_calibration
from latpred.report.terminal import warn

COMMAND = grouped(
    {"device": "Target", "csv": "Calibration", "shape": "Models", "as_json": "Results"}
)


def calibrate(
    device: flags.Device,
    models: Annotated[
        list[str] | None, typer.Argument(metavar="[MODEL]...", help="Models to measure.")
    ] = None,
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    csv: Annotated[
        str | None, typer.Option(metavar="FILE", help="Known times: columns model and latency_ms.")
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Delete the calibration.")] = False,
    duration: flags.Duration = None,
    shape: flags.Shape = None,
    value: flags.Value = None,
    signature: flags.Signature = None,
    as_json: flags.Json = False,
) -> None:
    """Correct a profile with a few of your own models."""
    if reset:
        if models or csv:
            raise UsageError("--reset takes no models. Run it alone, then calibrate again.")
        target = {"runtime": runtime, "provider": provider}
        show_removed(calibrating.reset_calibration(device, threads=threads, **target), as_json)
        return
    if csv is None and models and len(models) == 1 and models[0].lower().endswith(".csv"):
        csv, models = models[0], []
    summary = calibrating.calibrate(
        models or [],
        device,
        csv=csv,
        runtime=runtime,
        provider=provider,
        threads=threads,
        duration=duration,
        shapes=flags.parse_shapes(shape),
        values=flags.parse_values(value),
        signature=signature,
        progress=True,
    )
    if as_json:
        print_json(summary.to_dict())
    else:
        show_calibration(summary)
    warn(summary.warnings)
