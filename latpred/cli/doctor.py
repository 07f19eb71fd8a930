"""`latpred doctor`."""

import typer

from latpred.api import profiling
from latpred.cli import flags
from latpred.cli.grouped_help import grouped
from latpred.cli.output import print_json
from latpred.report.profile_tables import show_checks

COMMAND = grouped({"device": "Target", "host": "Reaching the device", "as_json": "Results"})


def doctor(
    device: flags.Device = "local",
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    host: flags.Host = None,
    port: flags.Port = None,
    ssh_config: flags.SshConfig = None,
    python: flags.Python = None,
    install: flags.Install = False,
    adb: flags.Adb = None,
    benchmark_model: flags.BenchmarkModel = None,
    as_json: flags.Json = False,
) -> None:
    """Check a device, and say how to fix each fault."""
    checks = profiling.doctor(
        device,
        runtime=runtime,
        provider=provider,
        threads=threads,
        host=host,
        port=port,
        ssh_config=ssh_config,
        python=python,
        install=install,
        adb=adb,
        benchmark_model=benchmark_model,
        progress=True,
    )
    usable = all(check.status != "failed" for check in checks)
    if as_json:
        print_json({"device": device, "ok": usable, "checks": [vars(check) for check in checks]})
    else:
        show_checks(checks)
    if not usable:
        raise typer.Exit(1)
