"""The arguments and flags of the commands that plan."""

from typing import Annotated

import typer

from latpred.cli.flags import described
from latpred.errors import UsageError

_HOST = "a profiled device, a what-if speed such as 5gflops, or a CSV file of layers' times."

Model = Annotated[
    str | None, typer.Argument(metavar="[MODEL]", help="A model file or a zoo name, as in predict.")
]
Cluster = Annotated[str | None, described("FILE", "A cluster file.")]
RequiredCluster = Annotated[str, described("FILE", "A cluster file.")]
Timeout = Annotated[
    str, described("TIME", "How long a worker may be silent before it counts as gone.")
]
EmulateLinks = Annotated[
    bool,
    typer.Option(
        "--emulate-links", help="Slow local workers to the cluster file's bandwidths and delays."
    ),
]
PlanFile = Annotated[str | None, described("FILE", "A plan, as `partition --json` printed it.")]
Problem = Annotated[str | None, described("FILE", "A problem file, in place of a model and hosts.")]
Device = Annotated[str | None, described("HOST", f"Where inputs appear: {_HOST}")]
Server = Annotated[str | None, described("HOST", f"The other host: {_HOST}")]
Link = Annotated[str | None, described("SPEED", "3g, lte, wifi, or a rate such as 20mbps.")]
Method = Annotated[
    str | None, described("NAME", "How to predict the hosts' times. Default: kernel.")
]
Statistic = Annotated[
    str | None, described("NAME", "Which predicted time to plan with: best, mean (default) or p90.")
]
Power = Annotated[
    str | None, described("WATTS", "The device's power while it computes, as in 3.5w.")
]
Load = Annotated[str | None, described("LOAD", "The server's load, as in predict: 50%, or live.")]
Pin = Annotated[list[str] | None, described("LAYER=HOST", "Run these layers there. * is any text.")]
Forbid = Annotated[list[str] | None, described("LAYER=HOST", "Do not run these layers there.")]
KeepInput = Annotated[
    bool, typer.Option("--keep-input", help="The raw input must not leave its host.")
]
Encoding = Annotated[
    str | None,
    described(
        "NAME", "The lossiest encoding allowed between stages: raw (default), float16 or int8."
    ),
]
InputEncoding = Annotated[
    str | None,
    described("NAME", "The lossiest encoding allowed for the input: raw (default), uint8 or jpeg."),
]
Samples = Annotated[
    list[str] | None,
    described("PATH", "Images, a folder, a video or arrays, to take encoded sizes from."),
]
Objective = Annotated[str, described("GOAL", "What to optimise: latency, throughput or energy.")]
MaxCuts = Annotated[int | None, described("N", "Change host at most this often along the model.")]
TimeLimit = Annotated[str, described("TIME", "How long to search for a plan.")]
Solver = Annotated[
    str,
    described(
        "NAME",
        "auto prefers fewer cuts if more would gain less than the predictions' uncertainty. These "
        "do not: exact, single-cut, min-cut, shortest-path, branch-and-bound, dynamic-programming, "
        "local-search and highs.",
    ),
]


def parse_rules(settings: list[str] | None, flag: str) -> dict[str, list[str]]:
    """The hosts by pattern of layers' names."""
    rules: dict[str, list[str]] = {}
    for setting in settings or ():
        pattern, _, host = setting.rpartition("=")
        if not pattern or not host:
            raise UsageError(f"{flag} cannot be '{setting}'. Write it as 'conv*=camera'.")
        rules.setdefault(pattern, []).append(host)
    return rules
