"""The inputs that a device gives a model, and one file for both steps of a built language model."""

from dataclasses import replace

import numpy as np

from latpred.agent.protocol.measuring import InputSpec
from latpred.device.runner import DecoderSteps
from latpred.device.writing import written
from latpred.errors import MeasurementError
from latpred.formats.table import FORMATS
from latpred.formats.written import WrittenModel
from latpred.graph.decoding import PROMPT, TOKEN
from latpred.graph.structure import Graph, Tensor
from latpred.loading.decoders import at_step
from latpred.loading.models import Model

_MOST_STRIDES, _LEAST_STRIDE = 24, 8


def input_specs(model: Model) -> list[InputSpec]:
    port = FORMATS[model.format].input_suffix if model.format else ""
    return [_spec(tensor, port) for tensor in model.graph.inputs]


def step_inputs(steps: DecoderSteps, phase: str) -> list[InputSpec]:
    """With the constants that `written_for_both` has made inputs, if the model has no file."""
    own, other = (steps.prompt, steps.token)[:: 1 if phase == PROMPT else -1]
    if own.runnable_on("onnxruntime").original is not None:
        return input_specs(own)
    return [*input_specs(own), *map(_spec, _varying(own.graph, other.graph))]


def growing_inputs(steps: DecoderSteps) -> list[list[InputSpec]]:
    """Token steps in strides up to the context, because a growing cache leaves gaps in memory."""
    assert steps.prompt.graph.step is not None and steps.token.graph.step is not None
    first, last = steps.prompt.graph.step.new_tokens, steps.token.graph.step.past_tokens
    stride = max((last - first) // _MOST_STRIDES, _LEAST_STRIDE)
    tokens = [*(at_step(steps.prompt, 1, past) for past in range(first, last, stride)), steps.token]
    return [step_inputs(replace(steps, token=token), TOKEN) for token in tokens]


def written_for_both(prompt: Graph, token: Graph) -> WrittenModel:
    """A written graph has fixed shapes. Here, whatever differs between the two steps is free."""
    from onnx import ModelProto, helper

    if [x.name for x in prompt.layers] != [x.name for x in token.layers]:
        raise MeasurementError("its two steps have different layers, so it needs its own weights")
    file = written(Model(token.name, token))
    model = ModelProto.FromString(file.data)
    graph, varying = model.graph, {tensor.name for tensor in _varying(token, prompt)}
    for index in reversed(range(len(graph.initializer))):
        if (tensor := graph.initializer[index]).name in varying:
            graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, None))
            del graph.initializer[index]
    for declared, first in zip(graph.input, prompt.inputs, strict=False):
        for axis, size in zip(declared.type.tensor_type.shape.dim, first.shape, strict=True):
            if axis.dim_value != size:
                axis.ClearField("dim_value")
    for declared in graph.output:
        declared.type.tensor_type.ClearField("shape")
    return replace(file, data=model.SerializeToString())


def _varying(own: Graph, other: Graph) -> list[Tensor]:
    """The constants that follow from the numbers of tokens."""
    theirs = {x.name: x for layer in other.layers for x in layer.weights}
    found = {
        x.name: x
        for layer in own.layers
        for x in layer.weights
        if (twin := theirs.get(x.name)) is not None
        and (twin.shape != x.shape or not _has_value_of(x, twin))
    }
    return list(found.values())


def _has_value_of(tensor: Tensor, twin: Tensor) -> bool:
    return tensor.value is None or twin.value is None or np.array_equal(tensor.value, twin.value)


def _spec(tensor: Tensor, port: str = "") -> InputSpec:
    value = None if tensor.value is None else tensor.value.tolist()
    return {
        "name": tensor.name + port,
        "shape": tensor.shape,
        "dtype": tensor.dtype,
        "value": value,
    }
