"""ViT (Dosovitskiy et al., 2021) and BERT (Devlin et al., 2019)."""

from latpred.errors import ModelError
from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Tensor
from latpred.zoo.attention import Attention, layer_norm, perceptron, to_tokens

_HEAD_DEPTH = 64
_VOCABULARY = 30522


def _heads(width: float) -> int:
    """Width 1 is the base model, with twelve."""
    return max(round(12 * width), 1)


def vit(b: GraphBuilder, x: Tensor, width: float, classes: int, layers: int, patch: int) -> Tensor:
    """A vision transformer."""
    if x.shape[2] % patch:
        raise ModelError(f"The resolution must be a multiple of the patch size, {patch}.")
    heads = _heads(width)
    x = to_tokens(b, b.conv(x, heads * _HEAD_DEPTH, patch, patch, padding=0))
    x = b.concat(b.weight(x.shape[0], 1, x.shape[2]), x)
    x = b.add(x, b.weight(1, *x.shape[1:]))
    for _ in range(layers):
        x = b.add(x, Attention(heads)(b, layer_norm(b, x)))
        x = b.add(x, perceptron(b, layer_norm(b, x), 4 * x.shape[2]))
    return b.dense(b.layer("Gather", layer_norm(b, x), b.constant(0), axis=1), classes)


def bert(b: GraphBuilder, ids: Tensor, width: float, classes: int, layers: int) -> Tensor:
    """A BERT encoder."""
    heads = _heads(width)
    x = b.layer("Gather", b.weight(_VOCABULARY, heads * _HEAD_DEPTH), ids)
    x = layer_norm(b, b.add(x, b.weight(1, *x.shape[1:])))
    for _ in range(layers):
        x = layer_norm(b, b.add(Attention(heads, packed=False)(b, x), x))
        x = layer_norm(b, b.add(perceptron(b, x, 4 * x.shape[2]), x))
    first = b.layer("Gather", x, b.constant(0), axis=1)
    return b.dense(b.dense(first, x.shape[2], activation="tanh"), classes)
