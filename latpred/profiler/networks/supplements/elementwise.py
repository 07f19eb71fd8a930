"""Cases that work on each element, or along one axis."""

from collections.abc import Callable
from typing import Any

from latpred.graph.structure import Tensor
from latpred.profiler.networks.supplements.builder import Case, CaseBuilder, Group

_OPERANDS: dict[str, Callable[[CaseBuilder, Tensor], Tensor]] = {
    "tensor": lambda b, x: b.like(x),
    "broadcast": lambda b, x: b.given(*x.shape[:2], 1, 1),
    "scalar": lambda b, x: b.constant(1.5),
    "channel": lambda b, x: b.weight(x.channels, 1, 1),
    "constant": lambda b, x: b.weight(*x.shape[2:]),
}
_INDICES_COST = 32  # masks and indices are far smaller than activations


def _on_image(op: str, cost: float = 1, **attrs: Any) -> Case:
    return lambda b: b.layer(op, b.image(cost), **attrs)


def _on_tokens(op: str, cost: float = 1, **attrs: Any) -> Case:
    return lambda b: b.layer(op, b.tokens(cost), **attrs)


def _binary(form: str, cost: float) -> Case:
    op, _, operand = form.partition(".")
    return lambda b: b.layer(op, b.image(cost), _OPERANDS[operand](b, b.image(cost)))


def _binaries(*forms: str, cost: float = 1) -> Group:
    return {form: _binary(form, cost) for form in forms}


def _reduction(op: str, is_strided: bool) -> Case:
    def case(b: CaseBuilder) -> Tensor:
        x = b.image(2) if is_strided or b.draw.coin() else b.tokens(2)
        axes = [1] if is_strided else list(range(2, len(x.shape)))
        if op == "ReduceSum":
            return b.layer(op, x, b.constant(axes))
        return b.layer(op, x, axes=axes)

    return case


def _reductions(*ops: str) -> Group:
    return {
        op + ".strided" * is_strided: _reduction(op, is_strided)
        for op in ops
        for is_strided in (False, True)
    }


def _row(b: CaseBuilder, dtype: str) -> Tensor:
    return b.given(1, b.count(_INDICES_COST), dtype=dtype)


def _on_integers(op: str, dtype: str, operand: str = "") -> Case:
    def case(b: CaseBuilder) -> Tensor:
        x = _row(b, dtype)
        if operand == "constant":
            return b.layer(op, x, b.stored(2, *x.shape, dtype=dtype))
        return b.layer(op, x, b.constant(3, dtype) if operand else b.like(x))

    return case


def _cast(source: str, target: str) -> Case:
    return lambda b: b.layer("Cast", b.given(1, b.count(4), dtype=source), to=target)


def _masked(b: CaseBuilder) -> Tensor:
    x = b.tokens(2)
    return b.layer("Where", b.given(1, 1, x.shape[2], dtype="bool"), x, b.constant(-1e4))


def _normalised(op: str, weights: int) -> Case:
    return lambda b: b.layer(op, x := b.image(), *(b.weight(x.channels) for _ in range(weights)))


ARITHMETIC = _binaries(
    *("Div.tensor", "Div.scalar", "Div.channel", "Div.constant", "Sub.tensor", "Sub.broadcast"),
    *("Sub.scalar", "Sub.channel", "Sub.constant", "Add.broadcast", "Mul.constant", "Sum.tensor"),
    *("Max.tensor", "Max.scalar", "Min.tensor", "Min.scalar"),
    cost=2,
)
FUNCTIONS: Group = {
    **{op: _on_image(op, 2) for op in ("Abs", "Neg", "Sqrt", "Reciprocal", "Floor", "Ceil")},
    **{op: _on_image(op, 4) for op in ("Exp", "Log", "Erf", "Tanh", "Elu", "Sin", "Cos", "Round")},
    **{op: _on_image(op, 8) for op in ("Softplus", "Softsign", "Selu", "Sign")},
    "Pow.general": _binary("Pow.scalar", 16),
    "Pow.tensor": _binary("Pow.tensor", 16),
    "PRelu": lambda b: b.activation(b.image(2), "prelu"),
}
REDUCTIONS: Group = {
    **_reductions("ReduceL2", "ReduceMax", "ReduceMin", "ReduceSum"),
    "ArgMax": _on_tokens("ArgMax", 2, axis=-1, keepdims=0),
    "ArgMax.strided": _on_image("ArgMax", 2, axis=1, keepdims=0),
    "GlobalMaxPool": _on_image("GlobalMaxPool", 2),
    "Softmax.strided": _on_image("Softmax", 8, axis=1),
    "LogSoftmax": _on_tokens("LogSoftmax", 2),
    "InstanceNormalization": _normalised("InstanceNormalization", 2),
}
RARE_REDUCTIONS: Group = {
    **_reductions("ReduceL1", "ReduceProd", "ReduceSumSquare", "ReduceLogSumExp"),
    "ArgMin": _on_tokens("ArgMin", 2, axis=-1, keepdims=0),
    "LpNormalization": _on_tokens("LpNormalization", 2),
    "CumSum": lambda b: b.layer("CumSum", b.tokens(4), b.constant(2)),
    "CumSum.strided": lambda b: b.layer("CumSum", b.tokens(4), b.constant(1)),
}
MASKS: Group = {
    **_binaries("Greater.scalar", "Less.scalar", "Equal.scalar", cost=4),
    **_binaries("GreaterOrEqual.scalar", "LessOrEqual.tensor", cost=4),
    **{op: _on_integers(op, "bool") for op in ("And", "Or")},
    "Not": lambda b: b.layer("Not", _row(b, "bool")),
    "IsNaN": _on_image("IsNaN", 4),
    "Where": _masked,
    "Trilu": _on_tokens("Trilu", 4),
    **{f"Cast.{x}": _cast(x, "float32") for x in ("bool", "int64", "uint8")},
    **{f"Cast.to_{x}": _cast("int64", x) for x in ("bool", "int32", "int64")},
}
INDEX_ARITHMETIC: Group = {
    **{op: _on_integers(op, "int64") for op in ("Add", "Sub", "Mul", "Equal")},
    **{
        f"{op}.scalar": _on_integers(op, "int64", "scalar")
        for op in ("Add", "Sub", "Mul", "Div", "Mod")
    },
    "Add.constant": _on_integers("Add", "int64", "constant"),
    **{f"{op}.int32": _on_integers(op, "int32", "scalar") for op in ("Add", "Mul")},
    "ReduceSum": lambda b: b.layer("ReduceSum", _row(b, "int64"), b.constant([1])),
    "CumSum": lambda b: b.layer("CumSum", _row(b, "int64"), b.constant(1)),
}
# These need an opset past 17, which an old runtime lacks.
NEWER: Group = {
    "Gelu": _on_tokens("Gelu", 2),
    "Gelu.tanh": _on_tokens("Gelu", 2, approximate="tanh"),
    "Mish": _on_image("Mish", 8),
    "RMSNormalization": lambda b: b.layer(
        "RMSNormalization", x := b.tokens(), b.weight(x.shape[2])
    ),
}
