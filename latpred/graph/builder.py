"""Describes a network in Python, by shapes alone."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from latpred.errors import ModelError, suggest
from latpred.graph import forms
from latpred.graph.assembler import Assembler, check_shape
from latpred.graph.forms import Form, LayerTemplate, Pair
from latpred.graph.operators import OPERATORS
from latpred.graph.recipe import BuiltGraph, GraphRecipe
from latpred.graph.structure import Graph, Tensor

_GATES = {"LSTM": 4, "GRU": 3}
# A call that is noted as a form calls none of these, so a subclass that changes one notes no forms.
_bypassed = attrgetter("weight", "constant", "layer", "activation")


class GraphBuilder:
    """Each method adds layers and returns their output. Images are (batch, channels, h, w)."""

    def __init__(self, name: str = "model") -> None:
        """Start an empty network.

        Args:
            name: The model's name in predictions and reports.
        """
        self._name, self._assembler, self._recipe = name, Assembler(), GraphRecipe()
        self._next_name, self._places = self._recipe.next_name, self._recipe.places
        self._own: set[Tensor] = set()  # but for the results of forms
        self._notes_forms = _bypassed(type(self)) == _bypassed(GraphBuilder)

    def _keep(self, tensor: Tensor) -> Tensor:
        self._own.add(tensor)
        return tensor

    def _check_own(self, tensors: Sequence[Tensor | None]) -> None:
        for x in tensors:
            is_own = isinstance(x, Tensor) and (x in self._places or x in self._own)
            if x is not None and not is_own:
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
        x = self._assembler.add_input("input" if name == "input1" else name, sizes, dtype)
        self._recipe.add_input(x, self._notes_forms)
        return self._keep(x)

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
            self._recipe.add_layer(self._assembler.layers[-1], self._notes_forms)
        self._own.update(made)
        return made

    def _call(self, form: Form, *inputs: Tensor) -> Tensor:
        """Note a form that is sure to suit its inputs. Otherwise the assembler judges it."""
        shapes = []
        for x in inputs:
            if not (isinstance(x, Tensor) and x in self._places):
                return self._spell_out(form.layers, inputs)
            shapes.append(x.shape)
        is_kept = form.keeps_shape and shapes[0] == shapes[-1]
        if shape := shapes[0] if is_kept else forms.inferred(form, *shapes):
            return self._recipe.add_form(form, shape, *inputs)
        return self._spell_out(form.layers, inputs)

    def _spell_out(
        self, layers: Sequence[LayerTemplate], inputs: Sequence[Tensor], channels: int = 0
    ) -> Tensor:
        self._check_own(inputs)
        flowing = list(inputs)
        for form in layers:
            read = [flowing[back] for back in form.reads] or inputs
            weights = [self.weight(*x(form.attrs, read[0], channels)) for x in form.weights]
            literals = [
                self.constant(x.value.tolist()) for x in form.literals if x.value is not None
            ]
            flowing.append(self.layer(form.op, *read, *weights, *literals, **form.attrs))
        return flowing[-1]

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
        if groups < 1 or channels % groups or (groups > 1 and x.channels % groups):
            raise ModelError(
                f"{groups} groups do not divide {x.channels} input and {channels} output "
                "channels. Choose a common divisor."
            )
        if not (type(kernel) is type(stride) is type(dilation) is int and padding is None):
            sizes = map(forms.hashable, (kernel, stride, dilation, padding))
            kernel, stride, dilation, padding = sizes
        form = forms.convolution(kernel, stride, groups, dilation, padding, bias, activation)
        if x in self._places and (shape := forms.convolved(form, x.shape, int(channels))):
            return self._recipe.add_form(form, shape, x)
        return self.activation(self._spell_out(form.layers[:1], [x], channels), activation)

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
        channels = x.channels
        return self.conv(x, channels, kernel, stride, groups=channels, activation=activation)

    def dense(self, x: Tensor, features: int, *, activation: str | None = None) -> Tensor:
        """A fully connected layer. An image is flattened first.

        Args:
            x: The input.
            features: The number of output features.
            activation: The name of an activation to follow it, as `activation` takes it.
        """
        x, form = x if len(x.shape) == 2 else self._call(forms.FLATTEN, x), forms.dense(activation)
        if x in self._places and (shape := forms.multiplied(x.shape, int(features))):
            return self._recipe.add_form(form, shape, x)
        return self.activation(self._spell_out(form.layers[:1], [x], features), activation)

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
        return x if name is None else self._call(forms.activation(name), x)

    def batch_norm(self, x: Tensor) -> Tensor:
        """Batch normalisation over the channels.

        Args:
            x: The input.
        """
        return self._call(forms.BATCH_NORM, x)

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

    def _pool(self, op: str, x: Tensor, *window: int) -> Tensor:
        return self._call(forms.pool(op, *map(forms.hashable, window)), x)

    def global_average_pool(self, x: Tensor) -> Tensor:
        """The mean of each channel, as a 1×1 image.

        Args:
            x: The input.
        """
        return self._call(forms.GLOBAL_AVERAGE_POOL, x)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        """The element-wise sum, with broadcasting.

        Args:
            x: The input.
            y: The second input.
        """
        return self._call(forms.ADD, x, y)

    def multiply(self, x: Tensor, y: Tensor) -> Tensor:
        """The element-wise product, with broadcasting.

        Args:
            x: The input.
            y: The second input.
        """
        return self._call(forms.MULTIPLY, x, y)

    def concat(self, *parts: Tensor) -> Tensor:
        """Join along the channels.

        Args:
            *parts: The tensors to join.
        """
        return self._call(forms.CONCAT, *parts)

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
        if set(map(type, shape)) == {int}:
            return self._call(forms.reshape(*shape), x)
        return self.layer("Reshape", x, self.constant(shape))

    def transpose(self, x: Tensor, *order: int) -> Tensor:
        """Reorder the axes.

        Args:
            x: The input.
            *order: For each axis of the output, the input's axis.
        """
        if set(map(type, order)) == {int}:
            return self._call(forms.transpose(*order), x)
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
        inputs, folded = tuple(self._assembler.inputs), tuple(self._assembler.folded)
        return BuiltGraph.of(
            self._recipe, name=self._name, inputs=inputs, outputs=outputs, folded=folded
        )
