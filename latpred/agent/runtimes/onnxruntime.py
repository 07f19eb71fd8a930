"""ONNX Runtime."""

from __future__ import annotations

import json
import os
import re
from itertools import count
from pathlib import Path
from typing import Any

from ...protobuf import byte_fields
from ..protocol.measuring import ExecutedNode, RuntimeDetails
from . import Feeds, LeftToCpuError, RuntimeFactory, as_file

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

# Field numbers in onnx.proto.
_MODEL_GRAPH, _GRAPH_NODE, _GRAPH_INITIALIZER, _TENSOR_NAME = 7, 1, 5, 8
_INPUT, _OUTPUT, _NAME, _OP, _ATTRIBUTE, _DOMAIN = 1, 2, 3, 4, 5, 7
_ATTRIBUTE_NAME, _ATTRIBUTE_STRING = 1, 4

# What the optimiser adds to the name of the tensor or layer that a new node replaces.
_NAME_SUFFIX = re.compile(r"((_bn|_mul)?_nchwc|/\w*Fusion/?)(_token_\d+)?$")
_DECOMPOSITIONS = {"HardSwish": ["HardSigmoid", "Mul"], "Gelu": ["Div", "Erf", "Add", "Mul", "Mul"]}
_FATAL_ONLY = 4
_TRACE_NUMBERS = count()  # a trace's own name tells only when it began
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_ON_CUDA = ("cuda", "tensorrt")
# The two packages share their files, and latpred itself depends on the CPU's.
_GPU_BUILD = (
    "Run `pip install 'onnxruntime-gpu[cuda,cudnn]'` in a new virtual environment, without the "
    "onnxruntime package, and give that environment's Python to --python"
)


class OrtRuntime:
    def __init__(self, provider: str, threads: int, scratch: Path) -> None:
        """Start the runtime. A ValueError says why it cannot."""
        ort.disable_telemetry_events()
        available = {
            name.removesuffix("ExecutionProvider").lower(): name
            for name in ort.get_available_providers()
            if name != "AzureExecutionProvider"  # calls a service, and runs nothing here
        }
        if provider not in available:
            remedy = _GPU_BUILD if provider in _ON_CUDA else "Install a build that has it"
            raise ValueError(
                f"ONNX Runtime has no provider '{provider}' here. "
                f"{remedy}, or choose from: {', '.join(available)}."
            )
        if provider in _ON_CUDA and hasattr(ort, "preload_dlls"):  # from 1.21
            ort.preload_dlls()  # or CUDA and cuDNN from pip are not found
        self.version: str = ort.__version__
        self.details: RuntimeDetails = {"package": "onnxruntime", "providers": list(available)}
        self._provider, self._threads, self._scratch = available[provider], threads, scratch
        # What TensorRT leaves would otherwise run on the CPU.
        self._fallbacks = [_CUDA] if provider == "tensorrt" and "cuda" in available else []

    def load(self, model: Path | bytes, feeds: Feeds, traced: bool) -> OrtSession:
        """Load a model, ready to run."""
        options = ort.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.log_severity_level = _FATAL_ONLY
        # Without this, the idle threads of one loaded model take cores from the next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        executed = self._scratch / "executed.onnx"
        is_checked = self._provider != _CPU and not traced
        if traced or is_checked:
            options.enable_profiling = True
            options.profile_file_prefix = str(self._scratch / f"trace-{next(_TRACE_NUMBERS)}")
        if traced:
            options.optimized_model_filepath = str(executed)
        with as_file(model, self._scratch) as path:
            providers = [self._provider, *self._fallbacks]
            session = ort.InferenceSession(str(path), options, providers=providers)
        session.disable_fallback()
        if session.get_providers()[0] != self._provider:
            raise ValueError(f"{self._provider} failed to start. Check its drivers.")
        if is_checked:
            return AcceleratedOrtSession(session, feeds)
        if not traced:
            return OrtSession(session, feeds, [])
        nodes = _read_nodes(executed.read_bytes())
        executed.unlink()
        return OrtSession(session, feeds, nodes)


