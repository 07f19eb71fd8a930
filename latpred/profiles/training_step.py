"""Predicts a training step: each layer's three phases, and the memory that it needs."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from latpred.fusion.kernel_type import BACKWARD, FORWARD, OPTIMISER
from latpred.fusion.search import find_kernels
from latpred.graph.learning import learned, memory_of
from latpred.graph.modules import module_of
from latpred.graph.operators import kind_of, macs_of, operator_of
from latpred.graph.structure import Layer
from latpred.graph.traits import Category
from latpred.loading.models import Model
from latpred.predictors.statistic import Statistic
from latpred.profiles.predicting import predict_graph
from latpred.profiles.prediction import KernelTime, Prediction
from latpred.profiles.profile import Profile

_FOLDED = (
    "Its convolutions have no batch normalisation, which exporters fold away. If it is trained "
    "with that, a step takes longer: give the PyTorch module, as package.module:factory."
)
_MANY_CONVOLUTIONS = 14


@dataclass(frozen=True)
class LayerStep:
    name: str
    type: str
    forward_ms: float
    backward_ms: float
    optimiser_ms: float


@dataclass(frozen=True, repr=False)
class TrainingPrediction(Prediction):
    """`latency_ms` is one step with Adam, and a kernel is all three phases of a layer."""

    batch: int = 1
    layers: tuple[LayerStep, ...] = ()
    memory_bytes: dict[str, int] = field(default_factory=dict)  # an estimate, from the shapes

    @property
    def phases_ms(self) -> dict[str, float]:
        keys = (f"{phase}_ms" for phase in (FORWARD, BACKWARD, OPTIMISER))
        return {key: sum(getattr(layer, key) for layer in self.layers) for key in keys}

    def to_dict(self) -> dict[str, Any]:
        layers = [vars(layer) for layer in self.layers]
        return {**super().to_dict(), "step_ms": self.latency_ms, **self.phases_ms, "layers": layers}


def predict_step(
    model: Model, profile: Profile, method: str = "kernel", statistic: Statistic = "best"
) -> TrainingPrediction:
    """Predict one training step."""
    graph, usual = model.graph, predict_graph(model, profile, method, None, statistic)
    *timed, call = usual.kernels
    by_layer: dict[Layer, dict[str, KernelTime]] = defaultdict(dict)
    for kernel, time in zip(find_kernels(graph, profile.record.rules).kernels, timed, strict=True):
        by_layer[kernel.layers[0]][kernel.phase] = time
    kernels, layers = [], []
    for layer, phases in by_layer.items():
        ms = [phases[x].latency_ms if x in phases else 0.0 for x in (FORWARD, BACKWARD, OPTIMISER)]
        layers.append(LayerStep(layer.name, kind_of(layer), *ms))
        estimated = any(x.estimated for x in phases.values())
        excess = max(x.excess for x in phases.values())
        sizes = macs_of(layer), tuple(tensor.shape for tensor in layer.outputs)
        time = KernelTime(kind_of(layer), layer.stands_for, sum(ms), estimated, excess, *sizes)
        kernels.append(replace(time, module=module_of(layer)))
    memory, ops = memory_of(graph), [layer.op for layer in graph.layers]
    normalises = any(operator_of(x).category is Category.NORMALISATION for x in set(ops) - {"LRN"})
    is_folded = ops.count("Conv") >= _MANY_CONVOLUTIONS and not normalises
    notes = {_FOLDED: is_folded, "It has no weights to train.": not any(map(learned, graph.layers))}
    warnings = (*usual.warnings, *(text for text, applies in notes.items() if applies))
    return TrainingPrediction(
        **vars(replace(usual, kernels=(*kernels, call), warnings=warnings)),
        batch=next(tensor.shape[0] for tensor in graph.inputs if tensor.shape),
        layers=tuple(layers),
        memory_bytes={**vars(memory), "total": memory.total},
    )
