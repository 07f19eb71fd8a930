"""The load on a device: how it is described, typed, and asked for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from statistics import fmean
from typing import Literal, TypeAlias

from latpred.errors import UsageError, suggest

LIVE: Literal["live"] = "live"


@dataclass(frozen=True)
class Load:
    """Stored models of load depend on the meaning and order of these."""

    # The processor time that other work takes on a core for each second that a busy thread gets.
    cpu: float = 0.0
    memory: float | None = None  # the share in use
    temperature: float | None = None  # in °C
    gpu: float | None = None  # the share of time that it is busy
    gpu_memory: float | None = None
    gpu_temperature: float | None = None
    neighbours: float | None = None  # the share of the other cores that run models

    def to_dict(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def __str__(self) -> str:
        return ",".join(f"{name}={round(value, 2):g}" for name, value in self.to_dict().items())


LoadLike: TypeAlias = str | float | Mapping[str, float] | Load | None
FIGURES = tuple(field.name for field in fields(Load))
READ_FIGURES = FIGURES[:-1]  # those that a device reports, and a model of load learns from
_BOUNDS = {"cpu": (0, 100), "temperature": (-50, 150), "gpu_temperature": (-50, 150)}
_FORMS = "Give `live`, a number such as 0.5 or 50%, or cpu=1.5,memory=0.4,temperature=70."


def parse_load(given: LoadLike) -> Load | Literal["live"] | None:
    if given is None or isinstance(given, Load):
        return given
    text = str(given).strip().lower()
    if text == LIVE:
        return LIVE
    if isinstance(given, Mapping):
        text = ",".join(f"{name}={value}" for name, value in given.items())
    figures: dict[str, float] = {}
    for part in text.split(","):
        name, _, number = (word.strip() for word in part.rpartition("="))
        name = name or "cpu"
        if name not in FIGURES:
            raise UsageError(f"--load has no figure '{name}'. {suggest(name, FIGURES)}")
        is_percent = number.endswith("%") and "temperature" not in name
        try:
            value = float(number[:-1]) / 100 if is_percent else float(number)
        except ValueError:
            value = math.nan
        if name in figures or not math.isfinite(value):
            raise UsageError(f"--load cannot be '{given}'. {_FORMS}")
        low, high = _BOUNDS.get(name, (0, 1))
        if not low <= value <= high:
            hint = "" if "temperature" in name else ", or a percentage with its % sign"
            raise UsageError(f"--load cannot have {name}={number}. Give {low} to {high}{hint}.")
        figures[name] = value
    return Load(**figures)


def mean_load(loads: Sequence[Load]) -> Load:
    read = [load.to_dict() for load in loads]
    values = {name: [x[name] for x in read if name in x] for name in FIGURES}
    return Load(**{name: fmean(found) for name, found in values.items() if found})
