"""A PyTorch module as an ONNX model, by PyTorch's own exporters."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import onnx
import torch

from latpred.errors import ModelError, UsageError, quoting
from latpred.formats.options import InputOptions
from latpred.formats.torch.arguments import Call, first_sentence, working_call
from latpred.formats.torch.borrowing import borrowed, is_lazy
from latpred.formats.torch.view_writes import writes_through_view

_OPSET = 17


def export_module(module: Any, options: InputOptions) -> onnx.ModelProto:
    """Export a module, or the result of `torch.export.export`, which has its inputs in it."""
    if isinstance(module, torch.export.ExportedProgram):
        if options.training_batch is not None:
            raise UsageError("Give the module itself: an ExportedProgram cannot be trained.")
        with _quietly():
            return _through_torch_export(module, None)
    trains = options.training_batch is not None
    # Training changes its statistics, and a lazy module becomes another on its first run.
    if trains or is_lazy(module):
        module = deepcopy(module)
    if any(x.is_meta for x in module.parameters()):
        if options.needs_weights:
            raise ModelError(
                f"The {type(module).__name__} is on the meta device, so it has no weights and can "
                "only be predicted. Build it on the CPU."
            )
        module = _with_made_up_weights(module)
    if trains:  # batch normalisation needs two samples
        shapes = {name: (2, *shape[1:]) for name, shape in options.shapes.items()}
        options = replace(options, shapes=shapes, examples={})
    with _quietly():
        with _borrowed(module, trains):
            call = working_call(module, options)
            may_lose_writes = call.is_flat and not trains and writes_through_view(module, call)
        if may_lose_writes:  # they may as well be to another part, so tracing is still worth a try
            with suppress(ModelError, UsageError), _borrowed(module, trains):
                return _through_torch_export(module, call)
        # Tracing is ten times quicker, and follows branches on data. It knows fewer operators.
        if call.is_flat:
            with suppress(Exception), _borrowed(module, trains):
                return exported(module, call.args, call.names)
        with _borrowed(module, trains):
            return _through_torch_export(module, call)


def exported(module: Any, given: tuple[Any, ...], names: list[str], **more: Any) -> onnx.ModelProto:
    """Trace a module. One in training mode keeps its dropout and its batch normalisation."""
    file: Any = io.BytesIO()
    if module.training:
        more |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    with _quietly():
        torch.onnx.export(
            module, given, file, input_names=names, opset_version=_OPSET, dynamo=False, **more
        )
    return onnx.load_model_from_string(file.getvalue())


def _through_torch_export(model: Any, call: Call | None) -> onnx.ModelProto:
    try:
        program = (
            torch.export.export(model, call.args, call.kwargs, strict=False) if call else model
        )
        done = torch.onnx.export(program, input_names=call and call.names, dynamo=True)  # type: ignore[arg-type]
        assert done is not None
        return done.model_proto
    except ImportError as error:
        raise UsageError(
            f"Run: pip install 'latpred[train]'. Exporting this module needs {error.name}."
        ) from None
    except Exception as error:  # the exporter has many types of error
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        remedy = (
            f"PyTorch cannot export the {type(model).__name__}. Change it until torch.onnx.export "
            "accepts it, which explains the cause in full."
        )
        raise ModelError(quoting(remedy, "PyTorch", first_sentence(cause))) from error


@contextmanager
def _borrowed(module: Any, trains: bool) -> Iterator[None]:
    """A true run may write to its buffers too."""
    buffers = [(x, x.clone()) for x in module.buffers() if not torch.nn.parameter.is_lazy(x)]
    try:
        with borrowed(module, trains):
            yield
    finally:
        for buffer, values in buffers:
            buffer.data.copy_(values)


def _with_made_up_weights(module: Any) -> Any:
    """A copy of a module on the meta device. No two weights are equal, so none are merged."""
    filled, random = deepcopy(module).to_empty(device="cpu"), torch.Generator()
    for x in (*filled.parameters(), *filled.buffers()):
        if x.is_floating_point():
            x.data.uniform_(0.01, 0.02, generator=random)
        else:
            x.data.zero_()
    return filled


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters log, warn, and print whole graphs when they fail."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            patch.object(torch._C, "_jit_onnx_log"),  # it prints from C++, whatever its switch says
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(level)
