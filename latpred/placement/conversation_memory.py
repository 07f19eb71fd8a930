"""The peak memory of a language model's blocks, and the room that a limit on it leaves a host."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

from latpred.graph.structure import Graph
from latpred.placement.blocks import held_by
from latpred.placement.peak_memory import HostMemory
from latpred.placement.problem import Placement, Problem, Unit
from latpred.predictors.decoder_memory import decoder_memory

NEARLY_FULL = 0.9  # of a limit; a predicted peak may be wrong by the rest
WORKER_BYTES = 30_000_000  # its sockets, and what the speed check leaves behind


@dataclass(frozen=True)
class DecoderMemory:
    """One language model on one host."""

    prompt: HostMemory
    token: HostMemory
    prompt_layers: Mapping[str, Sequence[str]]  # by unit
    prompt_graph: Graph

    @property
    def limit_bytes(self) -> float:
        return self.token.limit_bytes

    def peak_bytes(self, units: Sequence[Unit]) -> int:
        """Of a worker with these units. Its stages' weights are always in files of their own."""
        prompt = self.prompt.kernels_of(
            [x for unit in units for x in self.prompt_layers[unit.name]]
        )
        token = self.token.kernels_of([x for unit in units for x in unit.layers])
        split = decoder_memory(prompt, token, self.prompt_graph, self.token.model)
        return split.peak_bytes + WORKER_BYTES

    def room_bytes(self, ends: Sequence[Unit], blocks: Sequence[Unit], share: float) -> int:
        """The weights and caches of the ends, and of as many blocks as fit a share of the limit."""
        counts = range(not ends, len(blocks) + 1)
        fitting = bisect_right(
            counts, share * self.limit_bytes, key=lambda n: self.peak_bytes([*ends, *blocks[:n]])
        )
        return held_by([*ends, *blocks[: counts[fitting - 1]]]) if fitting else 0


def within_decoder_peaks(
    problem: Problem,
    memories: Mapping[str, DecoderMemory],
    limits_bytes: Mapping[str, float],
    share: float = 1.0,
) -> Problem:
    """Blocks are alike, so a host's peak follows from their number and from which ends it has."""
    first, *blocks = problem.units
    last = [blocks.pop()] if blocks else []
    blocks.sort(key=lambda unit: -held_by([unit]))
    rooms = {
        host: tuple(
            min(memory.room_bytes(ends, blocks, share), limits_bytes[host])
            for ends in ([], [first], last, [first, *last])
        )
        for host, memory in memories.items()
        if memory.limit_bytes < inf and host in problem.hosts
    }
    most = {host: max(own) for host, own in rooms.items()}
    return replace(problem, memory_bytes={**problem.memory_bytes, **most}, end_rooms=rooms)


def peaks_of(
    problem: Problem, placement: Placement, memories: Mapping[str, DecoderMemory]
) -> dict[str, int]:
    """By host. One process runs all its stages."""
    held = {x: [unit for unit in problem.units if placement[unit.name] == x] for x in memories}
    return {host: memories[host].peak_bytes(units) for host, units in held.items() if units}


def overflows(
    problem: Problem, placement: Placement, memories: Mapping[str, DecoderMemory]
) -> Iterator[str]:
    for host, peak in peaks_of(problem, placement, memories).items():
        text, memory = f"'{host}' needs a peak of {peak / 1e6:,.0f} MB", memories[host]
        if peak > (total := memory.token.total_bytes or inf):
            yield (
                f"{text}, past the device's memory of {total / 1e6:,.0f} MB. Give it a "
                "peak_memory_mb below that."
            )
        elif memory.limit_bytes == inf and peak > (held := problem.memory_bytes[host]):
            yield (
                f"{text}. Its memory_mb of {held / 1e6:,g} limits only its weights and KV cache. "
                "To limit the whole process, give it peak_memory_mb instead."
            )
        elif peak > NEARLY_FULL * memory.limit_bytes:
            yield (
                f"{text}, which is {peak / memory.limit_bytes:.0%} of its peak_memory_mb. That is "
                "a prediction, so it may pass the limit."
            )
