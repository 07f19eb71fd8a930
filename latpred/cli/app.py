"""The commands of `latpred`."""

import io
import sys
from typing import Annotated

import typer

from latpred.cli import (
    calibrate,
    devices,
    doctor,
    evaluate,
    generate,
    links,
    measure,
    partition,
    place,
    plan_training,
    predict,
    profile,
    run,
    split,
    suggest,
    sweep,
    train,
    worker,
    zoo,
)
from latpred.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (profile.profile, predict.predict, measure.measure, evaluate.evaluate):
    app.command()(command)
for other in (calibrate.calibrate, suggest.suggest, partition.partition, sweep.sweep, place.place):
    app.command()(other)
for running in (split.split, run.run, generate.generate, links.links, worker.worker):
    app.command(cls=run.COMMAND if running is run.run else None)(running)
for last in (plan_training.plan_training, train.train, doctor.doctor, zoo.zoo):
    app.command()(last)
app.add_typer(devices.app, name="devices")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"latpred {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Predict how long a neural network takes on a device, and where to split it.

    Start with: latpred profile --device local
    """


def run_command() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="latpred")
