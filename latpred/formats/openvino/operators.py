"""The table of OpenVINO's operations: each row decomposes one into ONNX layers."""

from collections.abc import Callable, Sequence
from typing import Any

from latpred.formats.openvino import arithmetic, movement
from latpred.formats.openvino.step import Decomposition
from latpred.formats.openvino.xml import dtype_of
from latpred.graph.structure import Tensor

Translation = Callable[[Decomposition], Tensor | Sequence[Tensor]]


def _as(op: str, *kept: str, inputs: int | None = None, **fixed: Any) -> Translation:
    """The same operator under ONNX's name. `kept` are the integer attributes that carry over."""

    def translate(step: Decomposition) -> Sequence[Tensor]:
        own = step.operation
        attrs = {key: number for key in kept for number in own.integers(key)} | fixed
        if not own.outputs[0].is_fixed:
            return [step.emit(op, *step.inputs[:inputs], **attrs)]
        typed = [(step.shape(), own.outputs[0].dtype)]
        return step.emit_shaped(op, step.inputs[:inputs], typed, **attrs)

    return translate


def _convert(step: Decomposition) -> Tensor:
    return step.emit("Cast", step.x, to=dtype_of(step.operation.word("destination_type")))


def _not_equal(step: Decomposition) -> Tensor:
    return step.emit("Not", step.emit("Equal", *step.inputs))


def _top_k(step: Decomposition) -> Sequence[Tensor]:
    (axis,) = step.operation.integers("axis")
    typed = [(step.shape(), step.x.dtype), (step.shape(), "int64")]
    return step.emit_shaped("TopK", [step.x, step.literal([step.shape()[axis]])], typed, axis=axis)


def _suppression(step: Decomposition) -> Sequence[Tensor]:
    """It keeps as many boxes as it may."""
    (most,), (batch, classes, boxes) = step.integers(2) or [], step.inputs[1].shape
    typed = [((batch * classes * min(most, boxes), 3), "int64")]
    return step.emit_shaped("NonMaxSuppression", step.inputs[:5], typed)


_SAME_NAME = (
    "Abs Add Cos Elu Equal Erf Exp Floor Greater Identity IsInf IsNaN Less Log Mish Range "
    "Round Sigmoid Sign Sin Sqrt Tan Tanh"
)
_REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceL2")

TRANSLATIONS: dict[str, Translation] = {
    **{op: _as(op) for op in _SAME_NAME.split()},
    "Convolution": arithmetic.convolution,
    "GroupConvolution": arithmetic.convolution,
    "ConvolutionBackpropData": arithmetic.convolution,
    "GroupConvolutionBackpropData": arithmetic.convolution,
    "MatMul": arithmetic.product,
    "Einsum": lambda s: s.emit("Einsum", *s.inputs, equation=s.operation.attrs["equation"]),
    "ScaledDotProductAttention": arithmetic.attention,
    "LSTMSequence": arithmetic.recurrence,
    "GRUSequence": arithmetic.recurrence,
    "RNNSequence": arithmetic.recurrence,
    "MaxPool": arithmetic.pool,
    "AvgPool": arithmetic.pool,
    "AdaptiveAvgPool": arithmetic.adaptive_pool,
    "AdaptiveMaxPool": arithmetic.adaptive_pool,
    **dict.fromkeys(_REDUCTIONS, arithmetic.reduction),
    "BatchNormInference": arithmetic.batch_norm,
    "MVN": arithmetic.mean_variance_norm,
    "GroupNormalization": _as("GroupNormalization", "num_groups"),
    "LRN": _as("LRN", "size", inputs=1),
    "FakeQuantize": arithmetic.fake_quantise,
    "ReLU": _as("Relu"),
    "PReLU": arithmetic.parametric_relu,
    "Clamp": arithmetic.clamp,
    "Swish": arithmetic.swish,
    "Gelu": arithmetic.gelu,
    "HSwish": _as("HardSwish"),
    "HSigmoid": _as("HardSigmoid", alpha=1 / 6),
    "HardSigmoid": _as("HardSigmoid", inputs=1, alpha=1 / 6),
    "Selu": _as("Selu", inputs=1),
    "SoftPlus": _as("Softplus"),
    "SoftSign": _as("Softsign"),
    "SoftMax": _as("Softmax", "axis"),
    "LogSoftmax": _as("LogSoftmax", "axis"),
    "Subtract": _as("Sub"),
    "Multiply": arithmetic.multiply,
    "Divide": _as("Div"),
    "Power": _as("Pow"),
    "Maximum": _as("Max"),
    "Minimum": _as("Min"),
    "Mod": _as("Mod", fmod=1),
    "FloorMod": _as("Mod"),
    "Negative": _as("Neg"),
    "Ceiling": _as("Ceil"),
    "SquaredDifference": arithmetic.squared_difference,
    "NotEqual": _not_equal,
    "LessEqual": _as("LessOrEqual"),
    "GreaterEqual": _as("GreaterOrEqual"),
    "LogicalAnd": _as("And"),
    "LogicalOr": _as("Or"),
    "LogicalNot": _as("Not"),
    "Select": _as("Where"),
    "CumSum": _as("CumSum"),
    "TopK": _top_k,
    "NonMaxSuppression": _suppression,
    "Convert": _convert,
    "ConvertLike": lambda step: step.emit("Cast", step.x, to=step.inputs[1].dtype),
    "ShapeOf": _as("Shape"),
    "Reshape": movement.view,
    "Squeeze": movement.view,
    "Unsqueeze": movement.view,
    "Transpose": movement.transpose,
    "ShuffleChannels": movement.shuffle_channels,
    "DepthToSpace": movement.blockwise,
    "SpaceToDepth": movement.blockwise,
    "Concat": _as("Concat", "axis"),
    "Split": movement.split,
    "VariadicSplit": movement.split,
    "Slice": movement.sliced,
    "StridedSlice": movement.strided_slice,
    "Gather": movement.gather,
    "GatherElements": _as("GatherElements", "axis"),
    "GatherND": _as("GatherND", "batch_dims"),
    "ScatterNDUpdate": _as("ScatterND"),
    "Pad": movement.pad,
    "Interpolate": movement.interpolate,
    "Broadcast": movement.broadcast,
    "Tile": movement.tile,
}
