"""Checks the hosts' present speed against their profiles, with reference networks alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from statistics import geometric_mean

import numpy as np

from latpred.agent.protocol.measuring import InputSpec
from latpred.device.embedding import with_random_weights
from latpred.device.load_reading import read_live_load
from latpred.device.references import names_at_size, reference_models
from latpred.device.writing import written
from latpred.loading.models import Model
from latpred.pipeline.workers.launching import runs_here
from latpred.pipeline.workers.speed_probe import ProbeModel, time_models
from latpred.pipeline.workers.worker_pool import WorkerPool
from latpred.placement.cluster import Cluster, Host
from latpred.placement.host_times import times_on
from latpred.placement.machines import crowding
from latpred.placement.overheads import machines_of
from latpred.placement.problem import HANDLING_KEYS, Problem
from latpred.profiles.profile import Profile

CHECK_S = 1.8
# The networks have to be sent first, perhaps over a slow link.
_MOST_BYTES_HERE, _MOST_BYTES_ELSEWHERE = 20_000_000, 600_000
_ROOM_FOR_LARGE_BYTES = 250_000_000  # with all the networks loaded, a worker takes 180 MB
_NOTABLE = 1.15


class SpeedCheck:
    def __init__(
        self, cluster: Cluster, profiles: Mapping[str, Profile], in_turn: bool = False
    ) -> None:
        """Of the hosts that have a profile here. `in_turn` is for stages that never overlap."""
        self._in_turn = in_turn
        self._hosts, self._profiles = cluster.hosts, profiles
        self._read_load = cache(read_live_load)
        self._slowdowns: dict[str, float] = {}
        self._unevenness: dict[str, float] = {}

    def __call__(self, pool: WorkerPool) -> dict[str, float]:
        """How many times longer each host takes than its profile says."""
        # The system moves workers between a machine's cores, so they count as one.
        groups: dict[object, dict[str, list[float]]] = defaultdict(dict)
        for name, ratios in self._ratios(pool).items():
            key = self._hosts[name].machine_key(name), self._profiles[name].record.target
            groups[key, len(ratios)][name] = ratios
        for group in groups.values():
            moments = np.array(list(group.values())).T
            self._slowdowns |= dict.fromkeys(group, geometric_mean(moments.ravel().tolist()))
            slowest = moments.max(axis=1) / moments.mean(axis=1)
            self._unevenness |= dict.fromkeys(group, float(slowest.mean()))
        return self._slowdowns

    def with_side_effects(self, problem: Problem) -> Problem:
        """A slow host is slow to send too, and a stream goes at the pace of its slowest core."""
        shared = problem.shared_slowdown
        raised = {x: shared.get(x, 1) * by for x, by in self._unevenness.items() if by > 1}
        links = {}
        for route, link in problem.links.items():
            sender, receiver = (self._slowdowns.get(host, 1) for host in route)
            factors = zip(HANDLING_KEYS, (sender, sender, receiver, receiver), strict=True)
            costs = {key: ms * by for key, by in factors if (ms := getattr(link, key))}
            links[route] = replace(link, **costs)
        return replace(problem, links=links, shared_slowdown={**shared, **raised})

    def warnings(self) -> list[str]:
        """One for each profile whose hosts are far from it."""
        found = defaultdict(list)
        for name, factor in sorted(self._slowdowns.items()):
            if max(factor, 1 / factor) >= _NOTABLE:
                profile = self._profiles[name]
                command = profile.record.target.profile_command + " --refresh" * profile.is_own
                found[command, f"{factor:.2f}"].append(f"'{name}'")
        return [
            f"As the run began, {' and '.join(hosts)} took {factor} times as long as the profile "
            "says. The predictions allow for that, but the choice of plan did not. If it lasts, "
            f"run: {command}"
            for (command, factor), hosts in found.items()
        ]

    def _ratios(self, pool: WorkerPool) -> dict[str, list[float]]:
        """Measured over expected, for each host and network. Hosts work as in the run."""
        hosts, profiles = self._hosts, self._profiles
        targets = {name: profile.record.target for name, profile in profiles.items()}
        models = {name: _networks(hosts[name], profile) for name, profile in profiles.items()}
        files = {
            name: {x.name: _file_of(x, targets[name].format) for x in own}
            for name, own in models.items()
        }
        timed: dict[str, dict[str, float]] = {}
        turns = [{name: x} for name, x in files.items()] if self._in_turn else [files]
        for turn in turns:
            timed |= time_models(pool, targets, turn, CHECK_S / len(turns))
        crowded = {} if self._in_turn else crowding(machines_of(hosts, profiles), timed)
        return {
            name: [
                ms[x.name] / crowded.get(name, 1) / self._expected_ms(name, x)
                for x in models[name]
                if x.name in ms
            ]
            for name, ms in timed.items()
        }

    def _expected_ms(self, name: str, model: Model) -> float:
        """What was measured for the network, if it was, and otherwise what is predicted."""
        host, slowdown = self._hosts[name], self._profiles[name].record.slowdown
        measured = slowdown.references[model.name].present_ms if slowdown else {}
        if "mean" in measured and host.load is None:
            return measured["mean"]
        kernels = times_on(host, model, "kernel", self._read_load, None).kernels
        assert isinstance(kernels, Sequence)
        return sum(kernel.latency_ms for kernel in kernels)


def _networks(host: Host, profile: Profile) -> list[Model]:
    slowdown, target = profile.record.slowdown, profile.record.target
    names = slowdown.references if slowdown else names_at_size()
    has_room = runs_here(host, target) and host.peak_memory_bytes >= _ROOM_FOR_LARGE_BYTES
    most_bytes = _MOST_BYTES_HERE if has_room else _MOST_BYTES_ELSEWHERE
    return [x for x in reference_models(names, target) if x.graph.weight_bytes <= most_bytes]


def _file_of(model: Model, file_format: str) -> ProbeModel:
    inputs = [
        InputSpec(name=x.name, shape=x.shape, dtype=x.dtype, value=None) for x in model.graph.inputs
    ]
    return ProbeModel(with_random_weights(written(model)), f".{file_format}", inputs)
