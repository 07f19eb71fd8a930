"""Sees a step's layouts from time alone, by making the runtime convert its tensors.

Many copies of a step feed one Sum, and their inputs another. One plain operand makes a Sum plain,
which costs a conversion for each copy exactly if its tensors existed only in the blocked layout.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from latpred.graph.structure import Graph, Tensor
from latpred.profiler.probes.graphs import declared
from latpred.profiler.probes.layouts import LayoutCase, channels_for
from latpred.profiler.probes.timed_rounds import Rounds, TimeGroups, passing_times

_INPUTS, _OUTPUTS = 0, 1
_LEAST_VISIBLE = 0.05  # of a probe's time
_GAUGE_CHANNELS = (64, 16, 32, 48, 80, 96)


class TimedLayouts:
    def __init__(self, time_groups: TimeGroups) -> None:
        """Time a convolution, to learn what a layout conversion costs."""
        self._time_groups = time_groups
        # A convolution shows whether there is a blocked layout at all, and what converting costs.
        # Every layout rule hangs on this, so one disturbed probe must not decide it.
        cases = [LayoutCase("Conv", "blocked", count, count) for count in _GAUGE_CHANNELS]
        seen = list(filter(None, (_conversion_us(*self._time([case])) for case in cases)))
        self._conversion_us = median(seen) if len(seen) > 1 else None

    def _time(self, cases: Sequence[LayoutCase]) -> Sequence[Rounds]:
        return self._time_groups(
            [
                [_summed_copies(case, forced) for forced in (None, _INPUTS, _OUTPUTS)]
                for case in cases
            ]
        )

    def observe(self, cases: Sequence[LayoutCase]) -> list[tuple[bool, bool] | None]:
        """Whether each case reads and writes the blocked layout, or None if that is unknown."""
        if self._conversion_us is None:
            return [None] * len(cases)
        least_us = self._conversion_us / 2
        # A plain input hides how it is read, so that is taken from the same case given blocked.
        twins = [replace(case, given="blocked") for case in cases]
        timed = list(dict.fromkeys((*cases, *twins)))
        rounds = dict(zip(timed, self._time(timed), strict=True))

        def converts(case: LayoutCase, side: int) -> bool:
            return passing_times(rounds[case], lambda added: added[side] > least_us) is not None

        outcomes: list[tuple[bool, bool] | None] = []
        for case, twin in zip(cases, twins, strict=True):
            writes = converts(case, _OUTPUTS)
            reads = converts(twin, _INPUTS) and (writes or case == twin)
            outcomes.append((reads, writes) if rounds[case] and rounds[twin] else None)
        return outcomes


def _conversion_us(rounds: Rounds) -> float | None:
    copy_us = 1000 * min((times[0] for times in rounds), default=0) / _repeats()
    added = passing_times(rounds, lambda added: min(added) > _LEAST_VISIBLE * copy_us)
    return min(added) if added else None


def _repeats() -> int:
    return int(declared()["timing"]["repeats"])


def _summed_copies(case: LayoutCase, forced: int | None) -> Graph:
    build = case.builder(side=2)
    b, aligned = build.builder, channels_for("blocked")
    images = [b.input((1, aligned, *shape[2:])) for shape in build.input_shapes(case.kind)]
    sides: tuple[list[Tensor], list[Tensor]] = ([], [])

    def source(image: Tensor) -> Tensor:
        made = b.conv(image, case.in_channels)
        return b.layer("Softmax", made, axis=1) if case.given == "plain" else made

    # Every source has several readers, so that no copy fuses with its maker.
    others = [source(image) for image in images[1:]]
    for _ in range(_repeats()):
        sides[_INPUTS].append(source(images[0]))
        sides[_OUTPUTS].append(build.step(case.kind, sides[_INPUTS][-1], *others))
    outputs = []
    for side, tensors in enumerate(sides):
        blocked = b.conv(b.input((1, aligned, *tensors[0].shape[2:])), tensors[0].channels)
        plain = b.layer("Softmax", blocked, axis=1)
        outputs += [plain, b.layer("Sum", *tensors, plain if side == forced else blocked)]
    return b.build(*outputs)
