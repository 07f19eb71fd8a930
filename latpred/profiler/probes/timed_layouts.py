"""Sees a step's layouts from time alone, by making the runtime convert its tensors.

A chain of Sums hands a tensor's layout on to many tensors, and one more Sum gathers them. A plain
operand makes that one plain, which costs a conversion for each exactly if they existed only in
the blocked layout. So what a step writes shows many times over, although it runs only once.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Graph, Tensor
from latpred.profiler.probes.graphs import declared
from latpred.profiler.probes.layouts import LayoutCase, SeenLayouts
from latpred.profiler.probes.sequential_test import SequentialTest, Verdict

_LEAST_VISIBLE = 0.04  # of a probe's time
_GAUGE_CHANNELS = (64, 16, 32, 48, 80)
# Of what conversions add to the gauge. Under half, since those of few channels are cheaper.
_THRESHOLD = 0.4
_SIDE = 2  # larger tensors slow the Sums as much as the conversions


class TimedLayouts:
    def __init__(self, test: SequentialTest) -> None:
        """Time a convolution, to learn what a layout conversion costs."""
        self._writes = _Conversions(test, _writing_probe)
        self._reads = _Conversions(test, _reading_probe)

    def observe(self, cases: Sequence[LayoutCase]) -> list[SeenLayouts | None]:
        """The layouts of each case, or None if they are unknown."""
        movable = {kind for kind, step in declared()["steps"].items() if step.get("movable")}
        written = self._writes.verdicts([case for case in cases if case.kind not in movable])
        # A plain input hides how it is read, so that is taken from the same case given blocked.
        twins = {x: replace(x, given="blocked") for x in written if written[x].passed}
        read = self._reads.verdicts(list(twins.values()))

        def seen(case: LayoutCase) -> SeenLayouts:
            if case not in twins:
                return SeenLayouts(False, False, written[case].decided, written[case].confidence)
            # Its signal is weaker, so in doubt a step reads the layout that it writes.
            reads = read.get(twins[case], Verdict())
            confidence = min(written[case].confidence, reads.confidence)
            return SeenLayouts(not reads.failed, True, confidence=confidence)

        return [seen(case) if case in written else None for case in cases]


class _Conversions:
    def __init__(self, test: SequentialTest, probe: Callable[[LayoutCase, bool], Graph]) -> None:
        self._test, self._probe = test, probe
        self._known: dict[LayoutCase, Verdict] = {}
        # Every layout rule hangs on this, so one disturbed probe must not decide it.
        gauges = [LayoutCase("Conv", "blocked", count, count) for count in _GAUGE_CHANNELS]
        shares = [x.added_us[0] / x.base_us for x in self._time(gauges, _LEAST_VISIBLE) if x.passed]
        self._least_share = _THRESHOLD * median(shares) if len(shares) > 1 else None

    def _time(self, cases: Sequence[LayoutCase], least_share: float) -> list[Verdict]:
        """A share of the probe's time stays the same when the machine slows down."""
        return self._test.decide(
            [[self._probe(case, forced) for forced in (False, True)] for case in cases],
            lambda base_us, added_us: added_us[0] - least_share * base_us,
        )

    def verdicts(self, cases: Sequence[LayoutCase]) -> dict[LayoutCase, Verdict]:
        """Whether a plain operand costs conversions, for each case that could be timed."""
        if self._least_share is None:
            return {}
        new = [case for case in dict.fromkeys(cases) if case not in self._known]
        self._known.update(zip(new, self._time(new, self._least_share), strict=True))
        return {case: self._known[case] for case in cases if self._known[case].added_us}


def _writing_probe(case: LayoutCase, forced: bool) -> Graph:
    build = case.builder(_SIDE)
    _, gathered = _chain_of_sums(build.builder, build.head(case.kind, case.given), forced)
    return build.graph(gathered)


def _reading_probe(case: LayoutCase, forced: bool) -> Graph:
    """A step that reads the plain layout has had the chain's tensors converted already."""
    build = case.builder(_SIDE)
    first, *others = (build.source("blocked", shape) for shape in build.input_shapes(case.kind))
    chain, gathered = _chain_of_sums(build.builder, first, forced)
    results = [build.step(case.kind, x, *others) for x in chain]
    return build.graph(gathered, build.builder.layer("Sum", *results))


def _chain_of_sums(b: GraphBuilder, x: Tensor, forced: bool) -> tuple[list[Tensor], Tensor]:
    """Tensors in the layout of `x`, and their sum, which is plain if that is `forced`."""
    chain = [x]
    for _ in range(declared()["timing"]["repeats"]):
        chain.append(b.layer("Sum", chain[-1], x))
    plain = b.input(x.shape)  # in both graphs, since feeding it takes time
    return chain[1:], b.layer("Sum", *chain[1:], plain if forced else x)
