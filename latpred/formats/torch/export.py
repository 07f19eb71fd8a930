"""A PyTorch module as an ONNX model, by PyTorch's own exporter."""

import io
import sys
import warnings
from copy import deepcopy
from typing import Any

import onnx

from latpred.errors import ModelError
from latpred.formats.options import InputOptions

_OPSET = 17


def is_module(model: object) -> bool:
    """Whoever has a module has imported PyTorch already."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def export_module(module: Any, options: InputOptions) -> onnx.ModelProto:
    """Each shape is one argument. If the module refuses floats, they are taken for indices."""
    torch = sys.modules["torch"]
    if not options.shapes or any(min(x, default=1) < 1 for x in options.shapes.values()):
        raise ModelError(
            "A PyTorch module needs a positive shape for each argument, in order, as in "
            "shapes={'input': (1, 3, 224, 224)}."
        )
    place = next((weight.device for weight in module.parameters()), None)
    trains = options.training_batch is not None
    shapes = list(options.shapes.values())
    if trains:  # that changes its statistics, and batch normalisation needs two samples
        module, shapes = deepcopy(module), [(2, *shape[1:]) for shape in shapes]
    modes = {part: part.training for part in module.modules()}
    failures = []
    try:
        for dtype in (torch.float32, torch.int64):
            try:
                given = [torch.ones(x, dtype=dtype, device=place) for x in shapes]
                return exported(module.train(trains), tuple(given), list(options.shapes))
            except Exception as error:  # the module's own code may raise anything
                failures.append(error)
    finally:
        for part, training in modes.items():
            part.training = training
    raise ModelError(
        f"PyTorch cannot export the {type(module).__name__}: {str(failures[0])[:300]}. Check the "
        "shapes, or export it yourself with torch.onnx.export."
    ) from failures[0]


def exported(module: Any, given: tuple[Any, ...], names: list[str], **more: Any) -> onnx.ModelProto:
    """A module in training mode keeps its dropout and its batch normalisation."""
    torch, file = sys.modules["torch"], io.BytesIO()
    if module.training:
        more |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The tracing exporter needs no further package, and takes a fraction of the time.
        torch.onnx.export(
            module, given, file, input_names=names, opset_version=_OPSET, dynamo=False, **more
        )
    return onnx.load_model_from_string(file.getvalue())
