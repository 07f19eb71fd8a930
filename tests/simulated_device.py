"""A simulated device, whose fusion rules and cost law are known and whose clock is not real.

Its rules differ from ONNX Runtime's on purpose:
- A convolution takes in any number of BatchNormalization layers, then an Add that it feeds as the
  second input, then one Relu or Tanh. Nothing else fuses. Identity is dropped.
- An ungrouped convolution runs blocked if its input channels are a multiple of 8. Sum and MaxPool
  run blocked if all their inputs are.

A kernel that moves more than `cache_bytes` takes twice as long: a cliff that no line can follow.

Under load it shares its core evenly, and slows further when hot and for a network of large weights.
"""

from dataclasses import dataclass, field, replace
from math import inf
from random import Random

from latpred.device.runner import ExecutedKernel, Health, Turns, Visit
from latpred.errors import MeasurementError, MeasurementTimeoutError
from latpred.fusion.kernel import Kernel
from latpred.graph.operators import kind_of, macs_of
from latpred.predictors.load import Load
from latpred.predictors.memory import MemoryUse, memory_terms
from latpred.profiles.platform import Platform, Setup
from latpred.profiles.target import Target

CALL_MS, START_MS, TRACING_MS = 0.008, 0.002, 0.003
NEIGHBOUR_COST = 1.2
RUNTIME_BYTES = 50_000_000


@dataclass(eq=False)
class _Kernel:
    layers: list
    blocked: bool
    inputs: list = field(default_factory=list)

    def takes(self, layer):
        ops = [x.op for x in self.layers[1:] if x.op != "BatchNormalization"]
        if self.layers[0].op != "Conv":
            return False
        if kind_of(layer) in ("BatchNormalization", "Add"):
            return not ops
        return layer.op in ("Relu", "Tanh") and ops in ([], ["Add"])


def _group(graph):
    kernels, maker = [], {}
    for layer in graph.layers:
        source = layer.activations[-1]
        kernel = maker.get(source)
        private = len(graph.consumers[source]) == 1 and source not in graph.outputs
        if kernel and (layer.op == "Identity" or (private and kernel.takes(layer))):
            kernel.layers.append(layer)
            kernel.inputs += layer.activations[:-1]
            kernels.remove(kernel)
        else:
            blocked = kind_of(layer) == "Conv" and source.channels % 8 == 0
            if layer.op in ("Sum", "MaxPool"):
                blocked = all(t in maker and maker[t].blocked for t in layer.activations)
            kernel = _Kernel([layer], blocked, list(layer.activations))
        kernels.append(kernel)
        maker.update(dict.fromkeys(layer.outputs, kernel))
    return kernels, maker


def _cost_ms(kernel, cache_bytes):
    main = kernel.layers[0]
    moved = sum(t.size_bytes for t in (*kernel.inputs, *main.outputs))
    per_ms = 5e7 if kernel.blocked else 1e7
    return START_MS + (macs_of(main) / per_ms + moved / 2e7) * (2 if moved > cache_bytes else 1)


def executed(graph, cache_bytes=inf):
    """Each kernel, with its true milliseconds."""
    kernels, maker = _group(graph)
    result, converted = [], set()

    def provide(tensor, blocked):
        if (tensor in maker and maker[tensor].blocked) != blocked and tensor not in converted:
            converted.add(tensor)
            ms = START_MS + tensor.size_bytes / 1e7
            result.append((ExecutedKernel((), not blocked, blocked, tensor.name), ms))

    for kernel in kernels:
        for tensor in kernel.inputs:
            provide(tensor, kernel.blocked)
        names = tuple(layer.name for layer in kernel.layers)
        result.append(
            (ExecutedKernel(names, kernel.blocked, kernel.blocked), _cost_ms(kernel, cache_bytes))
        )
    for tensor in graph.outputs:
        provide(tensor, False)
    return result


def true_ms(graph, cache_bytes=inf):
    return CALL_MS + sum(ms for _, ms in executed(graph, cache_bytes))


def true_loaded_ms(graph, load):
    is_evicted = graph.weight_bytes > 4_000_000 and load.cpu > 0
    heat = 1.3 if load.temperature > 65 else 1
    return true_ms(graph) * (1 + load.cpu) * heat * (1.2 if is_evicted else 1)


