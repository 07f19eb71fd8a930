"""A graph network that predicts a whole model's time, after BRP-NAS (Dudziak et al., 2020).

It is a baseline, and needs PyTorch. As there, a global node reads every layer. Unlike there, a
layer also gives its sizes, since these networks do not come from one search space.
"""

from collections.abc import Sequence
from math import log, log1p
from random import Random

import torch

from latpred.graph.operators import kind_of, macs_of
from latpred.graph.structure import Graph

_WIDTH, _DEPTH, _EPOCHS, _BATCH = 64, 3, 40, 8
_Encoded = tuple[torch.Tensor, torch.Tensor, torch.Tensor]  # kinds, sizes, and who reads whom


class _Network(torch.nn.Module):
    def __init__(self, kinds: int) -> None:
        super().__init__()
        self.kinds, self.sizes = torch.nn.Embedding(kinds, _WIDTH), torch.nn.Linear(4, _WIDTH)
        self.layers = torch.nn.ModuleList(
            torch.nn.Linear(2 * _WIDTH, _WIDTH) for _ in range(_DEPTH)
        )
        self.time = torch.nn.Linear(_WIDTH, 1)

    def forward(self, graph: _Encoded) -> torch.Tensor:
        kinds, sizes, neighbours = graph
        x = 0.1 * self.kinds(kinds) + self.sizes(sizes)
        for layer in self.layers:
            x = x + layer(torch.cat([x, neighbours @ x], dim=1)).relu()
        return torch.logsumexp(self.time(x).squeeze(1) - 4, dim=0)


def _encoded(graph: Graph, kinds: Sequence[str]) -> _Encoded:
    place = {layer: index for index, layer in enumerate(graph.layers)}
    neighbours = torch.eye(len(place))
    for tensor, maker in graph.producers.items():
        for reader in graph.consumers[tensor]:
            neighbours[place[maker], place[reader]] = neighbours[place[reader], place[maker]] = 1
    sizes = [
        (macs_of(x), *(sum(t.size_bytes for t in y) for y in (x.activations, x.outputs, x.weights)))
        for x in graph.layers
    ]
    return (
        torch.tensor([kinds.index(x) if x in kinds else 0 for x in map(kind_of, graph.layers)]),
        torch.tensor([[(log1p(size) - 12) / 4 for size in row] for row in sizes]),
        neighbours / neighbours.sum(dim=1, keepdim=True),
    )


def predict_whole(known: Sequence[tuple[Graph, float]], graphs: Sequence[Graph]) -> list[float]:
    """From graphs with their milliseconds."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    kinds = ["", *sorted({kind_of(layer) for graph, _ in known for layer in graph.layers})]
    examples, random = [(_encoded(graph, kinds), log(ms)) for graph, ms in known], Random(0)
    network = _Network(len(kinds))
    optimiser = torch.optim.AdamW(network.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _EPOCHS)
    for _ in range(_EPOCHS):
        random.shuffle(examples)
        for start in range(0, len(examples), _BATCH):
            misses = [abs(network(x) - target) for x, target in examples[start : start + _BATCH]]
            optimiser.zero_grad()
            torch.autograd.backward(torch.stack(misses).mean())
            optimiser.step()
        schedule.step()
    with torch.no_grad():
        return [float(network(_encoded(graph, kinds)).exp()) for graph in graphs]
