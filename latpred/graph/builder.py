"""Describes a network in Python, by shapes alone."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from latpred.errors import ModelError, suggest
from latpred.graph.assembler import Assembler, check_shape
from latpred.graph.memo import Memo
from latpred.graph.operators import OPERATORS
from latpred.graph.segments import signature_of
from latpred.graph.structure import Graph, Layer, Tensor

Pair = int | tuple[int, int]

_SIMPLE_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "relu": ("Relu", {}),
    "leaky_relu": ("LeakyRelu", {"alpha": 0.1}),
    "elu": ("Elu", {}),
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("Tanh", {}),
    "hard_sigmoid": ("HardSigmoid", {"alpha": 1 / 6}),
    "hard_swish": ("HardSwish", {}),
}
_GATES = {"LSTM": 4, "GRU": 3}
# A search makes the same layers again and again. These go by the call that made them.
_KNOWN: Memo[Hashable, Layer] = Memo(8192)


def _pair(value: Pair) -> list[int]:
    return [int(n) for n in value] if isinstance(value, Sequence) else [int(value)] * 2


class GraphBuilder:
    """Each method adds layers and returns their output. Images are (batch, channels, h, w)."""

    def __init__(self, name: str = "model") -> None:
        """Start an empty network.

        Args:
            name: The model's name in predictions and reports.
        """
        self._name = name
        self._assembler = Assembler()
        self._counts: dict[str, int] = {}
        self._own: set[Tensor] = set()

    def _next_name(self, stem: str) -> str:
        self._counts[stem] = count = self._counts.get(stem, 0) + 1
        return f"{stem}{count}"

    def _keep(self, tensor: Tensor) -> Tensor:
        self._own.add(tensor)
        return tensor

    def _check_own(self, tensors: Sequence[Tensor | None]) -> None:
        for tensor in tensors:
            if tensor is not None and not (isinstance(tensor, Tensor) and tensor in self._own):
                raise ModelError("A tensor is not from this builder. Use what its methods return.")

    def input(self, shape: Sequence[int], dtype: str = "float32") -> Tensor:
        """The first is named `input`, the next `input2`. Indices have the `dtype` int64.

        Args:
            shape: The size of each dimension.
            dtype: `float32` or `int64`.
        """
        if dtype not in ("float32", "int64"):
            raise ModelError(f"An input cannot be of type {dtype!r}. Choose float32 or int64.")
        name = self._next_name("input")
        sizes = tuple(int(size) for size in shape)
        return self._keep(
            self._assembler.add_input("input" if name == "input1" else name, sizes, dtype)
        )

    def weight(self, *shape: int) -> Tensor:
        """A learned tensor. It gets random values if the graph is measured.

        Args:
            *shape: The size of each dimension.
        """
        name, sizes = self._next_name("weight"), tuple(int(size) for size in shape)
        check_shape(sizes, f"'{name}'")
        if 0 in sizes:
            raise ModelError(f"A weight of shape {list(sizes)} is empty. Use positive sizes.")
        return self._keep(Tensor(name, sizes, constant=True))

    def constant(self, value: float | Sequence[float]) -> Tensor:
        """A literal: int64 for integers, otherwise float32.

        Args:
            value: A number or a list of numbers.
        """
        array = np.asarray(value)
        dtype = "int64" if array.dtype.kind == "i" else "float32"
        name = self._next_name("constant")
        return self._keep(Tensor(name, array.shape, dtype, True, array.astype(dtype)))

    def layer(self, op: str, *inputs: Tensor | None, **attrs: Any) -> Tensor:
        """Add any operator that latpred knows, with the inputs and attributes of ONNX opset 17.

        Args:
            op: The operator's name.
            *inputs: The operator's inputs, with None for one that is left out.
            **attrs: The operator's attributes, by their ONNX names.
        """
        return self._add(op, inputs, 1, attrs)[0]

    def _add(
        self, op: str, inputs: Sequence[Tensor | None], outputs: int, attrs: dict[str, Any]
    ) -> tuple[Tensor, ...]:
        if op not in OPERATORS or OPERATORS[op].is_opaque:
            raise ModelError(f"Unknown operator '{op}'. {suggest(op, OPERATORS)}")
        self._check_own(inputs)
        name = self._next_name(op.lower())
        names = [f"{name}.out{index or ''}" for index in range(outputs)]
        # Other graphs will share them, so the caller must not be able to change them.
        attrs = {key: x[:] if isinstance(x, list) else x for key, x in attrs.items()}
        made = self._assembler.add_layer(name, op, inputs, names, attrs)
        if not made[0].constant:
            self._assembler.layers[-1].signature = signature_of(op, inputs, outputs, attrs)
        self._own.update(made)
        return made

    def _repeat(self, call: Hashable, x: Tensor, *others: Tensor) -> Tensor | None:
        """Add the layer that this call once made of such an input, with constants of its own."""
        try:
            if x not in self._own or x.constant:
                return None
            known = _KNOWN.get((call, x.shape, x.dtype))
        except TypeError:  # a list among the arguments
            return None
        if known is None:
            return None
        weights, counts = [], self._counts
        for like in known.weights:
            stem = "weight" if like.value is None else "constant"
            counts[stem] = count = counts.get(stem, 0) + 1
            weights.append(like.renamed(f"{stem}{count}"))
        counts[stem] = count = counts.get(stem := known.op.lower(), 0) + 1
        name = f"{stem}{count}"
        self._own.add(y := known.outputs[0].renamed(name + ".out"))
        self._assembler.add_checked(known.repeated(name, (x, *others), tuple(weights), y))
        return y

    def _note(self, call: Hashable, x: Tensor, y: Tensor) -> Tensor:
        """The call has just made `y`, in one layer, from `x`, others and new constants."""
        if isinstance(x, Tensor) and not x.constant:
            with suppress(TypeError):
                _KNOWN.keep((call, x.shape, x.dtype), self._assembler.layers[-1])
        return y

    def conv(
        self,
        x: Tensor,
        channels: int,
        kernel: Pair = 1,
        stride: Pair = 1,
        *,
        groups: int = 1,
        dilation: int = 1,
        padding: Pair | None = None,
        bias: bool = True,
        activation: str | None = None,
    ) -> Tensor:
        """A convolution. The default padding keeps the size at stride 1 for odd kernels.

        Args:
            x: The input.
            channels: The number of output channels.
            kernel: The kernel size, as one number or as (height, width).
            stride: The stride, as one number or as (height, width).
            groups: The number of groups of channels.
            dilation: The distance between the kernel's taps.
            padding: The padding on each side.
            bias: Whether a bias is added.
            activation: The name of an activation to follow it, as `activation` takes it.
        """
        call = channels, kernel, stride, groups, dilation, padding, bias
        if y := self._repeat(call, x):
            return self.activation(y, activation)
        if groups < 1 or x.channels % groups or channels % groups:
            raise ModelError(
                f"{groups} groups do not divide {x.channels} input and {channels} output "
                "channels. Choose a common divisor."
            )
        size = _pair(kernel)
        pads = [(k - 1) // 2 * int(dilation) for k in size] if padding is None else _pair(padding)
        weights = [self.weight(channels, x.channels // groups, *size)]
        weights += [self.weight(channels)] if bias else []
        window = {"kernel_shape": size, "strides": _pair(stride), "pads": pads * 2}
        y = self.layer("Conv", x, *weights, group=int(groups), dilations=_pair(dilation), **window)
        return self.activation(self._note(call, x, y), activation)

    def depthwise(
        self, x: Tensor, kernel: Pair = 3, stride: Pair = 1, *, activation: str | None = None
    ) -> Tensor:
        """A depthwise convolution, with one filter for each channel.

        Args:
            x: The input.
            kernel: The kernel size, as one number or as (height, width).
            stride: The stride.
            activation: The name of an activation to follow it, as `activation` takes it.
        """
        return self.conv(x, x.channels, kernel, stride, groups=x.channels, activation=activation)

    def dense(self, x: Tensor, features: int, *, activation: str | None = None) -> Tensor:
        """A fully connected layer. An image is flattened first.

        Args:
            x: The input.
            features: The number of output features.
            activation: The name of an activation to follow it, as `activation` takes it.
        """
        x = x if len(x.shape) == 2 else self.layer("Flatten", x)
        if not (y := self._repeat(call := ("Gemm", features), x)):
            weights = self.weight(features, x.shape[1]), self.weight(features)
            y = self._note(call, x, self.layer("Gemm", x, *weights, transB=1))
        return self.activation(y, activation)

    def recurrent(
        self, x: Tensor, hidden: int, cell: str = "LSTM", *, bidirectional: bool = False
    ) -> Tensor:
        """An LSTM or a GRU over (steps, batch, features). Two directions give twice `hidden`.

        Args:
            x: The input.
            hidden: The size of the hidden state.
            cell: `LSTM` or `GRU`.
            bidirectional: Whether it also runs backwards in time.
        """
        if cell not in _GATES:
            raise ModelError(f"Unknown cell '{cell}'. Choose from: {', '.join(_GATES)}.")
        directions, rows = 1 + bidirectional, _GATES[cell] * hidden
        weights = [self.weight(directions, rows, size) for size in (x.shape[-1], hidden)]
        attrs: dict[str, Any] = {"hidden_size": int(hidden)}
        attrs |= {"direction": "bidirectional"} if bidirectional else {}
        attrs |= {"linear_before_reset": 1} if cell == "GRU" else {}
        inputs = [x, *weights, self.weight(directions, 2 * rows)]
        y = self._add(cell, inputs, 3 if cell == "LSTM" else 2, attrs)[0]
        return self.reshape(self.transpose(y, 0, 2, 1, 3) if bidirectional else y, *x.shape[:2], -1)

    def activation(self, x: Tensor, name: str | None) -> Tensor:
        """The layers that PyTorch exports for the named activation; none for None.

        Args:
            x: The input.
            name: `relu`, `relu6`, `leaky_relu`, `prelu`, `elu`, `sigmoid`, `tanh`, `hard_sigmoid`,
                `hard_swish`, `swish`, `gelu` or None.
        """
        if name is None:
            return x
        if y := self._repeat(name, x):
            return y
        if name in _SIMPLE_ACTIVATIONS:
            op, attrs = _SIMPLE_ACTIVATIONS[name]
            return self._note(name, x, self.layer(op, x, **attrs))
        if name == "relu6":
            y = self.layer("Clip", x, self.constant(0.0), self.constant(6.0))
            return self._note(name, x, y)
        if name == "prelu":
            return self.layer("PRelu", x, self.weight(x.channels, *[1] * (len(x.shape) - 2)))
        if name == "swish":
            return self.multiply(x, self.layer("Sigmoid", x))
        if name == "gelu":
            erf = self.layer("Erf", self.layer("Div", x, self.constant(2**0.5)))
            scaled = self.multiply(x, self.add(erf, self.constant(1.0)))
            return self.multiply(scaled, self.constant(0.5))
        known = [*_SIMPLE_ACTIVATIONS, "relu6", "prelu", "swish", "gelu"]
        raise ModelError(f"Unknown activation '{name}'. {suggest(name, known)}")

    def batch_norm(self, x: Tensor) -> Tensor:
        """Batch normalisation over the channels.

        Args:
            x: The input.
        """
        if y := self._repeat(call := ("batch_norm",), x):
            return y
        weights = [self.weight(x.channels) for _ in range(4)]
        return self._note(call, x, self.layer("BatchNormalization", x, *weights))

    def max_pool(self, x: Tensor, kernel: int = 2, stride: int = 2, padding: int = 0) -> Tensor:
        """Max pooling.

        Args:
            x: The input.
            kernel: The kernel size.
            stride: The stride.
            padding: The padding on each side.
        """
        return self._pool("MaxPool", x, kernel, stride, padding)

    def average_pool(self, x: Tensor, kernel: int = 2, stride: int = 2, padding: int = 0) -> Tensor:
        """Average pooling.

        Args:
            x: The input.
            kernel: The kernel size.
            stride: The stride.
            padding: The padding on each side.
        """
        return self._pool("AveragePool", x, kernel, stride, padding)

    def _pool(self, op: str, x: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
        if y := self._repeat(call := (op, kernel, stride, padding), x):
            return y
        window = {"kernel_shape": _pair(kernel), "strides": _pair(stride)}
        return self._note(call, x, self.layer(op, x, **window, pads=_pair(padding) * 2))

    def global_average_pool(self, x: Tensor) -> Tensor:
        """The mean of each channel, as a 1×1 image.

        Args:
            x: The input.
        """
        op = "GlobalAveragePool"
        return self._repeat((op,), x) or self._note((op,), x, self.layer(op, x))

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        """The element-wise sum, with broadcasting.

        Args:
            x: The input.
            y: The second input.
        """
        return self._binary("Add", x, y)

    def multiply(self, x: Tensor, y: Tensor) -> Tensor:
        """The element-wise product, with broadcasting.

        Args:
            x: The input.
            y: The second input.
        """
        return self._binary("Mul", x, y)

    def _binary(self, op: str, x: Tensor, y: Tensor) -> Tensor:
        if not isinstance(y, Tensor) or y.constant or y not in self._own:
            return self.layer(op, x, y)
        call = op, y.shape, y.dtype
        return self._repeat(call, x, y) or self._note(call, x, self.layer(op, x, y))

    def concat(self, *parts: Tensor) -> Tensor:
        """Join along the channels.

        Args:
            *parts: The tensors to join.
        """
        return self.layer("Concat", *parts, axis=1)

    def split(self, x: Tensor, sizes: Sequence[int], axis: int = 1) -> tuple[Tensor, ...]:
        """Cut a tensor into parts.

        Args:
            x: The input.
            sizes: Each part's size along the axis.
            axis: The axis to cut along.
        """
        return self._add("Split", [x, self.constant(sizes)], len(sizes), {"axis": axis})

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        """The same elements in another shape.

        Args:
            x: The input.
            *shape: The new sizes. One may be -1, which takes what is left.
        """
        return self.layer("Reshape", x, self.constant(shape))

    def transpose(self, x: Tensor, *order: int) -> Tensor:
        """Reorder the axes.

        Args:
            x: The input.
            *order: For each axis of the output, the input's axis.
        """
        return self.layer("Transpose", x, perm=list(order))

    def upsample(self, x: Tensor, factor: int = 2, mode: str = "nearest") -> Tensor:
        """Enlarge an image; `mode` is `nearest` or `linear`.

        Args:
            x: The input.
            factor: The factor on the height and the width.
            mode: `nearest` or `linear`.
        """
        scales = self.constant([1.0, 1.0, factor, factor])
        grid = "asymmetric" if mode == "nearest" else "half_pixel"
        attrs = {"mode": mode, "coordinate_transformation_mode": grid, "nearest_mode": "floor"}
        return self.layer("Resize", x, None, scales, **attrs)

    def build(self, *outputs: Tensor) -> Graph:
        """Finish the network.

        Args:
            *outputs: The tensors that it returns.
        """
        if not outputs:
            raise ModelError("A graph needs an output. Pass the last tensor to build().")
        self._check_own(outputs)
        return self._assembler.finish(self._name, outputs)