class SimulatedDevice:
    platform = Platform("simulated", "a simulated CPU")
    target = Target("simulated")
    cache_bytes = inf
    setup = Setup("simulated", ("cpu",), cores=1, memory_bytes=8 << 30, disk_bytes=8 << 30)

    def __init__(self, busy_share=0.0, fault=lambda call: None):
        """`fault` gets the number of each timing call, and may say "crash" or "hang", or raise."""
        self.now, self.calls = 0.0, 0
        self._random, self._busy_share, self._fault = Random(0), busy_share, fault

    def clock(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def health(self):
        return Health()

    def inspect(self, model, timeout_s):
        self.now += 0.001
        return Visit(kernels=tuple(kernel for kernel, _ in executed(model.graph)))

    def trace(self, model, effort, timeout_s):
        slowdown = self._visit(model, effort, timeout_s, loading_s=0.05)
        kernels = tuple(
            ExecutedKernel(**vars(kernel) | {"samples_ms": ((ms + TRACING_MS) * slowdown,)})
            for kernel, ms in executed(model.graph, self.cache_bytes)
        )
        return Visit(
            (self._alone_ms(model.graph) * slowdown,), kernels, (0.05 * slowdown,), self.health()
        )

    def time(self, model, effort, timeout_s):
        slowdown = 1 if model.name == "gauge" else self._visit(model, effort, timeout_s, 0)
        return Visit(
            (self._alone_ms(model.graph) * slowdown,), (), (0.05 * slowdown,), self.health()
        )

    def time_loop(self, model, setting, effort, timeout_s):
        slowdown = self._visit(model, effort, timeout_s, 0.2 if setting.reads_load else 0)
        if setting.background is None:
            ms = (
                self._alone_ms(model.graph)
                * slowdown
                * (NEIGHBOUR_COST if setting.neighbours else 1)
            )
            neighbours = len(setting.neighbours) or None
            return Visit((ms,), (), (0.05 * slowdown,), self.health(), None, None, ms, neighbours)
        memory = 0.1 + setting.background.held_bytes / self.setup.memory_bytes
        load = Load(setting.background.cpu, memory, temperature=self._random.uniform(50, 80))
        mean_ms = true_loaded_ms(model.graph, load)
        # Some runs fall between two turns of the load.
        return Visit((true_ms(model.graph), mean_ms), load=load, mean_ms=mean_ms)

    def time_each(self, graphs, turns, effort, timeout_s):
        self.now += 0.001 * len(graphs) + turns * effort.runs * sum(map(true_ms, graphs)) / 1000
        times = [
            tuple(ms * self._slowdown() for _ in range(turns)) for ms in map(self._alone_ms, graphs)
        ]
        return Turns(tuple(times), (0.05,), self.health())

    def _alone_ms(self, graph):
        return true_ms(graph, self.cache_bytes)

    def _slowdown(self):
        return 1.4 if self._random.random() < self._busy_share else 1.0

    def _visit(self, model, effort, timeout_s, loading_s):
        self.calls += 1
        fault = self._fault(self.calls)
        if fault == "crash":
            raise MeasurementError("the runtime crashed")
        seconds = loading_s + max(effort.runs * true_ms(model.graph) / 1000, effort.seconds)
        if fault == "hang" or seconds > timeout_s:
            self.now += timeout_s
            raise MeasurementTimeoutError("the runtime hung")
        self.now += seconds
        return self._slowdown()


def _as_kernel(kernel):
    layers = kernel.layers
    return Kernel("", (), layers, None, kernel.inputs, layers[-1].outputs, False, False)


def true_memory(graph):
    """Loading holds the weights three times, and running twice, beside the activations."""
    live_bytes = memory_terms([_as_kernel(x) for x in _group(graph)[0]]).live_bytes
    return MemoryUse(
        RUNTIME_BYTES + 3 * graph.weight_bytes,
        RUNTIME_BYTES + 2 * graph.weight_bytes + live_bytes,
    )


class DeviceWithMemory(SimulatedDevice):
    setup = replace(SimulatedDevice.setup, total_memory_bytes=500_000_000)

    def memory(self, model, timeout_s):
        self.now += 0.5
        return true_memory(model.graph)
