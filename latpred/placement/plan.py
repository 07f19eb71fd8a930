"""A plan: where each unit of a model runs, and what that is predicted to cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from latpred.placement.single_cut import Cut

FORMAT = 1


@dataclass(frozen=True)
class Plan:
    model: str
    model_sha256: str
    shapes: Mapping[str, tuple[int, ...]]
    objective: str
    hosts: Mapping[str, str]  # what each host's times rest on; the device comes first
    units: Mapping[str, tuple[str, ...]]  # the layers of each, in running order
    placement: Mapping[str, str]
    latency_ms: float
    period_ms: float
    optimal: bool  # True if no placement at all, with any number of cuts, is faster
    lower_bound: float
    cut: Cut
    candidates: tuple[Cut, ...]  # from all on the server to all on the device
    warnings: tuple[str, ...]
    energy_mj: float | None = None  # needs power figures
    format: int = FORMAT

    @property
    def throughput_per_s(self) -> float:
        return 1000 / self.period_ms

    def to_dict(self) -> dict[str, Any]:
        def describe(cut: Cut) -> dict[str, Any]:
            return {**vars(cut), "latency_ms": cut.latency_ms}

        return {
            **vars(self),
            "shapes": {name: list(shape) for name, shape in self.shapes.items()},
            "units": {name: list(layers) for name, layers in self.units.items()},
            "throughput_per_s": self.throughput_per_s,
            "cut": describe(self.cut),
            "candidates": [describe(cut) for cut in self.candidates],
            "warnings": list(self.warnings),
        }
