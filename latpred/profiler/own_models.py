"""The user's own models, as networks for a profile to learn from."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import TypeVar

from latpred.errors import ModelError, cause_of
from latpred.formats.table import Format
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS
from latpred.graph.serial import graph_from_data, graph_to_data
from latpred.loading.models import Model

OWN_PREFIX = "own "
MOST_OWN_MODELS = 200
Given = TypeVar("Given")


def sample_of(models: Sequence[Given]) -> list[Given]:
    """A search space is stood for by some of its members, in no order."""
    return Random(0).sample(models, min(len(models), MOST_OWN_MODELS))


def as_subject(model: Model, runtime_format: Format) -> Model:
    """Named by its structure, with the graph that the store will give back."""
    converted = model.in_format(runtime_format)
    try:
        text = json.dumps(graph_to_data(converted.graph) | {"name": ""})
        graph = graph_from_data(json.loads(text))
    except MALFORMED_MODEL_ERRORS as error:
        raise ModelError(
            f"{model.name}: Its graph cannot be stored ({cause_of(error)}). "
            "Leave it out of --for, and "
            "correct the profile with `latpred calibrate` instead."
        ) from error
    name = OWN_PREFIX + hashlib.sha256(text.encode()).hexdigest()[:24]
    return replace(converted, name=name, graph=graph)
