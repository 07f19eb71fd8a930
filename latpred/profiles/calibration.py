"""A correction to a profile from the user's own models. It lies beside the profile's files."""

import json
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field, TypeAdapter, with_config

from latpred.errors import ProfileError, cause_of
from latpred.files import make_state_folder, read_versioned_json, write_atomically
from latpred.fusion.kernel_type import KernelType
from latpred.graph.operators import operator_of
from latpred.predictors.rates import ByGroup, Rates

FORMAT = 2
CALIBRATION_FILE = "calibration.json"
MAX_CALIBRATION_BYTES = 20_000_000
MOST_SCALE = 1e4
GROUPS = ("dense", "depthwise", "other")

Scale = Annotated[float, Field(ge=1 / MOST_SCALE, le=MOST_SCALE)]
Milliseconds = Annotated[float, Field(ge=0, le=1e12)]


@lru_cache(maxsize=4096)
def group_of(label: str) -> int:
    """The index in `GROUPS`. Devices differ most in how these three compare."""
    kernel_type = KernelType.from_label(label)
    if kernel_type.kind == "Conv.depthwise":
        return GROUPS.index("depthwise")
    return GROUPS.index("dense" if operator_of(kernel_type.op).affine else "other")


@dataclass(frozen=True)
class Example:
    model: str
    fingerprint: str
    known_ms: Annotated[Milliseconds, Field(gt=0)]
    predicted_ms: tuple[Milliseconds, Milliseconds, Milliseconds]  # uncorrected, by group
    sums: ByGroup | None = None  # what rates multiply. Format 1 has none.


@with_config(ConfigDict(allow_inf_nan=False))
@dataclass(frozen=True)
class Calibration:
    predictors_sha256: str  # it holds for these predictors alone
    examples: tuple[Example, ...]
    scales: tuple[Scale, Scale, Scale]
    interval_factor: Annotated[float, Field(ge=1, le=MOST_SCALE**2)]  # its worst left-out miss
    # With them, `scales` only sum them up, and serve the methods that know no kernels.
    rates: Rates | None = None


def calibration_bytes(calibration: Calibration) -> bytes:
    """The contents of the calibration's file."""
    return json.dumps({"format": FORMAT, **asdict(calibration)}, indent=1).encode()


def save_calibration(calibration: Calibration, folder: Path) -> Path:
    """Write the calibration, and return its path."""
    make_state_folder(folder)
    write_atomically(folder / CALIBRATION_FILE, calibration_bytes(calibration))
    return folder / CALIBRATION_FILE


def load_calibration(folder: Path) -> Calibration | None:
    """The calibration, if there is one. Raises `ProfileError` if it is damaged."""
    path = folder / CALIBRATION_FILE
    if not path.exists():
        return None
    try:
        data = read_versioned_json(path, FORMAT, MAX_CALIBRATION_BYTES, ProfileError)
        return TypeAdapter(Calibration).validate_python(data)
    except (OSError, ValueError) as error:
        raise ProfileError(
            f"The calibration in {path} is damaged ({cause_of(error)}). Remove it with "
            "`latpred calibrate --reset`, or add --uncalibrated."
        ) from None
