"""Training a model across clients that keep their data."""

from collections.abc import Callable
from typing import Any

from latpred.api.batches import USUAL_BATCH
from latpred.errors import UsageError
from latpred.files import FilePath, path_of
from latpred.loading.factories import require_torch
from latpred.placement.io.cluster_file import read_cluster
from latpred.profiles.target import MAX_THREADS
from latpred.quantities import one_of, parse_duration, positive, whole_number
from latpred.training.history import Round, TrainingResult
from latpred.training.schemes import OPTIMISERS, SCHEMES
from latpred.training.shares import checked_shares

_LEAST_TIMEOUT_S = 2
_USUAL_RATES = {"adam": 0.002, "sgd": 0.05}


def train(
    model: Any,
    scheme: str,
    data: Any,
    *,
    test: Any = None,
    cut: str = "auto",
    min_depth: int = 1,
    clients: int | None = None,
    shares: str = "even",
    epochs: int = 10,
    until: float | None = None,
    batch: int = USUAL_BATCH,
    optimiser: str = "adam",
    learning_rate: float | None = None,
    seed: int = 0,
    threads: int = 1,
    cluster: FilePath | None = None,
    out: FilePath | None = None,
    resume: bool = False,
    timeout: str | float = "30s",
    trusted_network: bool = False,
    on_round: Callable[[Round], None] | None = None,
    progress: bool = False,
) -> TrainingResult | None:
    """Train a classifier across clients that keep their data.

    Args:
        model: A `torch.nn.Module`, `package.module:factory`, a zoo name or a built graph.
        scheme: `central`, `fedavg`, `split`, `u-shaped`, `splitfed-v1`, `splitfed-v2` or
            `local-loss`.
        data: One data set to divide, or a list with one for each client. A data set is a path, a
            `Dataset` of (sample, class) pairs, or a function that returns one.
        test: The server's test set. The default is the one beside a single `data` path.
        cut: The last layer or submodule on the clients, or `auto` for the planner's choice.
        min_depth: The fewest layers with weights that `auto` leaves on the clients.
        clients: The number of clients. The default is one for each data set, or else 2.
        shares: How a single data set is divided: `even`, `dirichlet:0.5`, or `all` to each client.
        epochs: The total number of rounds, including those before a resumption.
        until: A test accuracy, from 0 to 1, at which to stop early.
        batch: The batch size.
        optimiser: `adam` or `sgd`.
        learning_rate: The default is 0.002 for Adam and 0.05 for SGD.
        seed: Seeds the initial weights, the division of the data and the shuffling.
        threads: The number of threads of each client, and of the server.
        cluster: A cluster file with the hosts to predict for. The default is this machine.
        out: The folder for the checkpoint and the model. The default is a new one in
            `$LATPRED_HOME/training`.
        resume: Continue from the checkpoint in `out`.
        timeout: How long a client may be silent, in seconds or as in `30s`.
        trusted_network: Allow unencrypted, unauthenticated traffic between machines.
        on_round: Called with each round once it is saved.
        progress: Show progress on stderr.

    Returns:
        The run's figures and the trained module. Under torchrun, a client gets None.

    Raises:
        TrainingError: A client failed or fell silent, or the loss diverged.
    """
    require_torch("safetensors")
    from latpred.report.live_training import LiveTraining
    from latpred.training.running.request import TrainingRequest, run_training

    optimiser = one_of(optimiser, OPTIMISERS, "optimiser")
    rate = _USUAL_RATES[optimiser] if learning_rate is None else learning_rate
    if until is not None and positive(until, "--until") > 1:
        raise UsageError(f"--until cannot be {until}. Give an accuracy from 0 to 1, such as 0.88.")
    request = TrainingRequest(
        model=model,
        scheme=one_of(scheme, list(SCHEMES), "scheme"),
        data=data,
        test=test,
        cut=str(cut),
        min_depth=whole_number(min_depth, "--min-depth", 10**6),
        clients=clients,
        shares=checked_shares(shares),
        epochs=whole_number(epochs, "--epochs", 10**5),
        until=until,
        batch=whole_number(batch, "--batch", 2**20),
        optimiser=optimiser,
        learning_rate=positive(rate, "--learning-rate"),
        seed=whole_number(seed, "--seed", 2**32 - 1, least=0),
        threads=whole_number(threads, "--threads", MAX_THREADS),
        cluster=None if cluster is None else read_cluster(path_of(cluster, "cluster")),
        out=out,
        resume=resume,
        timeout_s=max(parse_duration(timeout, "--timeout"), _LEAST_TIMEOUT_S),
        trusted_network=trusted_network,
        on_round=on_round,
    )
    with LiveTraining(progress, epochs) as display:
        return run_training(request, display)
