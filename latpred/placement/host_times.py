"""A model's kernel times on one host: predicted, from a what-if speed, or from the user's CSV."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf, sqrt
from pathlib import Path
from statistics import median

from latpred.csv_times import TimesFormat, read_times
from latpred.errors import ClusterError, suggest
from latpred.fusion.kernel import TO_BLOCKED, TO_PLAIN
from latpred.fusion.search import find_kernels
from latpred.graph.assembler import MAX_LAYERS
from latpred.graph.operators import kind_of, macs_of
from latpred.graph.structure import Graph
from latpred.loading.models import Model
from latpred.placement.cluster import Host
from latpred.placement.peak_memory import HostMemory
from latpred.predictors.decoder_memory import USUAL_PROCESS
from latpred.predictors.handling import Handling, estimated_handling
from latpred.predictors.load import Load, parse_load
from latpred.predictors.statistic import Statistic
from latpred.profiles.library import choose_profile
from latpred.profiles.methods import CALL_OVERHEAD
from latpred.profiles.peak_memory import folded_bytes
from latpred.profiles.predicting import predict_graph
from latpred.profiles.prediction import KernelTime
from latpred.profiles.profile import Profile
from latpred.profiles.target import Target, TargetQuery

LoadReader = Callable[[Target], Load]  # asks a device how busy it is now

_FORMAT = TimesFormat("layer", ["ms", "latency_ms", "time_ms"], MAX_LAYERS, 50_000_000, True)
_LOAD_IGNORED = "The best time leaves the load out. Plan with --statistic mean."
_MEMORY_ESTIMATED = "The peak memory is an estimate, since this profile measured none."
_EXAMPLE = "Its first line is `layer,ms`, and a row is like `conv1,4.5`."


@dataclass(frozen=True)
class HostTimes:
    kernels: Sequence[KernelTime] | float  # or a what-if speed, in gflops
    basis: str
    cut_ms: float = 0.0
    power_mw: float | None = None
    uncertainty: float | None = None  # the 90% interval, as a factor either way
    warnings: Sequence[str] = ()
    target: Target | None = None
    statistic: Statistic | None = None  # None unless they are predicted
    memory: HostMemory | None = None
    handling: Handling = field(default_factory=lambda: estimated_handling(0))
    profile: Profile | None = None

    def coding_ms(self, encoding: str, raw_bytes: int) -> tuple[float, float]:
        """The times to encode and to decode a tensor."""
        return self.handling.coding_ms(encoding, raw_bytes)


def times_on(
    host: Host, model: Model, method: str, read_load: LoadReader | None, statistic: Statistic | None
) -> HostTimes:
    """Without a `statistic` they are means, or the best times if the profile knows no other."""
    if isinstance(host.speed, TargetQuery):
        return _predicted(host, host.speed, model, host.method or method, read_load, statistic)
    if host.load is not None:
        raise ClusterError(
            "Only a profiled device can have a load. Lower this host's speed instead."
        )
    if isinstance(host.speed, Path):
        return HostTimes(_from_file(host.speed, model.graph), f"your times in {host.speed.name}")
    handling = estimated_handling(1e-6 / host.speed)
    return HostTimes(host.speed, f"a what-if estimate, {host.speed:g} gflops", handling=handling)


def _predicted(
    host: Host,
    query: TargetQuery,
    model: Model,
    method: str,
    read_load: LoadReader | None,
    statistic: Statistic | None,
) -> HostTimes:
    if query.trains:
        raise ClusterError("PyTorch's profiles are for training. Give that host another runtime.")
    profile = choose_profile(query, model.format)
    profile.check_load(load := parse_load(host.load))  # before the device is disturbed for nothing
    if isinstance(load, str):
        if read_load is None:
            raise ClusterError("A live load cannot be read here. Give the load as a number.")
        load = read_load(profile.record.target)
    usual: Statistic | None = "mean" if profile.record.slowdown else None
    prediction = predict_graph(model, profile, method, load=load, statistic=statistic or usual)
    notes = list(prediction.warnings)
    notes += [_LOAD_IGNORED] if load is not None and prediction.statistic == "best" else []
    notes += [_MEMORY_ESTIMATED] if model.graph.step and not profile.record.memory else []
    # One more stage is one more call, and a tensor that leaves and enters the runtime's layout.
    cut_ms = sum(
        median([k.latency_ms for k in prediction.kernels if k.type == kind] or [0])
        for kind in (CALL_OVERHEAD, TO_BLOCKED, TO_PLAIN)
    )
    low, high = prediction.interval_ms
    basis = f"predicted for {prediction.profile}" + ", a lower bound" * prediction.is_lower_bound
    power_mw = conditions.power_mw if (conditions := profile.record.conditions) else None
    uncertainty, target = sqrt(high / low), profile.record.target
    return HostTimes(
        prediction.kernels,
        basis,
        cut_ms,
        power_mw,
        uncertainty,
        tuple(notes),
        target,
        prediction.statistic,
        _memory(host, model, profile),
        profile.handling,
        profile,
    )


def _memory(host: Host, model: Model, profile: Profile) -> HostMemory | None:
    record = profile.record
    memory = record.memory or (USUAL_PROCESS if model.graph.step else None)
    if memory is None:
        if host.peak_memory_bytes < inf:
            raise ClusterError(
                f"The profile of {record.target} cannot predict peak memory. Use memory_mb in "
                f"place of peak_memory_mb, or on Linux run: {record.target.profile_command}"
            )
        return None
    graph = model.in_format(record.target.format).graph
    kernels, folded = find_kernels(graph, record.rules).kernels, folded_bytes(graph, record.target)
    total = profile.total_memory_bytes
    return HostMemory(memory, kernels, total, host.peak_memory_bytes, folded)


def _from_file(path: Path, graph: Graph) -> list[KernelTime]:
    """A layer that only reshapes may be left out."""
    try:
        rows = read_times(path, _FORMAT)
    except ValueError as error:
        raise ClusterError(f"Cannot read {path}: {error}. {_EXAMPLE}") from None
    names = {layer.name: layer.name for layer in (*graph.layers, *graph.folded)}
    names = {name.strip().casefold(): name for name in names} | names
    times_ms = {}
    for given, ms in rows:
        if (name := names.get(given) or names.get(given.casefold())) is None:
            hint = suggest(given, [layer.name for layer in graph.layers[:2000]])[:200]
            raise ClusterError(f"{path}: The model has no layer '{given}'. {hint}")
        if name in times_ms:
            raise ClusterError(f"{path}: The layer '{name}' has two rows. Keep one.")
        times_ms[name] = ms
    if missing := [x.name for x in graph.layers if x.name not in times_ms and macs_of(x)]:
        raise ClusterError(
            f"{path}: {len(missing)} layer(s) have no time, first '{missing[0]}'. Add their rows, "
            "with 0 for a layer whose time is in another's."
        )
    return [KernelTime(kind_of(x), (x.name,), times_ms.get(x.name, 0.0)) for x in graph.layers]
