"""`latpred split`."""

from typing import Annotated

import typer

from latpred.api import splitting
from latpred.cli import flags
from latpred.cli.output import show_result
from latpred.report.run_tables import show_split


def split(
    model: flags.OneModel,
    plan: Annotated[
        str, typer.Option(metavar="FILE", help="A plan, as `partition --json` printed it.")
    ],
    out: Annotated[str, typer.Option(metavar="FOLDER", help="Where to put the stages.")],
    shape: flags.Shape = None,
    value: flags.Value = None,
    signature: flags.Signature = None,
    as_json: flags.Json = False,
) -> None:
    """Write a standalone model file for each stage of a plan."""
    shapes, values = flags.parse_shapes(shape), flags.parse_values(value)
    show_result(
        splitting.split(model, plan, out, shapes=shapes, values=values, signature=signature),
        as_json,
        show_split,
    )
