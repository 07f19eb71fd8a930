"""The file that a device gets for a model that is not a file already."""

import json

from latpred.errors import MeasurementError, ModelError
from latpred.formats.torch.program import torch_program
from latpred.formats.written import WrittenModel
from latpred.graph.structure import Dialect
from latpred.loading.models import Model


def written(model: Model) -> WrittenModel:
    """The file for inference.

    Args:
        model: The model to run.
    """
    from onnx import ModelProto

    if isinstance(model.original, ModelProto):
        return WrittenModel(model.original.SerializeToString())
    try:
        if model.graph.dialect is Dialect.LITERT:
            from latpred.formats.tflite.writer import write_tflite

            return write_tflite(model.graph)
        from latpred.formats.onnx.writer import write_onnx

        return write_onnx(model.graph)
    except (ModelError, ValueError, TypeError) as error:
        raise MeasurementError(
            f"latpred cannot write it in the runtime's format: {error}. Convert the file yourself, "
            "or choose its own runtime with --runtime."
        ) from error


def written_for_training(model: Model) -> WrittenModel:
    """The program for a training step.

    Args:
        model: The model to run.
    """
    try:
        return WrittenModel(json.dumps(torch_program(model.graph)).encode())
    except ModelError as error:
        raise MeasurementError(str(error)) from error
