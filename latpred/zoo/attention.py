"""Layers on tokens, of shape (batch, tokens, features), as PyTorch exports them."""

from collections.abc import Sequence
from dataclasses import dataclass

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Tensor


def linear(b: GraphBuilder, x: Tensor, features: int, bias: bool = True) -> Tensor:
    """A linear layer on the last axis."""
    y = b.layer("MatMul", x, b.weight(x.shape[-1], features))
    return b.add(b.weight(features), y) if bias else y


def layer_norm(b: GraphBuilder, x: Tensor, decomposed: bool = False) -> Tensor:
    """Layer normalisation over the last axis."""
    scale, shift = b.weight(x.shape[-1]), b.weight(x.shape[-1])
    if not decomposed:
        return b.layer("LayerNormalization", x, scale, shift)
    centred = b.layer("Sub", x, b.layer("ReduceMean", x, axes=[-1]))
    variance = b.layer("ReduceMean", b.layer("Pow", centred, b.constant(2.0)), axes=[-1])
    unit = b.layer("Div", centred, b.layer("Sqrt", b.add(variance, b.constant(1e-5))))
    return b.add(b.multiply(unit, scale), shift)


def activated(b: GraphBuilder, x: Tensor, name: str) -> Tensor:
    """An activation, which may also be one of two more decompositions of Gelu."""
    if name == "gelu_halved_first":
        erf = b.layer("Erf", b.layer("Div", x, b.constant(2**0.5)))
        return b.multiply(x, b.multiply(b.constant(0.5), b.add(erf, b.constant(1.0))))
    if name == "gelu_tanh":
        half, cube = b.multiply(x, b.constant(0.5)), b.layer("Pow", x, b.constant(3.0))
        inner = b.multiply(b.add(x, b.multiply(cube, b.constant(0.044715))), b.constant(0.7978846))
        return b.multiply(half, b.add(b.layer("Tanh", inner), b.constant(1.0)))
    return b.activation(x, name)


def perceptron(b: GraphBuilder, x: Tensor, hidden: int, activation: str = "gelu") -> Tensor:
    """A transformer's MLP."""
    return linear(b, activated(b, linear(b, x, hidden), activation), x.shape[-1])


def to_tokens(b: GraphBuilder, image: Tensor) -> Tensor:
    """One token for each pixel."""
    return b.transpose(b.reshape(image, *image.shape[:2], -1), 0, 2, 1)


def to_image(b: GraphBuilder, x: Tensor, rows: int) -> Tensor:
    """The tokens as an NCHW image."""
    return b.reshape(b.transpose(x, 0, 2, 1), x.shape[0], x.shape[2], rows, -1)


def part(b: GraphBuilder, x: Tensor, axis: int, start: int, end: int, step: int = 1) -> Tensor:
    """A slice along one axis."""
    return b.layer("Slice", x, *(b.constant([number]) for number in (start, end, axis, step)))


@dataclass(frozen=True)
class Attention:
    heads: int
    packed: bool = True  # one product makes the queries, keys and values
    scaled: str = "both"  # which get the scale: "both" queries and keys, "queries" or "scores"
    guarded: bool = False  # rows that a mask leaves empty become zeros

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
        shares = b.layer("Softmax", scores, axis=-1)
        if self.guarded:
            shares = b.layer("Where", b.layer("IsNaN", shares), b.constant(0.0), shares)
        mixed = b.layer("MatMul", shares, values)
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
