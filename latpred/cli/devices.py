"""`latpred devices`, and its `rules`, `export`, `import` and `remove`."""

from typing import Annotated

import typer

from latpred.api import managing
from latpred.cli import flags
from latpred.cli.output import ask, can_ask, print_json, show_removed
from latpred.errors import UsageError
from latpred.report.profile_tables import show_devices, show_rules
from latpred.report.terminal import say, warn

app = typer.Typer(rich_markup_mode=None)

Name = Annotated[str | None, typer.Argument(metavar="[NAME]", help="The device.")]
SameName = Annotated[str | None, typer.Option(metavar="NAME", help="The same as NAME.")]


def _one_device(name: str | None, device: str | None, context: typer.Context) -> str:
    if (name is None) == (device is None):
        raise UsageError(f"Name one device, as in: latpred devices {context.info_name} local")
    return name or device or ""


@app.callback(invoke_without_command=True)
def devices(context: typer.Context, as_json: flags.Json = False) -> None:
    """List, share or remove profiles, or show their fusion rules."""
    if context.invoked_subcommand is not None:
        context.obj = as_json
        return
    summaries = managing.devices(on_damaged=lambda error: warn([str(error)]))
    if as_json:
        print_json({"devices": [summary.to_dict() for summary in summaries]})
    else:
        show_devices(summaries)
        if all(summary.shipped for summary in summaries):
            say("\nNo device of yours is profiled. Start with: latpred profile --device local")
    for summary in summaries:
        if not summary.shipped or summary.calibrated:  # the table says which are estimates
            warn(summary.warnings, summary.name)


@app.command()
def rules(
    context: typer.Context,
    name: Name = None,
    device: SameName = None,
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    as_json: flags.Json = False,
) -> None:
    """List a profile's fusion rules with their evidence and confidence."""
    chosen = _one_device(name, device, context)
    found = managing.rules(chosen, runtime=runtime, provider=provider, threads=threads)
    label, caveats = managing.describe_choice(chosen, runtime, provider, threads)
    if as_json or context.obj:
        print_json({"profile": label, "rules": [vars(rule) for rule in found]})
    else:
        say(f"The rules of {label}.\n")
        show_rules(found)
    warn(caveats)


@app.command()
def export(
    context: typer.Context,
    name: Name = None,
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="Where to write.")] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="The same as FILE.")] = None,
    device: SameName = None,
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    as_json: flags.Json = False,
) -> None:
    """Write a profile as one file."""
    if file is not None and out is not None:
        warn(["The file is named twice, and --out counts. Leave out one of the two."])
    if device is not None and file is None and out is None:
        name, file = None, name
    chosen, target = _one_device(name, device, context), {"runtime": runtime, "provider": provider}
    path = managing.export_profile(chosen, out or file, threads=threads, **target)
    label, caveats = managing.describe_choice(chosen, runtime, provider, threads)
    if as_json or context.obj:
        print_json({"path": str(path), "profile": label})
    else:
        say(f"Wrote {label} to {path}")
    warn(caveats)


@app.command("import")
def import_(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="An exported profile.")],
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its name here. Default: its own.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a profile for the same target.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Store an exported profile."""
    summary = managing.import_profile(file, device, replace=replace)
    if as_json or context.obj:
        print_json(summary.to_dict())
    else:
        show_devices([summary])
    warn(summary.warnings)
    if summary.name == "local":
        warn([f"`local` now stands for {summary.cpu}. --device NAME gives it another name."])


@app.command()
def remove(
    context: typer.Context,
    name: Name = None,
    device: SameName = None,
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Delete a device's profiles, measurements and address."""
    chosen = _one_device(name, device, context)
    if not yes and can_ask() and not ask(f"Delete the profiles and measurements of '{chosen}'?"):
        raise typer.Exit(1)
    removed = managing.remove_device(chosen, runtime=runtime, provider=provider, threads=threads)
    show_removed(removed, as_json or context.obj)
