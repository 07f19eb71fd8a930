"""`load.json`, which lies beside a profile's files and holds its model of load."""

import json
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from latpred.errors import ProfileError, cause_of
from latpred.files import read_versioned_json, write_atomically
from latpred.predictors.forest import Forests
from latpred.profiles.load_model import LOAD_FEATURES, LoadModel, LoadRecord

FORMAT = 1
LOAD_FILE = "load.json"
MAX_LOAD_BYTES = 5_000_000
_LARGEST_FACTOR = 1e9


def load_model_bytes(model: LoadModel) -> bytes:
    forest = {field.name: getattr(model.forest, field.name).tolist() for field in fields(Forests)}
    return json.dumps({"format": FORMAT, **asdict(model.record), "forest": forest}).encode()


def save_load_model(model: LoadModel, folder: Path) -> None:
    write_atomically(folder / LOAD_FILE, load_model_bytes(model))


def check_load_replaceable(folder: Path) -> None:
    try:
        read_versioned_json(folder / LOAD_FILE, FORMAT, MAX_LOAD_BYTES, ProfileError)
    except (OSError, ValueError):
        return  # missing or damaged, which a new one mends


def read_load_model(folder: Path) -> LoadModel | None:
    path = folder / LOAD_FILE
    if not path.exists():
        return None
    try:
        data = read_versioned_json(path, FORMAT, MAX_LOAD_BYTES, ProfileError)
        record = TypeAdapter(LoadRecord).validate_python(data)
        arrays = {field.name: np.array(data["forest"][field.name]) for field in fields(Forests)}
        forest = Forests(**arrays)
        if not forest.is_sound(1, LOAD_FEATURES):
            raise ValueError("the forest is not valid")
        if record.accuracy.interval_factor > _LARGEST_FACTOR:
            raise ValueError("a number in it is impossibly large")
        return LoadModel(record, forest)
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = cause_of(error)
        raise ProfileError(
            f"The model of load in {path} is damaged ({cause}). Delete that file, or rebuild it "
            "with `latpred profile --under-load`."
        ) from None
