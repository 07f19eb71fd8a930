"""`latpred suggest`."""

from typing import Annotated

import typer

from latpred.api import suggesting
from latpred.cli import flags
from latpred.cli.output import show_result
from latpred.errors import UsageError
from latpred.profiler.times_folder import Suggestion
from latpred.report.terminal import megabytes, say, show_table

Among = Annotated[
    list[str] | None,
    typer.Option(metavar="MODEL...", help="Choose among your own models, or all in a folder."),
]
MoreAmong = Annotated[
    list[str] | None, typer.Argument(metavar="[MODEL]...", help="More models for --among.")
]


def suggest(
    out: Annotated[str, flags.described("FOLDER", "Where the models and times.csv go.")],
    more: MoreAmong = None,
    count: Annotated[int, flags.described("N", "How many models to time.")] = 10,
    runtime: flags.Runtime = None,
    like: Annotated[str | None, flags.described("DEVICE", "A device that resembles yours.")] = None,
    among: Among = None,
    precision: Annotated[str | None, flags.described("NAME", "float32 or int8.")] = None,
    shape: flags.Shape = None,
    value: flags.Value = None,
    as_json: flags.Json = False,
) -> None:
    """Write a few models for you to time on a device by hand.

    Then `latpred profile --from-times` makes a profile of their times.
    """
    if more and not among:
        raise UsageError(f"Put --among before the models to choose from, such as {more[0]}.")
    result = suggesting.suggest(
        out,
        count=count,
        runtime=runtime,
        like=like,
        among=[*among, *(more or ())] if among else None,
        precision=precision,
        shapes=flags.parse_shapes(shape),
        values=flags.parse_values(value),
    )
    show_result(result, as_json, _show)


def _show(result: Suggestion) -> None:
    say(f"The {len(result.models)} models to time, the most useful first:\n", "bold")
    rows = [
        [x.name if x.parent == result.csv.parent else str(x), megabytes(x.stat().st_size)]
        for x in result.models
    ]
    show_table(["Model", ">MB"], rows)
    say("\n1. Time one inference of each on your device, warmed up and all in the same way.")
    say(f"2. Fill in the milliseconds in {result.csv}")
    say(f"3. Choose a NAME for the device, and run: {result.command}")
    if "--runtime" not in result.command and "--like" not in result.command:
        say("   If ONNX Runtime or OpenVINO ran them, say so there with --runtime.")
