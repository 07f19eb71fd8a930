"""The peak memory of a plan's stages, and the limit on weights that keeps a host within one."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from math import inf

from latpred.errors import ClusterError
from latpred.fusion.kernel import Kernel
from latpred.lowering.rewriting import origins_of
from latpred.placement.problem import Problem
from latpred.placement.stages import Stage
from latpred.predictors.memory import MemoryModel, MemoryTerms, memory_terms


@dataclass(frozen=True)
class HostMemory:
    """One model on one host."""

    model: MemoryModel
    kernels: Sequence[Kernel]
    total_bytes: int | None  # the device's
    limit_bytes: float  # the user's
    folded_bytes: Mapping[str, int]  # by layer

    @cached_property
    def whole(self) -> MemoryTerms:
        return memory_terms(self.kernels)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {x: i for i, kernel in enumerate(self.kernels) for x in origins_of(kernel.layers)}

    def kernels_of(self, layers: Collection[str]) -> list[Kernel]:
        own = sorted({self._positions[name] for name in layers if name in self._positions})
        return [self.kernels[index] for index in own]

    def terms_of(self, layers: Collection[str]) -> MemoryTerms:
        """No stage counts more activations than the whole model, so that limits hold."""
        terms = memory_terms(self.kernels_of(layers))
        return replace(terms, live_bytes=min(terms.live_bytes, self.whole.live_bytes))


def _total(parts: Sequence[MemoryTerms]) -> MemoryTerms:
    return MemoryTerms(*map(sum, zip(*map(astuple, parts), strict=True)))


def _most_bytes(model: MemoryModel, whole: MemoryTerms, folded: int, weight_bytes: int) -> int:
    """The peak of the worst part that has these weights: all layers and activations count."""
    filters, others = min(whole.filter_bytes, weight_bytes), whole.other_weight_bytes
    fewest_filters = min(max(weight_bytes - others, 0), filters)
    parts = (
        replace(
            whole,
            filter_bytes=size,
            other_weight_bytes=min(weight_bytes - size, others),
            largest_weight_bytes=min(whole.largest_weight_bytes, weight_bytes),
        )
        for size in (filters, fewest_filters)
    )
    return max(model.predict(part, folded).peak_bytes for part in parts)


def _room_for_weights(memories: Sequence[HostMemory]) -> float:
    """Negative if the host has no room even without weights."""
    whole, limit = _total([x.whole for x in memories]), memories[0].limit_bytes
    models = {memory.model for memory in memories}
    folded = sum(sum(memory.folded_bytes.values()) for memory in memories)

    def fits(weight_bytes: int) -> bool:
        return all(_most_bytes(model, whole, folded, weight_bytes) <= limit for model in models)

    low, high = -1, round(whole.filter_bytes + whole.other_weight_bytes)
    if fits(high):
        return inf
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def within_peaks(problem: Problem, memories: Sequence[Mapping[str, HostMemory]]) -> Problem:
    """Solvers know only limits on weights. `memories` has the hosts of each model."""
    rooms = {
        host: _room_for_weights([own[host] for own in memories if host in own])
        for host, memory in memories[0].items()
        if memory.limit_bytes < inf
    }
    if not rooms:
        return problem
    units = tuple(
        replace(unit, ms={x: ms for x, ms in unit.ms.items() if rooms.get(x, inf) > 0})
        for unit in problem.units
    )
    if nowhere := next((unit for unit in units if not unit.ms), None):
        full = ", ".join(host for host, room in rooms.items() if room <= 0)
        raise ClusterError(
            f"No host is left for '{nowhere.name}': the runtime and the activations alone pass the "
            f"peak_memory_mb of {full}. Raise it, or use a smaller model."
        )
    limits = {x: min(size, max(rooms.get(x, inf), 1)) for x, size in problem.memory_bytes.items()}
    return replace(problem, units=units, memory_bytes=limits)


def with_peaks(
    stages: Sequence[Stage], problem: Problem, memories: Mapping[str, HostMemory]
) -> tuple[tuple[Stage, ...], list[str]]:
    """Each stage with its peak in a process of its own, and warnings about hosts that overflow."""
    layers = {unit.name: unit.layers for unit in problem.units}
    found, held, folded = list(stages), dict[str, list[MemoryTerms]](), Counter[str]()
    for index, stage in enumerate(stages):
        if stage.units and (memory := memories.get(stage.host)):
            names = [name for unit in stage.units for name in layers[unit]]
            terms, own = memory.terms_of(names), sum(memory.folded_bytes.get(x, 0) for x in names)
            folded[stage.host] += own
            held.setdefault(stage.host, []).append(terms)
            peak = memory.model.predict(terms, own).peak_bytes
            found[index] = replace(stage, peak_memory_bytes=peak)
    warnings = [
        x for host in held for x in _overflows(host, memories[host], held[host], folded[host])
    ]
    return tuple(found), warnings


def _overflows(
    host: str, memory: HostMemory, stages: Sequence[MemoryTerms], folded: int
) -> Iterator[str]:
    """One process runs all of a host's stages, and each keeps its own activations."""
    largest = max(terms.largest_weight_bytes for terms in stages)
    together = replace(_total(stages), process=1, largest_weight_bytes=largest)
    peak = memory.model.predict(together, folded).peak_bytes
    text = f"'{host}' needs a peak of {peak / 1e6:,.0f} MB for its {len(stages)} stage(s), past"
    if peak > (total := memory.total_bytes or inf):
        yield f"{text} the device's memory of {total / 1e6:,.0f} MB. Set a lower peak_memory_mb."
    elif peak > memory.limit_bytes and len(stages) == 1:
        yield f"{text} its peak_memory_mb. Plan again with this cluster file."
    elif peak > memory.limit_bytes:
        yield f"{text} its peak_memory_mb, which allows for one stage. Lower --max-cuts."


def shared_overflows(
    plans: Sequence[Sequence[Stage]], memories: Mapping[str, HostMemory]
) -> Iterator[str]:
    """Warnings about devices that several models, each in a process of its own, overfill."""
    for host, memory in memories.items():
        peaks = [
            max((x.peak_memory_bytes or 0 for x in stages if x.host == host), default=0)
            for stages in plans
        ]
        if sum(peaks) > (total := memory.total_bytes or inf) >= max(peaks):
            yield (
                f"The models on '{host}' need {sum(peaks) / 1e6:,.0f} MB together, past the "
                f"device's memory of {total / 1e6:,.0f} MB. Set a lower peak_memory_mb."
            )
