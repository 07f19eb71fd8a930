"""`latpred devices` and `latpred devices rules`."""

from typing import Annotated

import typer

from latpred.api import profiling
from latpred.cli import flags
from latpred.cli.output import print_json
from latpred.errors import UsageError
from latpred.report.profile_tables import show_devices, show_rules
from latpred.report.terminal import say, warn

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def devices(context: typer.Context, as_json: flags.Json = False) -> None:
    """List the profiled devices, or a device's fusion rules."""
    if context.invoked_subcommand is not None:
        context.obj = as_json
        return
    summaries = profiling.devices(on_damaged=lambda error: warn([str(error)]))
    if as_json:
        print_json({"devices": [summary.to_dict() for summary in summaries]})
    elif summaries:
        show_devices(summaries)
    else:
        say("No device is profiled. Start with: latpred profile --device local")
    for summary in summaries:
        warn(summary.warnings, summary.name)


@app.command()
def rules(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The device.")] = None,
    device: Annotated[str | None, typer.Option(metavar="NAME", help="The same as NAME.")] = None,
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    as_json: flags.Json = False,
) -> None:
    """List a profile's fusion rules with their evidence."""
    if (name is None) == (device is None):
        raise UsageError("Name one device, as in: latpred devices rules local")
    found = profiling.rules(
        name or device or "", runtime=runtime, provider=provider, threads=threads
    )
    if as_json or context.obj:
        print_json({"rules": [vars(rule) for rule in found]})
    else:
        show_rules(found)
