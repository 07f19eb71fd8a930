"""`latpred train`."""

from typing import Annotated

import typer

from latpred.api import training
from latpred.api.batches import USUAL_BATCH
from latpred.cli import flags
from latpred.cli.flags import described
from latpred.cli.output import show_result
from latpred.report.terminal import note
from latpred.report.training_tables import show_training
from latpred.training.schemes import SCHEMES

_INTERRUPTED = 130


def train(
    context: typer.Context,
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A zoo name, or package.module:factory.")
    ],
    scheme: Annotated[str, described("NAME", f"{', '.join(SCHEMES)}.")],
    data: Annotated[
        list[str], described("PATH", "IDX files' folder, or an .npz. Repeat it for each client.")
    ],
    test: Annotated[str | None, described("PATH", "Default: the test set beside the data.")] = None,
    cut: Annotated[str, described("LAYER", "The last layer on the clients, or auto.")] = "auto",
    min_depth: flags.MinDepth = 1,
    clients: Annotated[int | None, described("N", "Default: one for each --data, or 2.")] = None,
    shares: Annotated[
        str, described("KIND", "How one data set is divided: even, dirichlet:0.5, or all to each.")
    ] = "even",
    epochs: Annotated[int, described("N", "The rounds in all.")] = 10,
    until: Annotated[float | None, described("SHARE", "Stop at this test accuracy.")] = None,
    batch: flags.TrainingBatch = USUAL_BATCH,
    optimiser: Annotated[
        str, typer.Option("--optimiser", "--optimizer", metavar="NAME", help="adam or sgd.")
    ] = "adam",
    learning_rate: Annotated[
        float | None,
        typer.Option("--learning-rate", "--lr", metavar="X", help="Default: 0.002; SGD's 0.05."),
    ] = None,
    seed: Annotated[int, described("N", "For the weights, the shares and the batches.")] = 0,
    threads: Annotated[int, described("N", "For each client, and for the server.")] = 1,
    cluster: Annotated[
        str | None, described("FILE", "The hosts to predict for. Default: this machine.")
    ] = None,
    out: Annotated[str | None, described("FOLDER", "For the checkpoint and the model.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint.")] = False,
    timeout: Annotated[str, described("TIME", "How long a client may be silent.")] = "30s",
    trusted_network: Annotated[
        bool, typer.Option("--trusted-network", help="Allow unencrypted traffic between machines.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Train a classifier across clients that keep their data."""
    arguments = {name: x for name, x in context.params.items() if name != "as_json"}
    try:
        result = training.train(**arguments, progress=True)
    except KeyboardInterrupt:
        note("Interrupted. To go on from the last round, add --resume, and its folder as --out.")
        raise typer.Exit(_INTERRUPTED) from None
    if result is not None:
        show_result(result, as_json, show_training)
