"""Training a model across clients that keep their data."""

import os
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from latpred.api.batches import USUAL_BATCH
from latpred.errors import UsageError
from latpred.files import FilePath, home, path_of
from latpred.loading.factories import require_torch
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.io.tables import MAX_HOSTS
from latpred.profiles.target import MAX_THREADS
from latpred.quantities import one_of, positive, seconds_of, whole_number
from latpred.training.history import Round, TrainingResult
from latpred.training.planning.fleet import fleet_of
from latpred.training.schemes import OPTIMISERS, SCHEMES, Recipe
from latpred.training.shares import checked_shares

_USUAL_CLIENTS = 2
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
    """Train a classifier. `data` is one data set to divide, or a list with one for each client.

    Under torchrun, only the server gets the result, and a client None.
    """
    require_torch("safetensors")
    import torch

    from latpred.report.live_training import LiveTraining
    from latpred.training.running import launching
    from latpred.training.running.forecast import AUTO, Forecaster
    from latpred.training.running.job import TrainingJob
    from latpred.training.running.modules import module_of
    from latpred.training.running.server import ServerConfig

    scheme = one_of(scheme, list(SCHEMES), "scheme")
    optimiser = one_of(optimiser, OPTIMISERS, "optimiser")
    cut = AUTO if str(cut).strip().lower() == AUTO else str(cut)
    fleet = None if cluster is None else fleet_of(read_cluster(path_of(cluster, "cluster")), 1)
    sources, members = _sources(data), launching.torchrun_members()
    if members is not None and (members > 1) != SCHEMES[scheme].has_clients:
        raise UsageError("Under torchrun, central needs one process, and any other scheme more.")
    counts = {
        "--clients": clients,
        "--data": len(sources) if len(sources) > 1 else None,
        "the cluster file": len(fleet.clients) if fleet else None,
        "torchrun": members - 1 if members and members > 1 else None,
    }
    rate = _USUAL_RATES[optimiser] if learning_rate is None else learning_rate
    recipe = Recipe(
        scheme,
        _agreed(counts),
        whole_number(batch, "--batch", 2**20),
        optimiser,
        positive(rate, "--learning-rate"),
        whole_number(seed, "--seed", 2**32 - 1, least=0),
        checked_shares(shares),
    )
    if until is not None and positive(until, "--until") > 1:
        raise UsageError(f"--until cannot be {until}. Give an accuracy from 0 to 1, such as 0.88.")
    whole_number(epochs, "--epochs", 10**5)
    is_server = members is None or os.environ["RANK"] == "0"
    folder, resumes = _folder(out, scheme, resume) if is_server else (Path(), False)
    with torch.random.fork_rng([]), LiveTraining(progress, epochs) as display:
        torch.manual_seed(seed)
        name, module, graph = module_of(model, batch)
        limits = (
            whole_number(threads, "--threads", MAX_THREADS),
            max(seconds_of(timeout, "--timeout"), 2),
        )
        job = TrainingJob(module, recipe, sources, *limits)
        depth = whole_number(min_depth, "--min-depth", 10**6)
        forecaster = Forecaster(cut, depth, fleet, graph, launching.is_one_machine())
        charge = ServerConfig(
            name, test, epochs, until, folder, resumes, forecaster, display, on_round
        )
        if members is None or members == 1:
            return launching.train_here(job, charge)
        return launching.train_as_member(job, charge, trusted_network)


def _sources(data: Any) -> list[Any]:
    """A list of (sample, label) pairs is itself a data set."""
    is_several = isinstance(data, list | tuple) and data and not isinstance(data[0], tuple)
    return list(data) if is_several else [data]


def _agreed(counts: dict[str, int | None]) -> int:
    given = {
        who: whole_number(x, "--clients", MAX_HOSTS) for who, x in counts.items() if x is not None
    }
    if len(set(given.values())) > 1:
        said = ", and ".join(f"{who} gives {count}" for who, count in given.items())
        raise UsageError(f"The number of clients is in doubt: {said}. Make them agree.")
    return next(iter(given.values()), _USUAL_CLIENTS)


def _folder(out: FilePath | None, scheme: str, resume: bool) -> tuple[Path, bool]:
    """Also whether it has a checkpoint to go on from."""
    from latpred.training.running.checkpoints import CHECKPOINT, ONNX, WEIGHTS

    if out is None and resume:
        raise UsageError("--resume needs the folder of the earlier run. Give it with --out.")
    if out is None:
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{scheme}-{secrets.token_hex(2)}"
        return home() / "training" / name, False
    folder = path_of(out, "folder")
    nearest = next(x for x in (folder, *folder.absolute().parents) if os.path.lexists(x))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write to {folder}. Give --out a writable folder.")
    found = [name for name in (CHECKPOINT, WEIGHTS, ONNX) if (folder / name).exists()]
    if found and not (resume and CHECKPOINT in found):
        remedy = "Add --resume to go on, or give" if CHECKPOINT in found else "Give"
        raise UsageError(f"{folder} already has {found[0]}. {remedy} --out another folder.")
    return folder, bool(found)
