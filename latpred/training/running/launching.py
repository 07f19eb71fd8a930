"""Starts the members of a run: as forks on this machine, or as one of torchrun's."""

import gc
import ipaddress
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch

from latpred.addresses import LOOPBACK, is_link_local, route_to
from latpred.agent.measure import machine
from latpred.errors import TrainingError, UsageError, quoting
from latpred.scratch import ScratchFolder
from latpred.training.history import TrainingResult
from latpred.training.running.channel import Channel
from latpred.training.running.client import Client
from latpred.training.running.job import TrainingJob
from latpred.training.running.parts import new_optimiser
from latpred.training.running.server import ServerConfig, TrainingServer

_LEAST_JOINING_S = 60
distributed: Any = torch.distributed  # most of it has no types


def torchrun_members() -> int | None:
    is_member = all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))
    return int(os.environ["WORLD_SIZE"]) if is_member else None


def is_one_machine() -> bool:
    members = torchrun_members()
    return members is None or os.environ.get("LOCAL_WORLD_SIZE") == str(members) or _is_loopback()


def _is_loopback() -> bool:
    """Not resolved: on Debian a machine's own name is 127.0.1.1, wherever the rest are."""
    with suppress(ValueError):
        return ipaddress.ip_address(os.environ["MASTER_ADDR"]).is_loopback
    return os.environ["MASTER_ADDR"].lower() == "localhost"


def train_here(job: TrainingJob, config: ServerConfig) -> TrainingResult:
    """Train with forked clients, which get the module and data sets without pickling."""
    members = 1 + job.recipe.clients * job.scheme.has_clients
    if members > 1 and not hasattr(os, "fork"):
        raise UsageError("This system cannot fork. Start the members with torchrun, or use WSL.")
    children: list[int] = []
    with ScratchFolder() as folder, _as_member(job):
        meeting = str(Path(folder, "meeting"))
        new_optimiser(job.module, job.recipe)  # its slow imports then serve every fork
        try:
            children.extend(_fork_client(job, meeting, x, members) for x in range(1, members))
            group = members > 1 and _join(
                distributed.FileStore(meeting, -1), 0, members, LOOPBACK, job
            )
            return TrainingServer(job, config, [Channel(group, x) for x in range(1, members)]).run()
        finally:
            for child in children:
                with suppress(ProcessLookupError, ChildProcessError):
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)


def _fork_client(job: TrainingJob, meeting: str, number: int, members: int) -> int:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    # The child must not collect the parent's garbage: freeing an earlier run's connections
    # waits for threads that a fork does not have.
    gc.freeze()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if child := os.fork():
            gc.unfreeze()
            return child
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which ends this
        group = _join(distributed.FileStore(meeting, -1), number, members, LOOPBACK, job)
        Client(job, Channel(group, 0), number).run()
    finally:
        os._exit(0)  # the server has been told of any error


def train_as_member(
    job: TrainingJob, config: ServerConfig, is_trusted: bool
) -> TrainingResult | None:
    """Train as one of torchrun's members. Rank 0 is the server, and only it gets a result."""
    if not is_one_machine() and not is_trusted:
        raise UsageError(
            "torch.distributed neither authenticates nor encrypts. If this network is yours alone, "
            "or is a tunnel such as WireGuard, add --trusted-network."
        )
    patience = timedelta(seconds=max(job.timeout_s, 10 * _LEAST_JOINING_S))
    try:
        store, rank, members = next(distributed.rendezvous("env://", timeout=patience))
        run = store.add(f"latpred-runs-{rank}", 1)  # a script may train twice
        store = distributed.PrefixStore(f"latpred-run-{run}", store)
        address = LOOPBACK if is_one_machine() else _own_address(store, rank, members)
    except (RuntimeError, ValueError, OSError) as error:
        raise TrainingError(f"The members cannot meet: {error}. Check torchrun's flags.") from error
    with _as_member(job):
        group = _join(store, rank, members, address, job)
        if rank == 0:
            return TrainingServer(job, config, [Channel(group, x) for x in range(1, members)]).run()
        Client(job, Channel(group, 0), rank).run()
    return None


def _own_address(store: Any, rank: int, members: int) -> str:
    """A machine whose own name resolves to loopback asks the others where they reach it."""
    route = route_to(os.environ["MASTER_ADDR"])
    store.set(f"master-seen-by-{rank}", route.other if route else LOOPBACK)
    seen = (store.get(f"master-seen-by-{other}").decode() for other in range(members))
    route = route or next(filter(None, map(route_to, seen)), None)
    if route and is_link_local(route.own):  # Gloo would pass its scope to the other machines
        raise UsageError(
            f"Give --master-addr the server's IPv4 address. {route.other} is link-local, which "
            "training cannot use."
        )
    return route.own if route else LOOPBACK


def _join(store: Any, rank: int, members: int, address: str, job: TrainingJob) -> Any:
    """Left to itself, Gloo would listen on whatever address the machine's name has."""
    gloo = distributed.ProcessGroupGloo
    interface = os.environ.get("GLOO_SOCKET_IFNAME") if address != LOOPBACK else None
    try:
        options = gloo._Options()
        options._devices = [
            gloo.create_device(**{"interface": interface} if interface else {"hostname": address})
        ]
        options._timeout = timedelta(seconds=max(job.timeout_s, _LEAST_JOINING_S))
        return gloo(store, rank, members, options)
    except RuntimeError as error:
        raise TrainingError(
            quoting(
                "The members cannot connect. Check that all have started, and that each can reach "
                "the others.",
                "PyTorch",
                error,
            )
        ) from error


@contextmanager
def _as_member(job: TrainingJob) -> Iterator[None]:
    """With the settings under which steps were profiled. The caller's come back afterwards."""
    threads = torch.get_num_threads()
    machine.keep_freed_memory()
    torch.set_num_threads(job.threads)
    torch.set_flush_denormal(True)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