class OrtSession:
    def __init__(self, session: Any, feeds: Feeds, nodes: list[ExecutedNode]) -> None:
        """Wrap a loaded model."""
        self._session, self._feeds, self._nodes = session, feeds, nodes
        self._names = [output.name for output in session.get_outputs()]
        self._outputs: list[Any] = []

    def feed(self, feeds: Feeds) -> None:
        """Set the inputs of the next runs."""
        self._feeds = feeds

    def run(self) -> None:
        self._outputs = self._session.run(self._names, self._feeds)

    run_traced = run

    def outputs(self) -> list[Any]:
        return self._outputs

    def nodes(self) -> list[ExecutedNode]:
        return self._nodes

    def end_trace(self) -> list[list[float]]:
        timed, size = _kernel_events(self._session), len(self._nodes)
        # Independent branches may run in another order than they were saved in.
        places = {e["name"].removesuffix("_kernel_time"): i for i, e in enumerate(timed[:size])}
        names = [node["origins"][0] for node in self._nodes]
        order = [places[x] for x in names] if sorted(places) == sorted(names) else range(size)
        traced = [timed[i]["args"]["op_name"] for i in order if i < len(timed)]
        if traced != [node["op"] for node in self._nodes]:
            raise ValueError("the trace does not follow the executed graph")
        # The trace drops the fraction of a microsecond, which is half of one on average.
        return [[(e["dur"] + 0.5) / 1000 for e in timed[i::size]] for i in order]


class AcceleratedOrtSession(OrtSession):
    """A provider may be registered and take no node, so the first run is traced to find out."""

    def __init__(self, session: Any, feeds: Feeds) -> None:
        """Wrap a loaded model whose profiling is on."""
        super().__init__(session, feeds, [])
        self._has_run = False

    def run(self) -> None:
        """Only the first run is refused. A worker ignores that, since a stage may use the CPU."""
        if self._has_run:
            super().run()
            return
        self._has_run = True
        try:
            super().run()
        finally:
            used = {event["args"]["provider"] for event in _kernel_events(self._session)}
        if used == {_CPU}:
            provider = self._session.get_providers()[0]
            raise LeftToCpuError(f"{provider} did not take the model, which ran on the CPU")


def _kernel_events(session: Any) -> list[dict[str, Any]]:
    """End a session's profiling, and give an event for each run of a node."""
    path = Path(session.end_profiling())
    events = json.loads(path.read_bytes(), strict=False)
    path.unlink()
    return [e for e in events if e["cat"] == "Node" and e["name"].endswith("_kernel_time")]


def _strings(fields: dict[int, list[memoryview]], number: int) -> list[str]:
    return [bytes(value).decode(errors="replace") for value in fields[number]]


def _read_nodes(model: bytes) -> list[ExecutedNode]:
    graph = byte_fields(byte_fields(memoryview(model))[_MODEL_GRAPH][0])
    constants = {""}
    for tensor in graph[_GRAPH_INITIALIZER]:
        constants.update(_strings(byte_fields(tensor), _TENSOR_NAME))
    return [_describe(byte_fields(node), constants) for node in graph[_GRAPH_NODE]]


def _describe(fields: dict[int, list[memoryview]], constants: set[str]) -> ExecutedNode:
    name, op, domain = ("".join(_strings(fields, number)) for number in (_NAME, _OP, _DOMAIN))
    attributes = {
        "".join(_strings(attribute, _ATTRIBUTE_NAME)): _strings(attribute, _ATTRIBUTE_STRING)
        for attribute in map(byte_fields, fields[_ATTRIBUTE])
    }
    activation = "".join(attributes.get("activation", ()))
    node: ExecutedNode = {
        "op": op,
        "inputs": [name for name in _strings(fields, _INPUT) if name not in constants],
        "outputs": _strings(fields, _OUTPUT),
        "origins": [name, _NAME_SUFFIX.sub("", name)],
        "activation": activation,
        "decomposition": _DECOMPOSITIONS.get(activation or op, []),
        "layout": "inherited",
        "is_view": op == "Reshape",
    }
    if op == "ReorderInput":
        node["layout"] = "to_blocked"
    elif op == "ReorderOutput":
        node["layout"] = "to_plain"
    elif domain == "com.microsoft.nchwc":
        node["layout"] = "blocked"
    return node


create: RuntimeFactory = OrtRuntime
