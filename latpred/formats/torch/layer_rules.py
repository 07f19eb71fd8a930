"""What the tracing exporter writes for the functions behind `torch.nn`'s layers.

Each rule has the parameters of its PyTorch function. A call that does not fit them is exported.
"""

from collections.abc import Sequence
from functools import partial
from math import pi, sqrt
from typing import Any

from latpred.formats.torch.tape import FLOAT, Rule, Tape, WrongTypeError, require
from latpred.formats.torch.tensor_rules import clamp, matmul, reshape, transpose, unary
from latpred.graph.structure import Shape, Tensor

Sizes = int | Sequence[int]
_RESIZE_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "bicubic": "cubic"}
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


def _each(sizes: Any, rank: int) -> list[Any]:
    """One size for each of an image's axes."""
    found = list(sizes) if isinstance(sizes, (list, tuple)) else [sizes]
    require(len(found) in (1, rank) and not isinstance(found[0], Tensor))
    return found * (rank // len(found))


def _check_floats(x: Tensor, weight: Tensor) -> None:
    if x.dtype != weight.dtype:
        raise WrongTypeError
    require(x.dtype == FLOAT)


def _window(
    rank: int, x: Tensor, kernel: Sizes, stride: Sizes | None, padding: Sizes | str
) -> dict[str, Any]:
    require(len(x.shape) == rank + 2 and x.dtype == FLOAT)
    attrs = {"kernel_shape": _each(kernel, rank), "strides": _each(stride or kernel, rank)}
    if isinstance(padding, str):
        return {**attrs, "auto_pad": {"same": "SAME_UPPER", "valid": "VALID"}[padding]}
    return {**attrs, "pads": _each(padding, rank) * 2}


def _conv(
    rank: int,
    tape: Tape,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    _check_floats(x, weight)
    require(x.shape[1] == weight.shape[1] * groups)
    attrs = _window(rank, x, weight.shape[2:], stride, padding)
    inputs = filter(None, (x, weight, bias))
    return tape.add("Conv", *inputs, dilations=_each(dilation, rank), group=groups, **attrs)


def _conv_transpose(
    rank: int,
    tape: Tape,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    _check_floats(x, weight)
    require(x.shape[1] == weight.shape[0])
    attrs = _window(rank, x, weight.shape[2:], stride, padding)
    if any(more := _each(output_padding, rank)):
        attrs["output_padding"] = more
    attrs |= {"dilations": _each(dilation, rank), "group": groups}
    return tape.add("ConvTranspose", *filter(None, (x, weight, bias)), **attrs)


def _linear(tape: Tape, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    _check_floats(x, weight)
    require(weight.constant and weight.shape[1:] == x.shape[-1:])
    if bias is not None and len(x.shape) == 2:
        require(weight in tape.stored and tape.before_transpose(x)[0] is x)
        return tape.add("Gemm", x, weight, bias, alpha=1.0, beta=1.0, transB=1)
    product = tape.add("MatMul", x, tape.weight(weight.shape[::-1]))
    return product if bias is None else tape.add("Add", bias, product)


def _embedding(
    tape: Tape, x: Tensor, weight: Tensor, max_norm: float | None = None, **_: Any
) -> Tensor:
    if not x.dtype.startswith("int"):
        raise WrongTypeError
    require(max_norm is None)
    return tape.add("Gather", weight, x)


def _affine(tape: Tape, x: Tensor, shape: Shape, *given: Tensor | None) -> list[Tensor]:
    """A normalisation's weights. The exporter makes up those that are missing."""
    found = [weight or tape.weight(shape) for weight in given]
    require(x.dtype == FLOAT and all(weight.shape == shape for weight in found))
    tape.stored.update(new for new, old in zip(found, given, strict=True) if old is None)
    return found


def _batch_norm(
    tape: Tape,
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    *,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    require(not training and running_mean and running_var)
    weights = _affine(tape, x, x.shape[1:2], weight, bias, running_mean, running_var)
    return tape.add("BatchNormalization", x, *weights, epsilon=eps)


def _layer_norm(
    tape: Tape, x: Tensor, shape: Shape, *, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    require(x.shape[-len(shape) :] == tuple(shape))
    weights = _affine(tape, x, tuple(shape), weight, bias)
    return tape.add("LayerNormalization", x, *weights, axis=-len(shape), epsilon=eps)


def _instance_norm(
    tape: Tape, x: Tensor, *, weight: Tensor | None, bias: Tensor | None, eps: float, **more: Any
) -> Tensor:
    require(more.get("use_input_stats", True) and not more.get("running_mean"))
    weights = _affine(tape, x, x.shape[1:2], weight, bias)
    return tape.add("InstanceNormalization", x, *weights, epsilon=eps)


def _group_norm(
    tape: Tape, x: Tensor, groups: int, *, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    require(weight.shape == bias.shape == x.shape[1:2] and x.shape[1] % groups == 0)
    grouped = reshape(tape, x, x.shape[0], groups, -1)
    normal = reshape(tape, _instance_norm(tape, grouped, weight=None, bias=None, eps=eps), x.shape)
    shape = weight.shape + (1,) * (len(x.shape) - 2)
    return tape.add("Add", tape.add("Mul", normal, tape.weight(shape)), tape.weight(shape))


def _max_pool(
    rank: int,
    tape: Tape,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    require(not return_indices)
    attrs = _window(rank, x, kernel_size, stride, padding)
    attrs |= {"ceil_mode": int(ceil_mode), "dilations": _each(dilation, rank)}
    return tape.add("MaxPool", x, **attrs)


def _average_pool(
    rank: int,
    tape: Tape,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    require(divisor_override is None)
    attrs = _window(rank, x, kernel_size, stride, padding)
    attrs |= {"ceil_mode": int(ceil_mode), "count_include_pad": int(count_include_pad)}
    return tape.add("AveragePool", x, **attrs)


def _adaptive_pool(rank: int, tape: Tape, x: Tensor, output_size: Sizes) -> Tensor:
    sizes = list(zip(x.shape[2:], _each(output_size, rank), strict=True))
    if all(new == 1 for _, new in sizes):
        return unary("GlobalAveragePool", tape, x)
    require(not any(old % new for old, new in sizes))
    kernel = [old // new for old, new in sizes]
    return unary("AveragePool", tape, x, kernel_shape=kernel, strides=kernel)


def _interpolate(
    tape: Tape,
    x: Tensor,
    *,
    size: Sizes | None,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Tensor:
    require(not recompute_scale_factor and not antialias)
    require((size is None) != (scale_factor is None))
    rank, grid = len(x.shape) - 2, "align_corners" if align_corners else "half_pixel"
    if size is None:
        target: list[Any] = [tape.constant([1, 1, *_each(scale_factor, rank)], FLOAT)]
    else:
        target = [None, tape.constant([*x.shape[:2], *_each(size, rank)])]
    attrs = {
        "coordinate_transformation_mode": "asymmetric" if mode == "nearest" else grid,
        "cubic_coeff_a": -0.75,
        "mode": _RESIZE_MODES[mode],
        "nearest_mode": "floor",
    }
    return tape.add("Resize", x, None, *target, **attrs)


def _pad(
    tape: Tape, x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    widths = [*pad, *[0] * (2 * len(x.shape) - len(pad))]
    pads = tape.constant(widths[-2::-2] + widths[::-2])
    filling = [] if value is None or mode != "constant" else [tape.constant(value, x.dtype)]
    return tape.add("Pad", x, pads, *filling, mode=_PAD_MODES[mode])


def _gelu(tape: Tape, x: Tensor, approximate: str = "none") -> Tensor:
    require(x.dtype == FLOAT)
    add, number = tape.add, partial(tape.constant, dtype=FLOAT)
    if approximate == "none":
        erf = add("Erf", add("Div", x, number(sqrt(2))))
        return add("Mul", add("Mul", x, add("Add", erf, number(1))), number(0.5))
    cube = add("Mul", x, add("Mul", x, x))
    inner = add("Mul", number(sqrt(2 / pi)), add("Add", x, add("Mul", number(0.044715), cube)))
    return add("Mul", number(0.5), add("Mul", x, add("Add", number(1), add("Tanh", inner))))


def _prelu(tape: Tape, x: Tensor, weight: Tensor) -> Tensor:
    require(x.dtype == FLOAT and weight.constant and weight.elements in (1, x.shape[1]))
    return tape.add("PRelu", x, tape.weight(weight.shape + (1,) * (len(x.shape) - 2)))


def _softmax(
    op: str, tape: Tape, x: Tensor, dim: int, _stacklevel: int = 0, dtype: Any = None
) -> Tensor:
    require(dim is not None and dtype is None)
    return unary(op, tape, x, axis=dim)


def _dropout(tape: Tape, x: Tensor, *, p: float, training: bool, inplace: bool) -> Tensor:
    require(not training)
    return x


def _attention(
    tape: Tape,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    require(not (dropout_p or enable_gqa or (is_causal and attn_mask)))
    root = tape.constant(sqrt(query.shape[-1] ** -0.5 if scale is None else scale), FLOAT)
    turned = transpose(tape, key, -2, -1)
    scores = matmul(tape, tape.add("Mul", query, root), tape.add("Mul", turned, root))
    mask = tape.weight((query.shape[-2], key.shape[-2])) if is_causal else attn_mask
    zero = None
    if mask is not None:
        require(mask.dtype in (FLOAT, "bool"))
        if mask.dtype == "bool":
            zero = tape.constant([0], FLOAT)
            mask = tape.add("Where", mask, zero, tape.constant([-float("inf")], FLOAT))
        scores = tape.add("Add", scores, mask)
    weights = tape.add("Softmax", scores, axis=-1)
    if zero is not None:
        weights = tape.add("Where", tape.add("IsNaN", weights), zero, weights)
    return matmul(tape, weights, value)


_BY_RANK: dict[str, Rule] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "avg_pool": _average_pool,
    "adaptive_avg_pool": _adaptive_pool,
}
# By name, as `TENSOR_RULES`. `F.` leaves out namesakes in `torch` that have other parameters.
LAYER_RULES: dict[str, Rule] = {
    **{
        f"F.{name}{rank}d": partial(rule, rank)
        for name, rule in _BY_RANK.items()
        for rank in (1, 2, 3)
    },
    "F.linear": _linear,
    "F.embedding": _embedding,
    "F.batch_norm": _batch_norm,
    "F.layer_norm": _layer_norm,
    "F.instance_norm": _instance_norm,
    "F.group_norm": _group_norm,
    "F.interpolate": _interpolate,
    "F.pad": _pad,
    "F.pixel_shuffle": lambda tape, x, n: unary("DepthToSpace", tape, x, blocksize=n, mode="CRD"),
    "F.dropout F.dropout1d F.dropout2d": _dropout,
    "F.scaled_dot_product_attention": _attention,
    "softmax": partial(_softmax, "Softmax"),
    "log_softmax": partial(_softmax, "LogSoftmax"),
    "relu": partial(unary, "Relu"),
    "F.relu6": lambda tape, x, inplace: clamp(tape, x, 0, 6),
    "F.hardtanh": lambda tape, x, min_val, max_val, inplace: clamp(tape, x, min_val, max_val),
    "F.leaky_relu": lambda tape, x, negative_slope, inplace: unary(
        "LeakyRelu", tape, x, alpha=negative_slope
    ),
    "F.elu": partial(unary, "Elu"),
    "F.prelu": _prelu,
    "F.gelu": _gelu,
    "F.hardswish": partial(unary, "HardSwish"),
    "F.hardsigmoid": partial(unary, "HardSigmoid", alpha=1 / 6),
    "F.silu": lambda tape, x, inplace: tape.add("Mul", x, unary("Sigmoid", tape, x)),
    "F.mish": lambda tape, x, inplace: tape.add(
        "Mul", x, tape.add("Tanh", unary("Softplus", tape, x))
    ),
}
