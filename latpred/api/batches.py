"""What the functions that take models share."""

from dataclasses import replace

from latpred.errors import UsageError
from latpred.formats.options import InputOptions, Shapes, Values, input_options
from latpred.loading.batches import OnError
from latpred.predictors.load import LoadLike, parse_load
from latpred.predictors.statistic import parse_statistic
from latpred.profiler.measuring import MeasuringOptions
from latpred.profiler.progress import Progress
from latpred.profiles.target import TargetQuery
from latpred.quantities import parse_duration, whole_number

USUAL_BATCH = 64


def progress_of(shown: bool) -> Progress:
    from latpred.report.progress import TerminalProgress

    return TerminalProgress() if shown else Progress()


def measuring_options(
    duration: str | float | None,
    progress: bool,
    load: LoadLike = None,
    on_error: OnError = "raise",
    statistic: str | None = None,
) -> MeasuringOptions:
    seconds = None if duration is None else parse_duration(duration, "--duration", least_s=0.1)
    return MeasuringOptions(
        progress_of(progress),
        seconds,
        parse_load(load),
        on_error,
        parse_statistic(statistic, under_load=load is not None),
    )


def step_options(
    query: TargetQuery,
    batch: int | None,
    shapes: Shapes,
    values: Values,
    signature: str | None = None,
    prompt_tokens: int | None = None,
    context_tokens: int | None = None,
    precision: str | None = None,
) -> InputOptions:
    """Those of an inference, unless the query is for training."""
    if batch is not None and not query.trains:
        raise UsageError("--batch is for --training. For an inference, give it with --shape.")
    size = whole_number(USUAL_BATCH if batch is None else batch, "--batch", 2**20)
    options = input_options(
        shapes,
        values,
        signature,
        prompt_tokens=prompt_tokens,
        context_tokens=context_tokens,
        precision=precision,
    )
    if query.trains and options.token_flags:
        raise UsageError(f"Leave out {options.token_flags}: a training step generates no tokens.")
    return replace(options, training_batch=size if query.trains else None)
