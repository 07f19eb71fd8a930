"""Sees from time alone whether a Pad is fused into the convolution or pooling after it."""

from latpred.fusion.rules import LeaderRule
from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Graph
from latpred.profiler.probes.graphs import declared
from latpred.profiler.probes.sequential_test import SequentialTest, Verdict

# One window on a large image, so that the leader is most of the time.
_CHANNELS, _SIDE = 8, 24
_GROUPS = {"Conv": 1, "Conv.grouped": 2, "Conv.depthwise": _CHANNELS}


def detect_leaders(test: SequentialTest) -> tuple[LeaderRule, ...]:
    """A Pad is gone if it adds under half of what the cheapest real kernel does."""
    kinds = declared()["chains"]["leaders"]["Pad"]
    groups = [[_copies(leader, kind) for leader in (None, "Pad", "Relu")] for kind in kinds]
    verdicts = test.decide(groups, lambda _, added: 0.5 * added[1] - max(added[0], 0))
    return tuple(
        LeaderRule("Pad", kind, beside_relu(verdict), verdict.confidence)
        for kind, verdict in zip(kinds, verdicts, strict=True)
        if verdict.passed
    )


def beside_relu(verdict: Verdict) -> str:
    """The evidence of a probe whose last graph has a Relu in place of the step."""
    return "adds {:.2f} µs, where a Relu adds {:.2f} µs".format(*verdict.added_us)


def _copies(leader: str | None, kind: str) -> Graph:
    """Each has an input of its own, or a runtime could merge them."""
    b, outputs = GraphBuilder("probe"), []
    side = _SIDE - (leader == "Pad")
    for _ in range(declared()["timing"]["repeats"]):
        x = b.input((1, _CHANNELS, side, side))
        if leader == "Pad":
            x = b.layer("Pad", x, b.constant([0, 0, 0, 0, 0, 0, 1, 1]))
        elif leader:
            x = b.layer(leader, x)
        if kind in _GROUPS:
            outputs.append(b.conv(x, _CHANNELS, 3, _SIDE, groups=_GROUPS[kind], padding=0))
        else:
            outputs.append(b.layer(kind, x, kernel_shape=[3, 3], strides=[_SIDE, _SIDE]))
    return b.build(*outputs)
