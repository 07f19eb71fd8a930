"""What the functions that take models share."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from operator import index
from typing import Literal, TypeVar

from latpred.errors import LatpredError, UsageError
from latpred.formats.options import InputOptions
from latpred.graph.structure import Graph
from latpred.loading.models import Model, ModelLike, load_model

Shapes = Mapping[str, Sequence[int]] | None
Values = Mapping[str, float] | None
OnError = Literal["raise", "return"]
Result = TypeVar("Result")


def input_options(shapes: Shapes, values: Values) -> InputOptions:
    try:
        return InputOptions(
            {name: tuple(map(index, shape)) for name, shape in (shapes or {}).items()},
            {name: float(value) for name, value in (values or {}).items()},
        )
    except (AttributeError, TypeError, ValueError):
        raise UsageError(
            "Give shapes and values by input name, as in shapes={'input': (1, 3, 224, 224)} "
            "and values={'sr': 16000}."
        ) from None


def for_each(
    models: Iterable[ModelLike],
    options: InputOptions,
    action: Callable[[Model], Result],
    on_error: OnError,
) -> list[Result | LatpredError]:
    """Load each model and act on it. A shape or value applies to the models that have its input."""
    if isinstance(models, str | os.PathLike | Graph) or not isinstance(models, Iterable):
        raise UsageError("Several models are expected here. Put a single one in a list.")
    if on_error not in ("raise", "return"):
        raise UsageError(f"on_error cannot be {on_error!r}. Choose 'raise' or 'return'.")
    alone = isinstance(models, Sequence) and len(models) == 1
    lenient, input_names = replace(options, must_apply=alone), set[str]()
    results: list[Result | LatpredError] = []
    for given in models:
        try:
            model = load_model(given, lenient)
            input_names.update(tensor.name for tensor in model.graph.inputs)
            results.append(action(model))
        except LatpredError as error:
            if on_error == "raise":
                raise
            results.append(error)
    if results and not any(isinstance(result, LatpredError) for result in results):
        options.check_names(sorted(input_names))
    return results
