"""Checks the hosts' present speed against their profiles, with reference networks alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import geometric_mean

from latpred.agent.protocol.measuring import InputSpec
from latpred.device.embedding import with_random_weights
from latpred.device.load_reading import read_live_load
from latpred.device.references import names_at_size, reference_models
from latpred.device.writing import written
from latpred.loading.models import Model
from latpred.pipeline.launching import runs_here
from latpred.pipeline.speed_probe import ProbeModel, time_models
from latpred.pipeline.worker_pool import WorkerPool
from latpred.placement.cluster import Cluster, Host
from latpred.placement.host_times import times_on
from latpred.placement.overheads import crowding_of
from latpred.profiles.profile import Profile

CHECK_S = 1.8
# The networks have to be sent first, perhaps over a slow link.
_MOST_BYTES_HERE, _MOST_BYTES_ELSEWHERE = 20_000_000, 600_000
_NOTABLE = 1.15


def check_speed(
    cluster: Cluster, profiles: Mapping[str, Profile], pool: WorkerPool
) -> dict[str, float]:
    """How many times longer each host takes than its profile says. All work at once."""
    targets = {name: profile.record.target for name, profile in profiles.items()}
    models = {name: _networks(cluster.hosts[name], x) for name, x in profiles.items()}
    files = {
        name: {x.name: _file_of(x, targets[name].format) for x in own}
        for name, own in models.items()
    }
    timed = time_models(pool, targets, files, CHECK_S)
    crowding = crowding_of(cluster.hosts, {name: profiles[name] for name in timed})
    # The system moves workers between a machine's cores, so what one meets now, any may meet next.
    keys = {name: (cluster.hosts[name].machine_key(name), targets[name]) for name in timed}
    ratios = defaultdict(list)
    for name, times_ms in timed.items():
        crowded = crowding[name].slowdown if name in crowding else 1
        ratios[keys[name]] += [
            times_ms[x.name] / crowded / _expected_ms(cluster.hosts[name], profiles[name], x)
            for x in models[name]
            if x.name in times_ms
        ]
    return {name: geometric_mean(ratios[key]) for name, key in keys.items()}


def speed_warnings(slowdowns: Mapping[str, float], profiles: Mapping[str, Profile]) -> list[str]:
    """One for each profile whose hosts are far from it."""
    found = defaultdict(list)
    for name, factor in slowdowns.items():
        if max(factor, 1 / factor) >= _NOTABLE:
            profile = profiles[name]
            is_own = profile.record.measured and not profile.is_shipped
            command = profile.record.target.profile_command + " --refresh" * is_own
            found[command].append(f"'{name}' took {factor:.2f} times")
    return [
        f"As the run began, {' and '.join(hosts)} as long as the profile says. The predictions "
        f"allow for that, but the choice of plan did not. If it lasts, run: {command}"
        for command, hosts in found.items()
    ]


def _networks(host: Host, profile: Profile) -> list[Model]:
    slowdown, target = profile.record.slowdown, profile.record.target
    names = slowdown.references if slowdown else names_at_size()
    most_bytes = _MOST_BYTES_HERE if runs_here(host, target) else _MOST_BYTES_ELSEWHERE
    return [x for x in reference_models(names, target) if x.graph.weight_bytes <= most_bytes]


def _file_of(model: Model, file_format: str) -> ProbeModel:
    inputs = [
        InputSpec(name=x.name, shape=x.shape, dtype=x.dtype, value=None) for x in model.graph.inputs
    ]
    return ProbeModel(with_random_weights(written(model)), f".{file_format}", inputs)


def _expected_ms(host: Host, profile: Profile, model: Model) -> float:
    """What was measured for the network, if it was, and otherwise what is predicted."""
    slowdown = profile.record.slowdown
    if slowdown and host.load is None:
        measured_ms = slowdown.references[model.name].present_ms.get("mean")
        if measured_ms:
            return measured_ms
    kernels = times_on(host, model, "kernel", read_live_load, None).kernels
    assert isinstance(kernels, Sequence)
    return sum(kernel.latency_ms for kernel in kernels)
