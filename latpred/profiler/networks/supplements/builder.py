"""Builds kernels side by side, at one size after another."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Graph, Shape, Tensor
from latpred.profiler.networks.blocks import Draws


class CaseBuilder(GraphBuilder):
    """Its kernels read inputs of about `elements`, and all that they make is an output."""

    def __init__(self, name: str, draw: Draws) -> None:
        """Start with no size."""
        super().__init__(name)
        self.draw, self.elements, self.float_type = draw, 0.0, "float32"
        self._shared: dict[tuple[str, float], Tensor] = {}

    def resize(self, elements: float) -> None:
        """Go on with new inputs of this size."""
        self.elements, self._shared = elements, {}

    def given(self, *shape: int, dtype: str = "float32") -> Tensor:
        """An input. One of integers is fed ones, so it can index any axis of two or more."""
        return self._keep(self._assembler.add_input(self._next_name("given"), shape, dtype))

    def like(self, x: Tensor, dtype: str = "") -> Tensor:
        """Another input of this shape."""
        return self.given(*x.shape, dtype=dtype or x.dtype)

    def stored(self, *shape: int, dtype: str) -> Tensor:
        """A weight of any type."""
        return self._keep(replace(super().weight(*shape), dtype=dtype))

    def weight(self, *shape: int) -> Tensor:
        return self.stored(*shape, dtype=self.float_type)

    def constant(self, value: float | Sequence[float], dtype: str = "") -> Tensor:
        literal = super().constant(value)
        assert literal.value is not None
        dtype = dtype or (self.float_type if literal.dtype == "float32" else literal.dtype)
        return self._keep(replace(literal, dtype=dtype, value=literal.value.astype(dtype)))

    def several(self, count: int, op: str, *inputs: Tensor | None, **attrs: Any) -> list[Tensor]:
        """A layer with this many outputs."""
        return list(self._add(op, inputs, count, attrs))

    def count(self, cost: float = 1) -> int:
        """How many elements suit a kernel that takes `cost` times as long as most for each."""
        return max(round(self.elements / cost), 16)

    def image(self, cost: float = 1) -> Tensor:
        """A feature map. Kernels share it, so that it is in the caches as inside a network."""

        def shape() -> Shape:
            widest = self.count(cost) / 16
            channels = self.draw.channels(min(self.draw.between("map_features"), widest))
            side = max(round((self.count(cost) / channels) ** 0.5 / 2) * 2, 4)
            return 1, max(channels, 2), side, side

        return self._share("image", cost, shape)

    def tokens(self, cost: float = 1) -> Tensor:
        """A sequence, whose features divide into heads of 32 or 64."""

        def shape() -> Shape:
            features = (self.count(cost) * self.draw.between("features_per_token")) ** 0.5
            features = max(round(features / 64), 1) * 64
            return 1, max(round(self.count(cost) / features), 2), features

        return self._share("tokens", cost, shape)

    def _share(self, what: str, cost: float, shape: Callable[[], Shape]) -> Tensor:
        if (what, cost) not in self._shared:
            self._shared[what, cost] = self.given(*shape())
        return self._shared[what, cost]

    def finish(self) -> Graph:
        """The network of all that was added."""
        draft = self._assembler.finish(self._name, ())
        unread = [tensor for tensor in draft.producers if not draft.consumers[tensor]]
        inputs = [tensor for tensor in draft.inputs if draft.consumers[tensor]]
        return replace(draft, inputs=tuple(inputs), outputs=tuple(unread))


# Adds one kernel, with whatever must come before and after it.
Case = Callable[[CaseBuilder], object]
Group = dict[str, Case]
