"""Each operator as PyTorch's own modules compute it. A function gets its settings, then tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Settings = dict[str, Any]


def _padded(s: Settings, x: Tensor, value: float = 0) -> tuple[Tensor, list[int]]:
    """PyTorch's padding is the same on both sides, so anything else is added beforehand."""
    rank = len(s["size"])
    if s["pads"][:rank] == s["pads"][rank:]:
        return x, list(s["pads"][:rank])
    return _pad(s, x, value), [0] * rank


def _pad(s: Settings, x: Tensor, value: float = 0) -> Tensor:
    half = len(s["pads"]) // 2
    sides = [s["pads"][axis + end] for axis in reversed(range(half)) for end in (0, half)]
    return functional.pad(x, sides, value=value)


def _conv(s: Settings, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    x, pads = _padded(s, x)
    convolve = getattr(functional, f"conv{len(pads)}d")
    return convolve(x, weight, bias, s["strides"], pads, s["dilations"], s.get("group", 1))


def _conv_transpose(s: Settings, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    rank, more = len(s["size"]), (s.get("output_padding", 0), s.get("group", 1), s["dilations"])
    convolve = getattr(functional, f"conv_transpose{rank}d")
    return convolve(x, weight, bias, s["strides"], s["pads"][:rank], *more)


def _max_pool(s: Settings, x: Tensor) -> Any:
    x, pads = _padded(s, x, float("-inf"))
    pool = getattr(functional, f"max_pool{len(pads)}d")
    return pool(x, s["size"], s["strides"], pads, s["dilations"], bool(s.get("ceil_mode")))


def _average_pool(s: Settings, x: Tensor) -> Any:
    x, pads = _padded(s, x)
    flags = bool(s.get("ceil_mode")), bool(s.get("count_include_pad"))
    return getattr(functional, f"avg_pool{len(pads)}d")(x, s["size"], s["strides"], pads, *flags)


def _matmul(s: Settings, x: Tensor, y: Tensor, bias: Tensor | None = None) -> Tensor:
    return x @ y if bias is None else functional.linear(x, y.t(), bias)


def _batch_norm(s: Settings, x: Tensor, *state: Tensor) -> Tensor:
    scale, shift, mean, variance = state
    return functional.batch_norm(x, mean, variance, scale, shift, s["training"])


def _slice(s: Settings, x: Tensor) -> Tensor:
    for axis, *kept in s["kept"]:
        ranges: list[slice] = [slice(None)] * axis + [slice(*kept)]
        x = x[tuple(ranges)]
    return x


def _gather(s: Settings, x: Tensor, indices: Tensor) -> Tensor:
    if s["axis"] == 0 and len(x.shape) == 2 and len(indices.shape):
        return functional.embedding(indices, x)
    before: list[Any] = [slice(None)] * (s["axis"] % len(x.shape))
    return x[(*before, indices)]


def _concat(s: Settings, *parts: Tensor) -> Tensor:
    """A learned token is repeated for each sample."""
    if s["shape"][0] == -1 and s["axis"] != 0:
        batch = next(x for x in parts if not isinstance(x, torch.nn.Parameter)).shape[0]
        parts = tuple(
            x[:1].expand(batch, *x.shape[1:]) if isinstance(x, torch.nn.Parameter) else x
            for x in parts
        )
    return torch.cat(parts, s["axis"])


def _resize(s: Settings, x: Tensor) -> Any:
    mode = "nearest" if s["mode"] == "nearest" else "bilinear"
    return functional.interpolate(x, s["shape"][2:], mode=mode)


def _without_settings(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda s, *tensors: function(*tensors)


_PLAIN: dict[str, Callable[..., Any]] = {
    **{x: getattr(torch, x.lower()) for x in "Relu Sigmoid Tanh Erf Exp Log Sqrt Abs Neg".split()},  # noqa: SIM905
    **{x: getattr(torch, x.lower()) for x in ("Add", "Sub", "Mul", "Div", "Pow")},
    **{x: getattr(functional, x.lower()) for x in ("Elu", "Gelu", "Mish", "Softplus")},
    "HardSigmoid": functional.hardsigmoid,
    "HardSwish": functional.hardswish,
    "Swish": functional.silu,
    "PRelu": lambda x, slopes: functional.prelu(x, slopes.flatten()),
    "Identity": lambda x: x,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, len(x.shape))), keepdim=True),
    "InstanceNormalization": lambda x, *affine: functional.instance_norm(x, None, None, *affine),
}
LAYERS: dict[str, Callable[..., Any]] = {
    **{op: _without_settings(function) for op, function in _PLAIN.items()},
    **dict.fromkeys(
        ("Reshape", "Flatten", "Squeeze", "Unsqueeze"), lambda s, x: x.reshape(s["shape"])
    ),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": lambda s, x, w, *bias: functional.linear(x, w if s["transB"] else w.t(), *bias),
    "MatMul": _matmul,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": lambda s, x, *affine: functional.layer_norm(
        x, s["shape"][s["axis"] :], *affine
    ),
    "LRN": lambda s, x: functional.local_response_norm(x, s["size"]),
    "LeakyRelu": lambda s, x: functional.leaky_relu(x, s["alpha"]),
    "Clip": lambda s, x: (
        functional.relu6(x) if s["limits"] == [0, 6] else torch.clamp(x, *s["limits"])
    ),
    "Softmax": lambda s, x: x.softmax(s["axis"]),
    "LogSoftmax": lambda s, x: x.log_softmax(s["axis"]),
    "Dropout": lambda s, x: functional.dropout(x, 0.2, s["training"]),
    "ReduceMean": lambda s, x: x.mean(s["axes"], s["keeps"]),
    "ReduceSum": lambda s, x: x.sum(s["axes"], s["keeps"]),
    "ReduceMax": lambda s, x: x.amax(s["axes"], s["keeps"]),
    "Transpose": lambda s, x: x.permute(s["order"]),
    "Expand": lambda s, x: x.expand(s["shape"]),
    "Split": lambda s, x: x.split(s["sizes"], s["axis"]),
    "Concat": _concat,
    "Slice": _slice,
    "Gather": _gather,
    "Pad": _pad,
    "Resize": _resize,
}
