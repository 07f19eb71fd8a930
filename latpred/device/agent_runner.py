"""Runs models on a device through its agent."""

import time
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from latpred.device.agent_process import AgentProcess, Message
from latpred.device.executed import executed_kernels, executed_phases
from latpred.device.runner import BackgroundLoad, Effort, Health, Turns, Visit
from latpred.device.transports import Transport
from latpred.device.writing import written, written_for_training
from latpred.errors import ConnectionLostError, DeviceError, MeasurementError
from latpred.formats.recognition import OPENVINO_SUFFIXES
from latpred.graph.structure import Array, Graph
from latpred.loading.models import Model
from latpred.predictors.load import Load
from latpred.profiles.platform import Platform, Setup
from latpred.profiles.target import Target

Result = TypeVar("Result")
_RETRY_PAUSES_S = (0.5, 2, 5)
_STRETCH_BYTES = 4 << 20
_STRETCH_TIMEOUT_S = 300


class AgentRunner:
    def __init__(self, target: Target, transport: Transport) -> None:
        self.target, self._transport = target, transport
        self.agent = AgentProcess(target, transport)
        self._keys: WeakKeyDictionary[Graph, int] = WeakKeyDictionary()
        self._numbers = count()
        self._sent: dict[tuple[int, Path], str] = {}
        self._persist(self.agent.start)
        self.platform = Platform(**self.agent.greeting["platform"])
        setup = self.agent.greeting["setup"]
        self.setup = Setup(**setup | {"providers": tuple(setup["providers"])})

    def close(self) -> None:
        self.agent.close()

    def health(self) -> Health:
        return Health(**self._persist(lambda: self.agent.ask({"action": "health"}, b"", 30)))

    def compute(self, model: Model, timeout_s: float) -> list[Array]:
        """The outputs of one run."""
        reply = self._ask_about(model, {"action": "compute"}, timeout_s)
        return [np.asarray(output) for output in reply["outputs"]]

    def inspect(self, model: Model, timeout_s: float) -> Visit:
        reply = self._ask_about(model, {"action": "inspect"}, timeout_s)
        return Visit(kernels=executed_kernels(model.graph, reply["nodes"]))

    def trace(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        reply = self._ask_about(model, {"action": "trace", "effort": vars(effort)}, timeout_s)
        if self.target.trains:
            kernels = executed_phases(reply["nodes"], reply["node_ms"])
        else:
            kernels = executed_kernels(model.graph, reply["nodes"], reply["node_ms"])
        return Visit(tuple(reply["whole_ms"]), kernels, *_conditions(reply))

    def time(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        reply = self._ask_about_kept(model, {"action": "time", "effort": vars(effort)}, timeout_s)
        return Visit(tuple(reply["whole_ms"]), (), *_conditions(reply), reply["power_mw"])

    def read_load(self, seconds: float) -> Load:
        request = {"action": "read_load", "seconds": seconds}
        return Load(**self._persist(lambda: self.agent.ask(request, b"", seconds + 30)))

    def time_loaded(
        self, model: Model, background: BackgroundLoad | None, effort: Effort, timeout_s: float
    ) -> Visit:
        order = background and vars(background)
        request = {"action": "time_loaded", "background": order, "effort": vars(effort)}
        reply = self._ask_about_kept(model, request, timeout_s)
        return Visit(
            tuple(reply["whole_ms"]),
            health=Health(**reply["health"]),
            load=Load(**reply["load"]),
            mean_ms=reply["mean_ms"],
        )

    def _ask_about_kept(self, model: Model, request: Message, timeout_s: float) -> Message:
        """The model is sent only if the agent no longer has it."""
        graph = model.graph
        request["key"] = self._keys.setdefault(graph, next(self._numbers))
        reply = self._persist(lambda: self.agent.ask(request, b"", timeout_s))
        if reply.get("send_model"):
            copies = 4 if self.target.trains else 2  # with the gradients and Adam's averages
            request["memory_bytes"] = (
                copies * graph.weight_bytes + 4 * graph.largest_activation_bytes
            )
            reply = self._ask_about(model, request, timeout_s)
        return reply

    def time_each(
        self, graphs: Sequence[Graph], turns: int, effort: Effort, timeout_s: float
    ) -> Turns:
        models: dict[int, tuple[Message, bytes]] = {}
        for index, graph in enumerate(graphs):
            try:
                models[index] = self._described(Model(graph.name, graph))
            except MeasurementError:
                continue
        request = {"action": "time_each", "turns": turns, "effort": vars(effort)}
        request["models"] = [{**model, "length": len(data)} for model, data in models.values()]
        payload = b"".join(data for _, data in models.values())
        reply = self._persist(lambda: self.agent.ask(request, payload, timeout_s))
        timed = dict(zip(models, reply["turns_ms"], strict=True))
        return Turns(
            tuple(tuple(timed.get(i, ())) for i in range(len(graphs))), *_conditions(reply)
        )

    def _ask_about(self, model: Model, request: Message, timeout_s: float) -> Message:
        def ask() -> Message:
            description, payload = self._described(model)
            return self.agent.ask(request | description, payload, timeout_s)

        return self._persist(ask)

    def _described(self, model: Model) -> tuple[Message, bytes]:
        model = model.in_format(self.target.format).for_runtime(self.target.runtime)
        port = ":0" if model.format == "tensorflow" else ""  # a node's first output
        inputs = [
            {
                "name": tensor.name + port,
                "shape": tensor.shape,
                "dtype": tensor.dtype,
                "value": None if tensor.value is None else tensor.value.tolist(),
            }
            for tensor in model.graph.inputs
        ]
        if isinstance(model.original, Path):
            return {"inputs": inputs, "path": self._path_on_device(model, model.original)}, b""
        file = written_for_training(model) if self.target.trains else written(model)
        return {"inputs": inputs, "pools": file.pools, "appended": file.appended}, file.data

    def _path_on_device(self, model: Model, path: Path) -> str:
        """A user's file is sent with its real weights, once for each start of the agent."""
        suffix = OPENVINO_SUFFIXES.get(model.format)
        names = [path.name, *model.companion_files()] if suffix else []
        if self._transport.shares_files and all(x.endswith((suffix or "", ".bin")) for x in names):
            return str(path.absolute())
        self.agent.start()
        if (self.agent.starts, path) not in self._sent:
            folder = f"files-{next(self._numbers)}"
            for name in model.companion_files():
                # OpenVINO looks for the weights under the model's name.
                self._send(path.parent / name, f"{folder}/{f'{folder}.bin' if suffix else name}")
            self._send(path, remote := f"{folder}/{folder}{suffix or f'.{self.target.format}'}")
            self._sent[self.agent.starts, path] = remote
        return self._sent[self.agent.starts, path]

    def _send(self, path: Path, remote: str) -> None:
        try:
            with path.open("rb") as file:
                request = {"action": "receive", "path": remote, "offset": 0}
                while stretch := file.read(_STRETCH_BYTES):
                    self.agent.ask(request, stretch, _STRETCH_TIMEOUT_S)
                    request["offset"] = file.tell()
        except OSError as error:
            raise MeasurementError(f"{path} cannot be read: {error.strerror}") from error

    def _persist(self, job: Callable[[], Result]) -> Result:
        """Do the job from its start again if the connection drops."""
        for pause_s in (*_RETRY_PAUSES_S, None):
            try:
                return job()
            except ConnectionLostError as error:
                cause = f" ({error})" if str(error) else ""
                time.sleep(pause_s or 0)
        raise DeviceError(
            f"The connection to '{self.target.device}' dropped, and {len(_RETRY_PAUSES_S)} tries "
            f"did not bring it back{cause}. The measurements so far are kept: run the same command "
            "to resume."
        )


def _conditions(reply: Message) -> tuple[tuple[float, ...], Health]:
    return tuple(reply["reference_ms"]), Health(**reply["health"])
