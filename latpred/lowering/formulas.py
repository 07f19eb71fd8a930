"""Functions and reductions that LiteRT lacks, by their definitions."""

from math import inf

from latpred.graph import parameters as read
from latpred.graph.structure import Layer, Tensor
from latpred.lowering.rewriting import Rewriter


def _softplus(out: Rewriter, x: Tensor) -> Tensor:
    return out.insert("Log", out.insert("Add", out.insert("Exp", x), out.constant(1)))


def softplus(out: Rewriter, layer: Layer) -> None:
    _softplus(out, layer.input())
    out.end_as(layer)


def mish(out: Rewriter, layer: Layer) -> None:
    out.become(layer, "Mul", layer.input(), out.insert("Tanh", _softplus(out, layer.input())))


def softsign(out: Rewriter, layer: Layer) -> None:
    x = layer.input()
    out.become(layer, "Div", x, out.insert("Add", out.insert("Abs", x), out.constant(1)))


def selu(out: Rewriter, layer: Layer) -> None:
    x, alpha = layer.input(), layer.attrs.get("alpha", 1.67326319)
    below = out.insert("Mul", out.insert("Elu", x), out.constant(alpha))
    either = out.insert("Where", out.insert("Greater", x, out.constant(0)), x, below)
    out.become(layer, "Mul", either, out.constant(layer.attrs.get("gamma", 1.05070102)))


def celu(out: Rewriter, layer: Layer) -> None:
    x, alpha = layer.input(), layer.attrs.get("alpha", 1)
    if alpha == 1:
        return out.become(layer, "Elu", x)
    unit = out.insert("Elu", out.insert("Mul", x, out.constant(1 / alpha)))
    return out.become(layer, "Mul", unit, out.constant(alpha))


def is_infinite(out: Rewriter, layer: Layer) -> None:
    x, signs = layer.input(), [layer.attrs.get(f"detect_{x}", 1) for x in ("negative", "positive")]
    x = out.insert("Abs", x) if all(signs) else x
    out.become(layer, "Equal", x, out.constant(inf if signs[1] else -inf))


def divide(out: Rewriter, layer: Layer) -> None:
    """LiteRT divides no 64-bit integers."""
    if layer.output.dtype != "int64":
        return out.keep(layer)
    quotient = out.insert("Div", *(out.as_int32(layer.input(index)) for index in (0, 1)))
    out.name_last_after(layer)
    return out.make("Cast", [quotient], layer.outputs, {"to": "int64"})


def _total(out: Rewriter, layer: Layer, terms: Tensor) -> Tensor:
    rank = len(terms.shape)
    axes = read.axes(layer, rank)
    if not axes and layer.attrs.get("noop_with_empty_axes"):
        raise ValueError("it reduces nothing")
    given = out.constant(axes or range(rank), "int64")
    return out.insert("ReduceSum", terms, given, keepdims=layer.attrs.get("keepdims", 1))


def l1_norm(out: Rewriter, layer: Layer) -> None:
    _total(out, layer, out.insert("Abs", layer.input()))
    out.end_as(layer)


def sum_of_squares(out: Rewriter, layer: Layer) -> None:
    _total(out, layer, out.insert("Mul", layer.input(), layer.input()))
    out.end_as(layer)


def l2_norm(out: Rewriter, layer: Layer) -> None:
    out.become(layer, "Sqrt", _total(out, layer, out.insert("Mul", layer.input(), layer.input())))


def log_sum(out: Rewriter, layer: Layer) -> None:
    out.become(layer, "Log", _total(out, layer, layer.input()))


def log_sum_exp(out: Rewriter, layer: Layer) -> None:
    out.become(layer, "Log", _total(out, layer, out.insert("Exp", layer.input())))


def lp_normalisation(out: Rewriter, layer: Layer) -> None:
    x, is_l2 = layer.input(), layer.attrs.get("p", 2) == 2
    terms = out.insert("Mul", x, x) if is_l2 else out.insert("Abs", x)
    total = out.insert("ReduceSum", terms, out.constant([layer.attrs.get("axis", -1)], "int64"))
    out.become(layer, "Div", x, out.insert("Sqrt", total) if is_l2 else total)


def rms_normalisation(out: Rewriter, layer: Layer) -> None:
    x, rank = layer.input(), len(layer.input().shape)
    axes = list(range(layer.attrs.get("axis", -1) % rank, rank))
    mean = out.insert("ReduceMean", out.insert("Mul", x, x), axes=axes)
    padded = out.insert("Add", mean, out.constant(layer.attrs.get("epsilon", 1e-5)))
    out.become(layer, "Mul", out.insert("Div", x, out.insert("Sqrt", padded)), layer.input(1))
