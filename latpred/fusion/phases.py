"""The kernels of a training step. Eager PyTorch fuses nothing: each is one phase of one layer."""

from collections.abc import Iterator
from dataclasses import replace

from latpred.fusion.kernel import Kernel
from latpred.graph.learning import learned, with_gradients
from latpred.graph.operators import kind_of
from latpred.graph.structure import Graph

FORWARD, BACKWARD, OPTIMISER = "forward", "backward", "optimiser"
WEIGHTS_ONLY = "first"  # as a follower: no earlier layer waits for this one's gradient


def step_kernels(graph: Graph) -> Iterator[Kernel]:
    forward = [
        Kernel(kind_of(x), (), (x,), x, x.activations, outputs, False, False, phase=FORWARD)
        for x in graph.layers
        for outputs in [x.outputs if x.op == "Split" else x.outputs[:1]]
    ]
    yield from forward
    flowing = with_gradients(graph)
    for kernel in reversed(forward):
        if kernel.outputs[0] in flowing:
            followers = (WEIGHTS_ONLY,) * flowing.isdisjoint(kernel.inputs)
            yield replace(kernel, phase=BACKWARD, followers=followers)
    yield from (replace(x, phase=OPTIMISER) for x in forward if learned(x.layers[0]))
