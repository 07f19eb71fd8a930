"""The nodes that a runtime executes are matched to a model's layers."""

import latpred
from latpred.loading.models import Model


def test_a_trace_tells_apart_convolutions_that_were_saved_with_their_activations(runner):
    b = latpred.GraphBuilder()
    x = b.input((1, 32, 8, 8))
    for _ in range(3):
        x = b.layer("com.microsoft:FusedConv", x, b.weight(32, 32, 1, 1), activation="Relu")
    visit = runner.inspect(Model("fused", b.build(x)), 60)
    assert [len(kernel.layers) for kernel in visit.kernels if kernel.layers] == [1, 1, 1]
