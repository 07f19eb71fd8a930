"""`latpred train`."""

from typing import Annotated

import typer

from latpred.api import training
from latpred.api.batches import USUAL_BATCH
from latpred.cli import flags
from latpred.cli.flags import described
from latpred.cli.grouped_help import grouped
from latpred.cli.main import INTERRUPTED
from latpred.cli.output import show_result
from latpred.report.terminal import note
from latpred.report.training_tables import show_training
from latpred.training.schemes import SCHEMES

COMMAND = grouped(
    {
        "scheme": "Scheme and data",
        "epochs": "Training",
        "threads": "Hosts",
        "out": "Checkpoint",
        "timeout": "Network",
        "as_json": "Results",
    }
)


def train(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A zoo name, or package.module:factory.")
    ],
    scheme: Annotated[str, described("NAME", f"The training scheme: {', '.join(SCHEMES)}.")],
    data: Annotated[
        list[str], described("PATH", "A folder of IDX files, or an .npz. Repeat it per client.")
    ],
    test: Annotated[
        str | None, described("PATH", "The test set. Default: the one beside the data.")
    ] = None,
    cut: Annotated[str, described("LAYER", "The last layer on the clients, or auto.")] = "auto",
    min_depth: flags.MinDepth = 1,
    clients: Annotated[
        int | None, described("N", "The number of clients. Default: one for each --data, or 2.")
    ] = None,
    shares: Annotated[
        str, described("KIND", "How one data set is divided: even, dirichlet:0.5, or all to each.")
    ] = "even",
    epochs: Annotated[int, described("N", "The total number of epochs, one per round.")] = 10,
    until: Annotated[
        float | None, described("ACCURACY", "Stop at this test accuracy, from 0 to 1.")
    ] = None,
    batch: flags.TrainingBatch = USUAL_BATCH,
    optimiser: Annotated[
        str, typer.Option("--optimiser", "--optimizer", metavar="NAME", help="adam or sgd.")
    ] = "adam",
    learning_rate: Annotated[
        float | None,
        typer.Option(
            "--learning-rate",
            "--lr",
            metavar="X",
            help="The learning rate. Default: 0.002 for Adam, 0.05 for SGD.",
        ),
    ] = None,
    seed: Annotated[
        int, described("N", "Seeds the weights, the data split and the shuffling.")
    ] = 0,
    threads: Annotated[int, described("N", "The threads of each client, and of the server.")] = 1,
    cluster: Annotated[
        str | None, described("FILE", "The hosts to predict for. Default: this machine.")
    ] = None,
    out: Annotated[
        str | None, described("FOLDER", "Where the checkpoint and the model are saved.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Resume from the checkpoint in --out.")
    ] = False,
    timeout: Annotated[str, described("TIME", "How long a client may be silent.")] = "30s",
    trusted_network: Annotated[
        bool, typer.Option("--trusted-network", help="Allow unencrypted traffic between machines.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Train a classifier across clients that keep their data."""
    try:
        result = training.train(
            model,
            scheme,
            data,
            test=test,
            cut=cut,
            min_depth=min_depth,
            clients=clients,
            shares=shares,
            epochs=epochs,
            until=until,
            batch=batch,
            optimiser=optimiser,
            learning_rate=learning_rate,
            seed=seed,
            threads=threads,
            cluster=cluster,
            out=out,
            resume=resume,
            timeout=timeout,
            trusted_network=trusted_network,
            progress=True,
        )
    except KeyboardInterrupt:
        note("Interrupted. To continue, add --resume, and give the run's folder as --out.")
        raise typer.Exit(INTERRUPTED) from None
    if result is not None:
        show_result(result, as_json, show_training)
