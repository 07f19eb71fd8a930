"""Layers on tokens, of shape (batch, tokens, features), as PyTorch exports them."""

from collections.abc import Sequence
from dataclasses import dataclass

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Tensor


def linear(b: GraphBuilder, x: Tensor, features: int, bias: bool = True) -> Tensor:
    y = b.layer("MatMul", x, b.weight(x.shape[-1], features))
    return b.add(b.weight(features), y) if bias else y


def layer_norm(b: GraphBuilder, x: Tensor) -> Tensor:
    return b.layer("LayerNormalization", x, b.weight(x.shape[-1]), b.weight(x.shape[-1]))


def perceptron(b: GraphBuilder, x: Tensor, hidden: int, activation: str = "gelu") -> Tensor:
    return linear(b, b.activation(linear(b, x, hidden), activation), x.shape[-1])


def to_tokens(b: GraphBuilder, image: Tensor) -> Tensor:
    return b.transpose(b.reshape(image, *image.shape[:2], -1), 0, 2, 1)


def to_image(b: GraphBuilder, x: Tensor, rows: int) -> Tensor:
    return b.reshape(b.transpose(x, 0, 2, 1), x.shape[0], x.shape[2], rows, -1)


def part(b: GraphBuilder, x: Tensor, axis: int, start: int, end: int, step: int = 1) -> Tensor:
    return b.layer("Slice", x, *(b.constant([number]) for number in (start, end, axis, step)))


@dataclass(frozen=True)
class Attention:
    heads: int
    packed: bool = True  # one product makes the queries, keys and values
    scaled: str = "both"  # which get the scale: "both" queries and keys, "queries" or "scores"

    def __call__(
        self,
        b: GraphBuilder,
        x: Tensor,
        source: Tensor | None = None,
        biases: Sequence[Tensor] = (),
    ) -> Tensor:
        """The keys and values come from `source`, or else from `x`."""
        queries, keys, values = self._projections(b, x, source)
        scale = float(queries.shape[-1] ** -0.5)
        if self.scaled == "both":
            queries, keys = (b.multiply(t, b.constant(scale**0.5)) for t in (queries, keys))
        elif self.scaled == "queries":
            queries = b.multiply(queries, b.constant(scale))
        scores = b.layer("MatMul", queries, keys)
        if self.scaled == "scores":
            scores = b.multiply(scores, b.constant(scale))
        for bias in biases:
            scores = b.add(scores, bias)
        mixed = b.layer("MatMul", b.layer("Softmax", scores, axis=-1), values)
        return linear(b, b.reshape(b.transpose(mixed, 0, 2, 1, 3), *x.shape), x.shape[-1])

    def _projections(self, b: GraphBuilder, x: Tensor, source: Tensor | None) -> list[Tensor]:
        """Each is (batch, heads, tokens, depth), but the keys have their tokens last."""
        batch, tokens, features = x.shape
        if self.packed and source is None:
            joint = b.reshape(linear(b, x, 3 * features), batch, tokens, 3, self.heads, -1)
            thirds = b.split(b.transpose(joint, 2, 0, 3, 1, 4), [1, 1, 1], axis=0)
            queries, keys, values = (b.layer("Squeeze", t, b.constant([0])) for t in thirds)
            return [queries, b.transpose(keys, 0, 1, 3, 2), values]
        orders = (x, (0, 2, 1, 3)), (source or x, (0, 2, 3, 1)), (source or x, (0, 2, 1, 3))
        return [
            b.transpose(b.reshape(linear(b, t, features), *t.shape[:2], self.heads, -1), *order)
            for t, order in orders
        ]
