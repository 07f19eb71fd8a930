"""The clients and the server of a training run, as a cluster file describes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from latpred.errors import ClusterError
from latpred.fusion.phases import step_kernels
from latpred.graph.structure import Graph, Layer
from latpred.loading.models import Model
from latpred.placement.cluster import Cluster, Host
from latpred.placement.problem import Link
from latpred.profiles.library import choose_profile
from latpred.profiles.profile import Profile
from latpred.profiles.target import LOCAL, TRAINING, TargetQuery
from latpred.profiles.training_step import predict_step

Speed = TargetQuery | float  # a training profile, or what-if gflops
USUAL_SAMPLES = 10_000
_LOOPBACK = Link(20_000, 0.02)
_GUESSED_SAMPLES = (
    f"Clients are taken to have {USUAL_SAMPLES} samples. Give each 'samples', or use --samples."
)
_PEAK_IN_PART = (
    "In training, peak_memory_mb limits only the tensors, as memory_mb does. "
    "Leave room for PyTorch itself."
)


@dataclass(frozen=True)
class Member:
    name: str
    speed: Speed
    machine: str  # members with the same one share its cores
    memory_bytes: float = float("inf")
    samples: int = 0
    up: Link = _LOOPBACK
    down: Link = _LOOPBACK

    @property
    def profile(self) -> Profile | None:
        return choose_profile(self.speed) if isinstance(self.speed, TargetQuery) else None

    @property
    def threads(self) -> int:
        return (profile.record.target.threads or 1) if (profile := self.profile) else 1

    @property
    def basis(self) -> str:
        profile = self.profile
        return (
            f"predicted for {profile.label}"
            if profile
            else f"a what-if estimate, {self.speed} gflops"
        )

    def step_ms(self, graph: Graph) -> tuple[list[float], tuple[str, ...]]:
        """Each layer's time in one step, over all phases, and the prediction's warnings."""
        if profile := self.profile:
            step = predict_step(Model(graph.name, graph), profile)
            return [
                x.forward_ms + x.backward_ms + x.optimiser_ms for x in step.layers
            ], step.warnings
        assert isinstance(self.speed, float)
        macs = dict.fromkeys(graph.layers, 0)
        for kernel in step_kernels(graph):
            macs[kernel.layers[0]] += kernel.macs * _passes(
                kernel.phase, kernel.followers, kernel.layers[0]
            )
        return [amount / (self.speed * 1e6) for amount in macs.values()], ()


def _passes(phase: str, followers: tuple[str, ...], layer: Layer) -> int:
    """The backward pass finds the gradients of both the weights and the input."""
    return {"forward": 1, "backward": 1 + bool(layer.weights and not followers)}.get(phase, 0)


@dataclass(frozen=True)
class Fleet:
    clients: tuple[Member, ...]
    server: Member
    cores: Mapping[str, float]  # by machine
    warnings: tuple[str, ...] = ()

    def with_samples(self, counts: Sequence[int]) -> "Fleet":
        """The fleet with other numbers of samples."""
        pairs = zip(self.clients, counts, strict=True)
        clients = tuple(replace(x, samples=n) for x, n in pairs)
        warnings = tuple(x for x in self.warnings if x != _GUESSED_SAMPLES)
        return replace(self, clients=clients, warnings=warnings)


def on_this_machine(speed: Speed, clients: int, cores: int) -> Fleet:
    """A fleet whose members share this machine."""
    members = (Member(f"client {number}", speed, LOCAL) for number in range(1, clients + 1))
    return Fleet(tuple(members), Member("server", speed, LOCAL), {LOCAL: cores})


def fleet_of(cluster: Cluster, samples: int | None) -> Fleet:
    """The clients and the server of a cluster."""
    server, hosts = _server_of(cluster), cluster.hosts
    members = {name: _member(name, host) for name, host in hosts.items()}
    clients = []
    for name in (name for name in hosts if name != server):
        if not {(name, server), (server, name)} <= cluster.links.keys():
            raise ClusterError(f"The client '{name}' needs a link to and from '{server}'. Add one.")
        links = cluster.links[name, server], cluster.links[server, name]
        count = hosts[name].samples or samples or USUAL_SAMPLES
        clients.append(replace(members[name], samples=count, up=links[0], down=links[1]))
    if not clients:
        raise ClusterError(f"There is no client beside '{server}'. Add a host, with its samples.")
    cores: dict[str, float] = {}
    for name, member in sorted(members.items(), key=lambda item: hosts[item[0]].cores is None):
        conditions = profile.record.conditions if (profile := member.profile) else None
        cores.setdefault(
            member.machine, hosts[name].cores or (conditions.setup.cores if conditions else 1)
        )
    is_guess = samples is None and any(hosts[x.name].samples is None for x in clients)
    limits_peak = any(host.peak_memory_bytes < host.memory_bytes for host in hosts.values())
    warnings = (_GUESSED_SAMPLES,) * is_guess + (_PEAK_IN_PART,) * limits_peak
    return Fleet(tuple(clients), members[server], cores, warnings)


def _server_of(cluster: Cluster) -> str:
    hosts = cluster.hosts
    guesses = (
        [cluster.server] if cluster.server else [],
        [name for name, host in hosts.items() if host.samples is None],
        [name for name in hosts if name.casefold() == "server"],
        [name for name in hosts if name != cluster.source],
    )
    if found := next((names[0] for names in guesses if len(names) == 1), None):
        return found
    raise ClusterError('It is not clear which host is the server. Put server = "NAME" first.')


def _member(name: str, host: Host) -> Member:
    speed = host.speed
    if isinstance(speed, Path):
        raise ClusterError(f"The times of '{name}' are for inference. Give it a device or gflops.")
    if isinstance(speed, TargetQuery):
        speed = TargetQuery(speed.device, TRAINING, None, speed.threads)
    memory_bytes = min(host.memory_bytes, host.peak_memory_bytes)
    return Member(name, speed, host.machine_key(name), memory_bytes)
