"""Finds where a built graph can be cut into segments, which a search's candidates share.

A segment starts with a step that reads only the step before it, and that tensor is all that it and
later segments read of earlier ones. Each profile then judges whether its runtime fuses across.
"""

from collections.abc import Sequence

from latpred.graph.operators import OPERATORS
from latpred.graph.traits import Category

Bounds = tuple[int, ...]  # the first step of each segment, and then the end

_WHOLE = (Category.CONVOLUTION, Category.MATRIX_PRODUCT, Category.POOLING, Category.NORMALISATION)
# Lowering never collapses one of these into a later layer, so it alone tells what reads a cut.
_OPENING = frozenset(op for op, row in OPERATORS.items() if row.category in _WHOLE or row.clamps)


class Cuts:
    """The places at which a segment may still start, as the steps are added one by one."""

    def __init__(self) -> None:
        """Start with none."""
        self.sure: list[int] = []  # at a convolution, which next to no runtime fuses backwards
        self._waiting: list[int] = []  # good only if a later step reads the same tensor
        self._likely: list[int] = []

    def offer(self, place: int, op: str) -> None:
        """A step that begins with this operator reads only the one before it."""
        if op in ("Conv", "Split"):
            self._likely.append(place)
        elif op in _OPENING:
            self._waiting.append(place)

    def reach_back(self, source: int) -> None:
        """The next step reads this one, and none before it."""
        reader, waiting = source + 1, self._waiting
        for places in (self.sure, waiting, self._likely):
            while places and places[-1] > reader:
                places.pop()
        if waiting and waiting[-1] == reader:
            self._likely.append(waiting.pop())

    def bounds(self, end: int) -> Sequence[Bounds]:
        """The ways to cut the steps so far, the finest first."""
        if self.sure[:1] != [1]:
            return ()
        coarse = (*self.sure, end)
        return (tuple(sorted({*coarse, *self._likely})), coarse) if self._likely else (coarse,)
