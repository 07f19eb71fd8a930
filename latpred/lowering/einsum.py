"""Turns an Einsum into transpositions, sums and matrix products."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from latpred.graph import parameters as read
from latpred.graph.structure import Layer, Tensor
from latpred.lowering.rewriting import Rewriter


@dataclass(frozen=True)
class _Term:
    tensor: Tensor
    letters: str


def as_products(out: Rewriter, layer: Layer) -> None:
    """Multiplies the operands from left to right. A diagonal has no such form."""
    equation = read.equation(layer)
    sizes, result = equation.sizes, equation.result
    terms = [_Term(layer.input(i), x) for i, x in enumerate(equation.operands)]
    for term in terms:
        if term.tensor.shape != tuple(sizes[x] for x in dict.fromkeys(term.letters)):
            raise ValueError("an operand repeats or broadcasts an index")
    total, count = terms[0], len(out.layers)
    for index, term in enumerate(terms[1:], 2):
        needed = result + "".join(later.letters for later in terms[index:])
        total = _product(out, total, term, needed, sizes)
    tensor = _arranged(out, _summed(out, total, result), result)
    if len(out.layers) == count:
        out.insert("Reshape", tensor, out.constant(layer.output.shape, "int64"))
    out.end_as(layer)


def _product(
    out: Rewriter, left: _Term, right: _Term, needed: str, sizes: Mapping[str, int]
) -> _Term:
    if left.tensor.constant:
        left, right = right, left
    left = _summed(out, left, needed + right.letters)
    right = _summed(out, right, needed + left.letters)
    batch = "".join(x for x in left.letters if x in right.letters and x in needed)
    inner = "".join(x for x in left.letters if x in right.letters and x not in needed)
    rows = "".join(x for x in left.letters if x not in right.letters)
    columns = "".join(x for x in right.letters if x not in left.letters)

    def matrices(term: _Term, first: str, second: str) -> Tensor:
        groups = (batch, first, second) if batch else (first, second)
        shape = tuple(prod(sizes[x] for x in group) for group in groups)
        return out.reshaped(_arranged(out, term, batch + first + second), shape)

    op = "Gemm" if right.tensor.constant and not batch else "MatMul"
    product = out.insert(op, matrices(left, rows, inner), matrices(right, inner, columns))
    letters = batch + rows + columns
    return _Term(out.reshaped(product, tuple(sizes[x] for x in letters)), letters)


def _summed(out: Rewriter, term: _Term, needed: str) -> _Term:
    axes = [axis for axis, letter in enumerate(term.letters) if letter not in needed]
    if not axes:
        return term
    total = out.insert("ReduceSum", term.tensor, out.constant(axes, "int64"), keepdims=0)
    return _Term(total, "".join(x for x in term.letters if x in needed))


def _arranged(out: Rewriter, term: _Term, letters: str) -> Tensor:
    return out.transposed(term.tensor, [term.letters.index(x) for x in letters])
