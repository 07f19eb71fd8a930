import pytest

from latpred.device.runner import ExecutedKernel, Visit
from latpred.fusion.rules import Rules
from latpred.fusion.search import find_kernels
from latpred.graph.builder import GraphBuilder
from latpred.profiler.samples import kernel_times


def test_kernels_that_ran_as_one_share_its_time():
    b = GraphBuilder()
    x = b.input((1, 64, 64))
    scores = b.layer("Softmax", b.layer("MatMul", x, x))
    graph = b.build(b.layer("Relu", b.layer("MatMul", scores, x)))
    names = tuple(layer.name for layer in graph.layers)
    executed = (
        ExecutedKernel(names[:3], samples_ms=(6,)),
        ExecutedKernel(names[3:], samples_ms=(1,)),
    )
    grouping = find_kernels(graph, Rules())
    times = kernel_times(grouping, [Visit(kernels=executed)], [1])
    first, softmax, second, relu = map(times.get, grouping.kernels)
    assert first + softmax + second == pytest.approx(6) and relu == 1
    assert 0 < softmax < first == second
