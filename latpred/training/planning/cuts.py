"""Where a graph can be cut for training, and what crosses there."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from latpred.graph.batches import batch_axes
from latpred.graph.learning import learned, with_gradients
from latpred.graph.structure import Graph, Tensor


@dataclass(frozen=True)
class TrainingCut:
    name: str  # of the last layer on the client
    position: int  # how many layers are on the client
    depth: int  # how many of those have weights
    crossing: tuple[Tensor, ...]  # in the order in which they are made

    @property
    def size_bytes(self) -> int:
        return sum(tensor.size_bytes for tensor in self.crossing)


def cuts_of(graph: Graph, names: Mapping[int, str] | None = None) -> list[TrainingCut]:
    """The cuts where each side has weights of its own, and no raw input crosses."""
    found = (cut for cut in _all_cuts(graph) if names is None or cut.position in names)
    return [
        TrainingCut(names[x.position], x.position, x.depth, x.crossing) if names else x
        for x in found
    ]


def _all_cuts(graph: Graph) -> Iterator[TrainingCut]:
    axes, flowing, batch = batch_axes(graph), with_gradients(graph), graph.inputs[0].shape[0]
    last_use = {t: i for i, x in enumerate(graph.layers) for t in (*x.activations, *learned(x))}
    last_use.update(dict.fromkeys(graph.outputs, len(graph.layers)))
    last_weighted = max((i for i, x in enumerate(graph.layers) if learned(x)), default=0)
    alive, depth = [tensor for tensor in graph.inputs if not tensor.constant], 0
    for index, layer in enumerate(graph.layers[:last_weighted]):
        depth += bool(learned(layer))
        alive = [t for t in (*alive, *learned(layer), *layer.outputs) if last_use.get(t, 0) > index]
        can_cross = all(t in flowing and axes.get(t) == 0 and t.shape[0] == batch for t in alive)
        if depth and can_cross and layer.op != "Split":
            yield TrainingCut(layer.name, index + 1, depth, tuple(alive))
