"""OpenVINO."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from ..protocol.measuring import ExecutedNode, RuntimeDetails
from . import Feeds, RuntimeFactory, as_file

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it is on by default

import openvino as ov  # noqa: E402


class OpenVinoRuntime:
    def __init__(self, provider: str, threads: int, scratch: Path) -> None:
        """Start the runtime. A ValueError says why it cannot."""
        self._core, self._scratch = ov.Core(), scratch
        if sys.platform == "win32":  # a mapped file of weights could not grow for the next model
            self._core.set_property({"ENABLE_MMAP": False})
        available = {name.lower(): name for name in self._core.available_devices}
        providers = list(available)
        available.update({name.partition(".")[0]: available[name] for name in providers[::-1]})
        if provider not in available:
            raise ValueError(
                f"OpenVINO has no provider '{provider}' here. "
                f"Install its driver, or choose from: {', '.join(providers)}."
            )
        self._device = available[provider]
        self._config: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
        if provider == "cpu":
            # Some CPUs default to bf16. Pinning would keep a run on a core that is disturbed.
            self._config["INFERENCE_PRECISION_HINT"] = "f32"
            self._config.update(INFERENCE_NUM_THREADS=threads, ENABLE_CPU_PINNING=False)
            precision = "f32"
        else:
            hint = self._core.get_property(self._device, "INFERENCE_PRECISION_HINT")
            precision = hint.get_type_name()
        self.version: str = ov.__version__.partition("-")[0]
        self.details: RuntimeDetails = {
            "package": "openvino",
            "providers": providers,
            "precision": precision,
        }

    def load(self, model: Path | bytes, feeds: Feeds, traced: bool) -> OpenVinoSession:
        """Load a model, ready to run."""
        with as_file(model, self._scratch) as path:
            network = self._core.read_model(str(path))
        ports = [port for port in network.inputs if port.get_names() & feeds.keys()]
        names = [min(port.get_names() & feeds.keys()) for port in ports]
        if network.is_dynamic():
            network.reshape(
                {port: ov.PartialShape(list(feeds[x].shape)) for port, x in zip(ports, names)}
            )
        config = {**self._config, "PERF_COUNT": traced}
        session = OpenVinoSession(self._core.compile_model(network, self._device, config), names)
        session.feed(feeds)
        return session


class OpenVinoSession:
    def __init__(self, compiled: Any, inputs: list[str]) -> None:
        """Wrap a loaded model."""
        self._compiled, self._request = compiled, compiled.create_infer_request()
        self._inputs, self._states = inputs, self._request.query_state()
        self._means_us: list[dict[str, int]] = []

    def feed(self, feeds: Feeds) -> None:
        """Set the inputs of the next runs."""
        for index, name in enumerate(self._inputs):
            self._request.get_input_tensor(index).data[...] = feeds[name]

    def run(self) -> None:
        for state in self._states:  # or a key-value cache would grow with every run
            state.reset()
        self._request.infer(share_outputs=True)

    def run_traced(self) -> None:
        self.run()
        counters = self._request.profiling_info
        self._means_us.append(
            {c.node_name: round(c.real_time.total_seconds() * 1e6) for c in counters}
        )

    def outputs(self) -> list[Any]:
        return [tensor.data.copy() for tensor in self._request.output_tensors]

    def nodes(self) -> list[ExecutedNode]:
        return [node for _, node in self._named_nodes()]

    def end_trace(self) -> list[list[float]]:
        means = self._means_us
        return [_run_times([m.get(name, 0) for m in means]) for name, _ in self._named_nodes()]

    def _named_nodes(self) -> list[tuple[str, ExecutedNode]]:
        steps = [(op, op.get_rt_info()) for op in self._compiled.get_runtime_model().get_ops()]
        steps.sort(key=lambda step: int(step[1]["execOrder"].astype(str)))
        found, varying = [], {}
        for op, facts in steps:
            kind, name = facts["layerType"].astype(str), op.get_friendly_name()
            origins = facts["originalLayersNames"].astype(str)
            if kind == "Input":
                varying[name, 0] = origins
            sources = [(x.get_node().get_friendly_name(), x.get_index()) for x in op.input_values()]
            inputs = [varying[source] for source in sources if source in varying]
            if inputs and kind != "Output":
                outputs = {(name, i): f"{name}\0{i}" for i in range(op.get_output_size())}
                varying.update(outputs)
                layout = facts["outputLayouts"].astype(str).partition(",")[0]
                found.append((name, _describe(kind, inputs, [*outputs.values()], origins, layout)))
        return found


def _describe(
    kind: str, inputs: list[str], outputs: list[str], origins: str, layout: str
) -> ExecutedNode:
    """Any order but the model's own counts as blocked: channels last, or in blocks of 8 or 16."""
    node: ExecutedNode = {
        "op": kind,
        "inputs": inputs,
        "outputs": outputs,
        "origins": [name.removesuffix("/WithoutBiases") for name in origins.split(",")],
        "activation": "",
        "decomposition": [],
        "layout": "plain" if layout == "undef" or "abcdef".startswith(layout) else "other",
        "is_view": False,
    }
    if kind == "Reorder":
        node["origins"] = []
        node["layout"] = "to_plain" if node["layout"] == "plain" else "to_blocked"
    return node


def _run_times(means_us: list[int]) -> list[float]:
    """Each run's milliseconds, from a counter's running mean, which drops its fraction.

    After n runs the total is only known to within n µs. That bounds a long kernel's single runs
    well, and a short kernel is known better from its mean over all runs but the first.
    """
    totals = [0] + [count * mean for count, mean in enumerate(means_us, 1)]
    runs = len(means_us)
    warm_us = (totals[-1] + (runs - 1) / 2 - totals[1]) / max(runs - 1, 1) if runs > 1 else 1e9
    bounds = [totals[n] + n - 1 - totals[n - 1] for n in range(1, runs + 1)]
    return [(max(min(bound, warm_us), 0) + 0.5) / 1000 for bound in bounds]


create: RuntimeFactory = OpenVinoRuntime
