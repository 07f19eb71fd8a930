"""`latpred profile`."""

from typing import Annotated

import typer

from latpred.api import profiling
from latpred.cli import flags
from latpred.cli.grouped_help import grouped
from latpred.cli.main import INTERRUPTED
from latpred.cli.output import ask, can_ask, print_json
from latpred.errors import UsageError
from latpred.report.profile_tables import show_profile, show_refresh
from latpred.report.terminal import note, say, warn

COMMAND = grouped(
    {
        "device": "Target",
        "host": "Reaching the device",
        "budget": "Measuring",
        "first_models": "For your own models",
        "from_times": "From times alone",
        "shape": "Models",
        "as_json": "Results",
    }
)


def profile(
    device: flags.Device,
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    training: flags.Training = False,
    host: flags.Host = None,
    port: flags.Port = None,
    ssh_config: flags.SshConfig = None,
    python: flags.Python = None,
    install: flags.Install = False,
    adb: flags.Adb = None,
    benchmark_model: flags.BenchmarkModel = None,
    budget: Annotated[
        str, typer.Option(metavar="TIME", help="How long the whole command takes.")
    ] = "10m",
    refresh: Annotated[
        bool,
        typer.Option("--refresh", help="Only measure the device's present speed again, in 30s."),
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Start a new series. The old measurements are kept.")
    ] = False,
    under_load: Annotated[
        bool, typer.Option("--under-load", help="Learn how other work slows it, for --load.")
    ] = False,
    evidence: Annotated[
        str | None,
        typer.Option(
            metavar="KIND", help="Detect fusion from the `executed` graph or by `timing`."
        ),
    ] = None,
    first_models: Annotated[
        list[str] | None,
        typer.Option("--for", metavar="MODEL...", help="Concentrate on these models' kernels."),
    ] = None,
    more_models: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    missing: Annotated[
        bool,
        typer.Option("--missing", help="With --for: time only their unknown kernels, quickly."),
    ] = False,
    from_times: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Fit a profile to the times in this CSV file, and measure nothing."
        ),
    ] = None,
    like: Annotated[
        str | None,
        typer.Option(metavar="DEVICE", help="A profiled device that resembles this one."),
    ] = None,
    statistic: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What those times are: best, mean (default) or p90."),
    ] = None,
    shape: flags.Shape = None,
    value: flags.Value = None,
    signature: flags.Signature = None,
    as_json: flags.Json = False,
) -> None:
    """Measure a device once, to predict any model for it."""
    if more_models and not first_models:
        raise UsageError(f"Unexpected argument '{more_models[0]}'. Put --for before a model.")
    try:
        summary = profiling.profile(
            device,
            runtime=runtime,
            provider=provider,
            threads=threads,
            training=training,
            budget=budget,
            fresh=fresh,
            refresh=refresh,
            missing=missing,
            from_times=from_times,
            like=like,
            statistic=statistic,
            signature=signature,
            under_load=under_load,
            evidence=evidence,
            models=[*(first_models or ()), *(more_models or ())],
            shapes=flags.parse_shapes(shape),
            values=flags.parse_values(value),
            host=host,
            port=port,
            ssh_config=ssh_config,
            python=python,
            install=install or (can_ask() and ask),
            adb=adb,
            benchmark_model=benchmark_model,
            progress=True,
        )
    except KeyboardInterrupt:
        kept = "The measurements so far are kept: run the same command to resume."
        note(f"Interrupted. {'The profile is as it was.' if refresh or from_times else kept}")
        raise typer.Exit(INTERRUPTED) from None
    if as_json:
        print_json(summary.to_dict())
    elif missing:
        say(
            f"The profile of '{summary.name}' on {summary.runtime} now holds "
            f"{summary.timed_kernels} kernel(s) of your models. Predict again."
        )
    else:
        (show_refresh if refresh else show_profile)(summary)
    warn(summary.warnings)
