"""What the functions that take several models share."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, TypeVar

from latpred.errors import LatpredError, UsageError
from latpred.formats.options import InputOptions
from latpred.graph.structure import Graph
from latpred.loading.models import ModelLike

Shapes = Mapping[str, Sequence[int]] | None
Values = Mapping[str, float] | None
OnError = Literal["raise", "return"]
Result = TypeVar("Result")


def input_options(shapes: Shapes, values: Values) -> InputOptions:
    if not all(isinstance(given or {}, Mapping) for given in (shapes, values)):
        raise UsageError(
            "Give shapes and values by input name: shapes={'input': (1, 3, 224, 224)}."
        )
    return InputOptions(shapes or {}, values or {})


def for_each(
    models: Iterable[ModelLike], action: Callable[[ModelLike], Result], on_error: OnError
) -> list[Result | LatpredError]:
    if isinstance(models, str | os.PathLike | Graph) or not isinstance(models, Iterable):
        raise UsageError("Several models are expected here. Put a single one in a list.")
    if on_error not in ("raise", "return"):
        raise UsageError(f"on_error cannot be {on_error!r}. Choose 'raise' or 'return'.")
    results: list[Result | LatpredError] = []
    for model in models:
        try:
            results.append(action(model))
        except LatpredError as error:
            if on_error == "raise":
                raise
            results.append(error)
    return results
