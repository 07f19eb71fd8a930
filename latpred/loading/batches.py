"""Loading many models and acting on each, in this process or in several."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from math import ceil
from typing import Generic, Literal, TypeVar

from latpred.errors import LatpredError, UsageError
from latpred.formats.options import InputOptions
from latpred.graph.structure import Graph
from latpred.loading.models import Model, ModelLike, is_torch, load_model, no_decoder_among

OnError = Literal["raise", "return"]
Result = TypeVar("Result")
_MOST_JOBS = 256
_BATCH, _TASKS_PER_WORKER = 64, 4


def load_each(
    models: Iterable[ModelLike], options: InputOptions, on_error: OnError
) -> list[Model | LatpredError]:
    """Load several models, in order."""
    return list(stream(several(models), options, lambda model: model, on_error))


def load_all(models: Iterable[ModelLike], options: InputOptions) -> list[Model]:
    """Load several models, and raise the first error."""
    return [x for x in load_each(models, options, "raise") if isinstance(x, Model)]


def several(models: Iterable[ModelLike]) -> Iterable[ModelLike]:
    """The models, or a UsageError if they are a single one."""
    is_one = isinstance(models, str | os.PathLike | Graph | Mapping) or hasattr(models, "forward")
    if is_one or not isinstance(models, Iterable):
        raise UsageError("Several models are expected here. Put a single one in a list.")
    return models


def stream(
    models: Iterable[ModelLike],
    options: InputOptions,
    action: Callable[[Model], Result],
    on_error: OnError,
    jobs: int = 1,
) -> Iterator[Result | LatpredError]:
    """Load each model and act on it. A shape or value applies to the models that have its input."""
    if on_error not in ("raise", "return"):
        raise UsageError(f"on_error cannot be {on_error!r}. Choose 'raise' or 'return'.")
    if type(jobs) is not int or not (jobs == -1 or 0 < jobs <= _MOST_JOBS):
        raise UsageError(f"jobs cannot be {jobs!r}. Give 1 to {_MOST_JOBS}, or -1 for every core.")
    remaining = iter(models)
    first = list(islice(remaining, 2))
    attempt = partial(_attempt, replace(options, must_apply=len(first) == 1), action)
    models = chain(first, remaining)
    alone = jobs == 1 or len(first) < 2
    return _results(
        map(attempt, models) if alone else _in_parallel(attempt, models, jobs), options, on_error
    )


@dataclass(frozen=True)
class _Outcome(Generic[Result]):
    result: Result | LatpredError
    inputs: Sequence[str] = ()
    dimensions: Sequence[str] = ()
    is_decoder: bool = False


def _attempt(
    options: InputOptions, action: Callable[[Model], Result], given: ModelLike
) -> _Outcome[Result]:
    try:
        model = load_model(given, options)
        inputs = [tensor.name for tensor in model.graph.inputs]
        if is_torch(given):  # its arguments may be nested, unused, or no tensors
            inputs += [*options.shapes, *options.values]
        return _Outcome(action(model), inputs, model.graph.dimension_names, model.steps is not None)
    except LatpredError as error:
        return _Outcome(error)


def _results(
    outcomes: Iterable[_Outcome[Result]], options: InputOptions, on_error: OnError
) -> Iterator[Result | LatpredError]:
    inputs, dimensions, failed, has_decoder = set[str](), set[str](), False, False
    for outcome in outcomes:
        if isinstance(outcome.result, LatpredError):
            if on_error == "raise":
                raise outcome.result
            failed = True
        inputs.update(outcome.inputs)
        dimensions.update(outcome.dimensions)
        has_decoder |= outcome.is_decoder
        yield outcome.result
    if inputs and not failed:
        options.check_names(sorted(inputs), sorted(dimensions))
        if options.token_flags and not has_decoder:
            raise UsageError(no_decoder_among(options))


def _in_parallel(
    job: Callable[[ModelLike], Result], models: Iterator[ModelLike], jobs: int
) -> Iterator[Result]:
    """In batches, since each task takes its profile along, and in rounds, to bound the memory."""
    from joblib import Parallel, delayed, effective_n_jobs

    tasks = _TASKS_PER_WORKER * effective_n_jobs(jobs)
    with Parallel(jobs, batch_size=1, max_nbytes=None) as parallel:
        while round_ := list(islice(models, tasks * _BATCH)):
            size = ceil(len(round_) / tasks)
            batches = (round_[start : start + size] for start in range(0, len(round_), size))
            yield from chain(*parallel(delayed(_each)(job, batch) for batch in batches))


def _each(job: Callable[[ModelLike], Result], models: Sequence[ModelLike]) -> list[Result]:
    return list(map(job, models))
