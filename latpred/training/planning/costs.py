"""The time, the traffic and the memory of one epoch, for one scheme at one cut."""

from dataclasses import dataclass
from itertools import accumulate

from latpred.graph.batches import stretch
from latpred.graph.builder import GraphBuilder
from latpred.graph.learning import Memory, learned, memory_after_each, memory_of
from latpred.graph.structure import Graph
from latpred.training.planning.cuts import TrainingCut
from latpred.training.planning.epoch_time import Stream, together_ms
from latpred.training.planning.fleet import Fleet, Member
from latpred.training.schemes import LABEL_BYTES, Scheme, head_kernel_size

# An allowance for what no profile measures: gathering a batch, or handling a message at one end.
_HANDLING_MS, _HANDLED_BYTES_PER_MS = 0.15, 2e6
_SERVER = "\0the server, which takes one step at a time"
_NOTHING = Memory(0, 0, 0, 0)


@dataclass(frozen=True)
class TrainingPlan:
    scheme: str
    cut: str | None  # the last layer on the clients
    depth: int | None  # how many layers with weights are before it
    epoch_seconds: float
    bytes_up: int  # from all clients, in an epoch
    bytes_down: int
    client_memory_bytes: int
    server_memory_bytes: int


def _handling_ms(*sizes_bytes: int) -> float:
    return sum(_HANDLING_MS + size / _HANDLED_BYTES_PER_MS for size in sizes_bytes)


class Costs:
    def __init__(self, graph: Graph, fleet: Fleet) -> None:
        """Predict each layer's step time on each member, once for all plans."""
        self._graph, self._fleet, self._batch = graph, fleet, graph.inputs[0].shape[0]
        self._by_speed = {member.speed: member for member in (*fleet.clients, fleet.server)}
        steps = {speed: member.step_ms(graph) for speed, member in self._by_speed.items()}
        self._up_to_ms = {speed: [0.0, *accumulate(ms)] for speed, (ms, _) in steps.items()}
        self._threads = {speed: member.threads for speed, member in self._by_speed.items()}
        self._memory = [_NOTHING, *memory_after_each(graph)]
        self._gathering_ms = _handling_ms(graph.inputs[0].size_bytes)
        self.warnings = tuple(dict.fromkeys(text for _, own in steps.values() for text in own))

    def central_seconds(self) -> float:
        steps = sum(client.samples for client in self._fleet.clients) / self._batch
        return steps * (self._up_to_ms[self._fleet.server.speed][-1] + self._gathering_ms) / 1000

    def plan(
        self, scheme: Scheme, cut: TrainingCut | None, tail: TrainingCut | None
    ) -> TrainingPlan:
        """Predict one epoch."""
        end, clients = len(self._graph.layers), self._fleet.clients
        first, last = cut.position if cut else end, tail.position if tail else end
        head = self._head(cut) if cut and scheme.has_local_loss else None
        ups, downs = self._messages(scheme, cut, tail)
        whole, before, up_to_last = (self._memory[i] for i in (end, first, last))
        served, extra = up_to_last.total - before.total, memory_of(head) if head else _NOTHING
        state_bytes = whole.weights - up_to_last.weights + before.weights + extra.weights

        handling_ms = _handling_ms(*ups, *downs)
        client_ms = {
            speed: up_to[-1] - up_to[last] + up_to[first] + self._gathering_ms + handling_ms
            + (sum(self._by_speed[speed].step_ms(head)[0]) if head else 0)
            for speed, up_to in self._up_to_ms.items()
        }  # fmt: skip
        server_ms = self._server_ms(first, last, is_detached=bool(head)) + handling_ms
        streams = [
            self._stream(x, client_ms[x.speed], server_ms, ups, downs, state_bytes) for x in clients
        ]
        groups = [[stream] for stream in streams] if scheme.takes_turns else [streams]
        capacities, samples = {**self._fleet.cores, _SERVER: 1}, sum(x.samples for x in clients)
        exchanged = state_bytes * len(clients)
        return TrainingPlan(
            scheme=scheme.name,
            cut=cut.name if cut else None,
            depth=cut.depth if cut else None,
            epoch_seconds=sum(together_ms(group, capacities) for group in groups) / 1000,
            bytes_up=sum(ups) * samples // self._batch + exchanged,
            bytes_down=sum(downs) * samples // self._batch + exchanged,
            client_memory_bytes=whole.total - served + extra.total,
            server_memory_bytes=self._server_memory(scheme, before, up_to_last, state_bytes),
        )

    def _messages(
        self, scheme: Scheme, cut: TrainingCut | None, tail: TrainingCut | None
    ) -> tuple[list[int], list[int]]:
        """The sizes of those of one step: up, and down."""
        if cut is None:
            return [], []
        if tail is not None:
            return [cut.size_bytes, tail.size_bytes], [tail.size_bytes, cut.size_bytes]
        gradients = [] if scheme.has_local_loss else [cut.size_bytes]
        return [cut.size_bytes + LABEL_BYTES * self._batch], gradients

    def _server_ms(self, first: int, last: int, is_detached: bool) -> float:
        """Where no gradient goes down, the server's first layers do less."""
        server, layers = self._fleet.server, self._graph.layers
        up_to = self._up_to_ms[server.speed]
        if not is_detached:
            return up_to[last] - up_to[first]
        start = next(i for i in range(first, last) if learned(layers[i])) + 1
        return (
            up_to[last] - up_to[start] + sum(server.step_ms(stretch(self._graph, first, start))[0])
        )

    def _stream(
        self,
        client: Member,
        own_ms: float,
        server_ms: float,
        ups: list[int],
        downs: list[int],
        state_bytes: int,
    ) -> Stream:
        server = self._fleet.server
        link_ms = sum(map(client.up.transfer_ms, ups)) + sum(map(client.down.transfer_ms, downs))
        waits = bool(downs)  # otherwise computing and sending overlap
        cycle_ms = own_ms + link_ms + server_ms if waits else max(own_ms, link_ms, server_ms)
        uses = {_SERVER: server_ms, client.machine: own_ms * self._threads[client.speed]}
        uses[server.machine] = uses.get(server.machine, 0) + server_ms * self._threads[server.speed]
        exchange_ms = sum(link.transfer_ms(state_bytes, 2) for link in (client.up, client.down))
        exchange_ms += 4 * _handling_ms(state_bytes)
        return Stream(client.samples / self._batch, cycle_ms, uses, exchange_ms)

    def _server_memory(
        self, scheme: Scheme, before: Memory, up_to_last: Memory, state_bytes: int
    ) -> int:
        clients, activations = len(self._fleet.clients), up_to_last.activations - before.activations
        lasting = up_to_last.total - before.total - activations
        collected = state_bytes * (1 if scheme.takes_turns else clients + 1)
        return activations + lasting * (clients if scheme.copies_server_part else 1) + collected

    def _head(self, cut: TrainingCut) -> Graph:
        b, shape = GraphBuilder("head"), cut.crossing[-1].shape
        x, kernel_size = b.input(shape), head_kernel_size(shape)
        x = b.average_pool(x, kernel_size, kernel_size) if kernel_size > 1 else x
        return b.build(b.dense(x, self._graph.outputs[0].shape[-1]))
