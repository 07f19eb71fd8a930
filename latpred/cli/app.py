"""The commands of `latpred`."""

import io
import sys
from typing import Annotated

import typer

from latpred.cli import (
    calibrate,
    compare,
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
from latpred.cli.grouped_help import grouped, grouped_commands
from latpred.version import __version__

_HEADINGS = {
    "predict": "Predict (needs no device)",
    "profile": "Measure a device",
    "partition": "Plan a split",
    "split": "Run a split",
    "plan-training": "Train across clients",
    "zoo": "List and share",
}
_MODULES = (
    *(predict, compare),
    *(profile, measure, evaluate, calibrate, suggest, doctor),
    *(partition, sweep, place),
    *(split, run, generate, links, worker),
    *(plan_training, train),
    zoo,
)

app = typer.Typer(
    cls=grouped_commands(_HEADINGS),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# A module's command has its name. One with many flags groups them with a class of its own.
for module in _MODULES:
    command = getattr(module, module.__name__.rpartition(".")[2])
    app.command(cls=getattr(module, "COMMAND", grouped({})))(command)
app.add_typer(devices.app, name="devices", cls=grouped_commands({}))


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

    \b
    Start with:            latpred predict zoo:mobilenet_v2 --device all
    For your own machine:  latpred profile --device local
    For a command's flags: latpred predict --help
    """


def run_command() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="latpred")
