"""How much a load slows each kernel: a line in `cpu`, times a forest on its log residual.

As in PerDNN (Jeong et al., 2020), the forest sees the load and the kernel's features. It gives a
factor and not a time, so it holds for any predictors of the same platform.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field, with_config

from latpred.graph.structure import Array
from latpred.predictors.accuracy import Accuracy
from latpred.predictors.columns import FEATURES
from latpred.predictors.features import Description
from latpred.predictors.forest import Forests
from latpred.predictors.load import READ_FIGURES, Load
from latpred.profiles.platform import Platform

LOAD_FEATURES = len(READ_FIGURES) + FEATURES
_MARGINS = {"cpu": 0.25, "temperature": 5.0, "gpu_temperature": 5.0}
_SHARE_MARGIN = 0.1

Factor = Annotated[float, Field(ge=0, le=1e6)]


@dataclass(frozen=True)
class Span:
    """The values that a figure took while profiling."""

    low: float
    typical: float
    high: float


@with_config(ConfigDict(allow_inf_nan=False))
@dataclass(frozen=True)
class LoadRecord:
    platform: Platform
    networks: int
    measurements: int
    spans: dict[str, Span]  # of the figures that the device has
    idle_slowdown: Factor  # the mean over the least, with no other work
    slowdown_per_cpu: Factor
    accuracy: Accuracy  # of the slowdown, on networks that were held out
    mape_ignoring_load: float

    def line(self, load: Load) -> float:
        return self.idle_slowdown + self.slowdown_per_cpu * load.cpu

    def rows(self, kernels: Sequence[Description], load: Load) -> Array:
        """The forest's input. A figure that is not given is taken to be as it usually was."""
        known = {name: span.typical for name, span in self.spans.items()} | load.to_dict()
        figures = [known[name] if name in self.spans else 0.0 for name in READ_FIGURES]
        return np.array([(*figures, *kernel.features) for kernel in kernels], dtype=float)


@dataclass(frozen=True)
class LoadModel:
    record: LoadRecord
    forest: Forests

    def slowdowns(self, kernels: Sequence[Description], load: Load) -> Array:
        """Each kernel's mean time over its undisturbed one."""
        if not kernels:
            return np.ones(0)
        logs = self.forest.evaluate(np.zeros(len(kernels), int), self.record.rows(kernels, load))
        return np.maximum(self.record.line(load) * np.exp(logs), 1)

    def warnings(self, load: Load) -> list[str]:
        found = []
        for name, value in replace(load, neighbours=None).to_dict().items():
            span, margin = self.record.spans.get(name), _MARGINS.get(name, _SHARE_MARGIN)
            if span is None:
                found.append(f"The device gave no {name} while it was profiled, so it is ignored.")
            elif not span.low - margin <= value <= span.high + margin:
                found.append(
                    f"The load {name}={value:.3g} is outside the profiled range, {span.low:.2f} to "
                    f"{span.high:.2f}. The true time may lie outside the interval."
                )
        return found

    def summary(self) -> dict[str, Any]:
        record = self.record
        return {
            "networks": record.networks,
            "measurements": record.measurements,
            "mape": record.accuracy.mape,
            "mape_ignoring_load": record.mape_ignoring_load,
            "ranges": {name: [span.low, span.high] for name, span in record.spans.items()},
        }
