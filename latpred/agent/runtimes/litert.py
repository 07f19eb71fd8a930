"""LiteRT, from `ai-edge-litert` or from the older `tflite-runtime`. It shows no executed graph."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

import numpy as np

from ..protocol.measuring import ExecutedNode, RuntimeDetails
from . import Feeds, RuntimeFactory, RuntimeSession

try:
    _PACKAGE = importlib.import_module("ai_edge_litert")
    _interpreter = importlib.import_module("ai_edge_litert.interpreter")
except ImportError as newer_error:
    try:
        _PACKAGE = importlib.import_module("tflite_runtime")
    except ModuleNotFoundError:
        raise newer_error from None
    _interpreter = importlib.import_module("tflite_runtime.interpreter")

_BLACK_BOX = "LiteRT does not show the graph that it executes"


class LiteRtRuntime:
    def __init__(self, provider: str, threads: int, scratch: Path) -> None:
        """Start the runtime. A ValueError says why it cannot."""
        if provider != "cpu":
            raise ValueError(
                f"LiteRT has no provider '{provider}' here: its Python package runs on the CPU. "
                "Leave out --provider, or use a phone's GPU through --adb."
            )
        self.version: str = _PACKAGE.__version__
        self.details: RuntimeDetails = {
            "package": _PACKAGE.__name__.replace("_", "-"),
            "providers": ["cpu"],
        }
        self._threads = threads

    def load(self, model: Path | bytes, feeds: Feeds, traced: bool) -> RuntimeSession:
        """Load a model, ready to run."""
        source = {"model_path": str(model)} if isinstance(model, Path) else {"model_content": model}
        interpreter = _interpreter.Interpreter(**source, num_threads=self._threads)
        is_first = set(feeds) == {x["name"] for x in interpreter.get_input_details()}
        for name in () if is_first else interpreter.get_signature_list():
            runner = interpreter.get_signature_runner(name)
            if runner._subgraph_index and list(feeds) in _input_names(name, runner):
                return SignatureSession(interpreter, runner, feeds)
            del runner  # the interpreter allocates nothing while one exists
        # Names in a file may be missing or repeated, so inputs go by their order.
        inputs = list(zip(interpreter.get_input_details(), feeds.values()))
        for details, values in inputs:
            if tuple(details["shape"]) != values.shape:
                interpreter.resize_tensor_input(details["index"], values.shape)
        interpreter.allocate_tensors()
        for details, values in inputs:
            interpreter.set_tensor(details["index"], values)
        return LiteRtSession(interpreter)


class LiteRtSession:
    def __init__(self, interpreter: Any) -> None:
        """Wrap a loaded model."""
        self._interpreter = interpreter
        self._inputs = [details["index"] for details in interpreter.get_input_details()]
        self._outputs = [details["index"] for details in interpreter.get_output_details()]
        self._shapes = [tuple(details["shape"]) for details in interpreter.get_input_details()]

    def feed(self, feeds: Feeds) -> None:
        """Set the inputs of the next runs."""
        shapes = [values.shape for values in feeds.values()]
        if shapes != self._shapes:  # as when data decided a size in an earlier stage
            for index, shape in zip(self._inputs, shapes):
                self._interpreter.resize_tensor_input(index, shape)
            self._interpreter.allocate_tensors()
            self._shapes = shapes
        self._interpreter.reset_all_variables()
        for index, values in zip(self._inputs, feeds.values()):
            self._interpreter.set_tensor(index, values)

    def run(self) -> None:
        self._interpreter.invoke()

    run_traced = run

    def outputs(self) -> list[Any]:
        return [self._interpreter.get_tensor(index) for index in self._outputs]

    def nodes(self) -> list[ExecutedNode]:
        raise ValueError(_BLACK_BOX)

    def end_trace(self) -> list[list[float]]:
        raise ValueError(_BLACK_BOX)


def _input_names(signature: str, runner: Any) -> list[list[str]]:
    """The two ways in which latpred names the inputs. `input_names` of the reader chooses."""
    inputs = sorted(runner.get_input_details().items(), key=lambda item: item[1]["index"])
    return [[x["name"] for _, x in inputs], [f"{signature}:{name}" for name, _ in inputs]]


class SignatureSession(LiteRtSession):
    """Another graph than the first. LiteRT's own runner would copy every tensor in each run."""

    def __init__(self, interpreter: Any, runner: Any, feeds: Feeds) -> None:
        """Allocate the signature's graph."""
        self._interpreter, self._graph = interpreter, runner._subgraph_index
        self._wrapper = runner._interpreter_wrapper
        self._inputs, self._outputs = (
            sorted({x["index"] for x in details.values()})
            for details in (runner.get_input_details(), runner.get_output_details())
        )
        for index, values in zip(self._inputs, feeds.values()):
            shape = np.array(values.shape, np.int32)
            self._wrapper.ResizeInputTensor(index, shape, False, self._graph)
        self._wrapper.AllocateTensors(self._graph)
        self.feed(feeds)

    def feed(self, feeds: Feeds) -> None:
        """Set the inputs of the next runs."""
        for index, values in zip(self._inputs, feeds.values()):
            self._wrapper.SetTensor(index, values, self._graph)

    def run(self) -> None:
        self._wrapper.Invoke(self._graph)

    run_traced = run

    def outputs(self) -> list[Any]:
        return [self._wrapper.GetTensor(index, self._graph) for index in self._outputs]


create: RuntimeFactory = LiteRtRuntime
