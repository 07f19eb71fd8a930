"""Sets a training run up from what the user asked for, and starts it."""

import os
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from latpred.errors import UsageError
from latpred.files import FilePath, home, path_of
from latpred.placement.cluster import Cluster
from latpred.placement.io.tables import MAX_HOSTS
from latpred.quantities import whole_number
from latpred.training.history import Round, TrainingResult
from latpred.training.planning.fleet import fleet_of
from latpred.training.running import launching
from latpred.training.running.checkpoints import CHECKPOINT, ONNX, WEIGHTS
from latpred.training.running.forecast import AUTO, Forecaster
from latpred.training.running.job import TrainingJob
from latpred.training.running.modules import module_of
from latpred.training.running.server import Display, ServerConfig
from latpred.training.schemes import SCHEMES, Recipe

_USUAL_CLIENTS = 2


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """The checked arguments of `latpred.train`, which documents them."""

    model: Any
    scheme: str
    data: Any
    test: Any
    cut: str
    min_depth: int
    clients: int | None
    shares: str
    epochs: int
    until: float | None
    batch: int
    optimiser: str
    learning_rate: float
    seed: int
    threads: int
    cluster: Cluster | None
    out: FilePath | None
    resume: bool
    timeout_s: float
    trusted_network: bool
    on_round: Callable[[Round], None] | None


def run_training(request: TrainingRequest, display: Display) -> TrainingResult | None:
    """Train on this machine, or as one of torchrun's members, where only rank 0 gets a result."""
    fleet = None if request.cluster is None else fleet_of(request.cluster, 1)
    sources, members = _sources(request.data), launching.torchrun_members()
    if members is not None and (members > 1) != SCHEMES[request.scheme].has_clients:
        raise UsageError("Under torchrun, central needs one process, and any other scheme more.")
    counts = {
        "--clients": request.clients,
        "--data": len(sources) if len(sources) > 1 else None,
        "the cluster file": len(fleet.clients) if fleet else None,
        "torchrun": members - 1 if members and members > 1 else None,
    }
    recipe = Recipe(
        scheme=request.scheme,
        clients=_agreed_clients(counts),
        batch=request.batch,
        optimiser=request.optimiser,
        learning_rate=request.learning_rate,
        seed=request.seed,
        shares=request.shares,
    )
    folder, resumes = Path(), False
    if members is None or os.environ["RANK"] == "0":
        folder, resumes = _run_folder(request.out, request.scheme, request.resume)
    cut = AUTO if request.cut.strip().lower() == AUTO else request.cut
    with torch.random.fork_rng([]):
        torch.manual_seed(request.seed)
        name, module, graph = module_of(request.model, request.batch)
        job = TrainingJob(module, recipe, sources, request.threads, request.timeout_s)
        config = ServerConfig(
            name=name,
            test=request.test,
            epochs=request.epochs,
            until=request.until,
            folder=folder,
            resumes=resumes,
            forecaster=Forecaster(cut, request.min_depth, fleet, graph, launching.is_one_machine()),
            display=display,
            on_round=request.on_round,
        )
        if members is None or members == 1:
            return launching.train_here(job, config)
        return launching.train_as_member(job, config, request.trusted_network)


def _sources(data: Any) -> list[Any]:
    """A list of (sample, label) pairs is itself a data set."""
    is_several = isinstance(data, list | tuple) and data and not isinstance(data[0], tuple)
    return list(data) if is_several else [data]


def _agreed_clients(counts: dict[str, int | None]) -> int:
    given = {
        who: whole_number(x, "--clients", MAX_HOSTS) for who, x in counts.items() if x is not None
    }
    if len(set(given.values())) > 1:
        said = ", and ".join(f"{who} gives {count}" for who, count in given.items())
        raise UsageError(f"The number of clients is ambiguous: {said}. Make them agree.")
    return next(iter(given.values()), _USUAL_CLIENTS)


def _run_folder(out: FilePath | None, scheme: str, resume: bool) -> tuple[Path, bool]:
    """Also whether it has a checkpoint to go on from."""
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
