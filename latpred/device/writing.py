"""The file that a device gets for a model that is not a file already."""

import json

from latpred.errors import MeasurementError, ModelError
from latpred.formats.table import FORMATS, WRITTEN_FORMATS
from latpred.formats.torch.program import torch_program
from latpred.formats.written import WrittenModel
from latpred.loading.models import Model


def written(model: Model) -> WrittenModel:
    """The file for inference."""
    from onnx import ModelProto

    if isinstance(model.original, ModelProto):
        return WrittenModel(model.original.SerializeToString())
    write = FORMATS[WRITTEN_FORMATS[model.graph.dialect]].write
    assert write is not None
    try:
        return write(model.graph)
    except (ModelError, ValueError, TypeError) as error:
        raise MeasurementError(
            f"latpred cannot write it in the runtime's format: {error}. Convert the file yourself, "
            "or choose its own runtime with --runtime."
        ) from error


def written_for_training(model: Model) -> WrittenModel:
    """The program for a training step."""
    try:
        return WrittenModel(json.dumps(torch_program(model.graph)).encode())
    except ModelError as error:
        raise MeasurementError(str(error)) from error
