"""Language models, for the terminal: tokens a second, the first token, and memory."""

from collections.abc import Sequence

from latpred.predictors.load import Load, mean_load
from latpred.predictors.statistic import STATISTIC_NAMES
from latpred.profiler.timing.measurement import Measurement
from latpred.profiles.doubts import UNMEASURED_DECODER
from latpred.profiles.prediction import Prediction
from latpred.report.kernel_tables import show_kernels
from latpred.report.latency_tables import (
    STATISTIC_PHRASES,
    interval_text,
    model_title,
    slowdown_age,
)
from latpred.report.terminal import megabytes, milliseconds, say, show_table

_FITS = {True: "yes", False: "no", None: "?"}


def rate(tokens_per_s: float | None) -> str:
    """Three significant digits."""
    value = tokens_per_s or 0
    return f"{value:.{(value < 100) + (value < 10)}f}" if value >= 1 else milliseconds(value)


def rate_text(result: Prediction | Measurement) -> str:
    return "≤ " * _is_bound(result) + "≈ " * is_rough(result) + rate(result.tokens_per_s)


def rate_interval(result: Prediction | Measurement) -> str:
    bounds = result.tokens_per_s_interval or ()
    return "an upper bound" if _is_bound(result) else " to ".join(map(rate, bounds))


def memory_text(result: Prediction | Measurement) -> str:
    """In MB, for a table."""
    fit = result.memory_fit if isinstance(result, Prediction) else None
    mark = "≈ " if fit and fit.is_estimate else ""
    return mark + megabytes(result.peak_memory_bytes) if result.peak_memory_bytes else ""


def _is_bound(result: Prediction | Measurement) -> bool:
    return isinstance(result, Prediction) and result.is_lower_bound


def is_rough(result: Prediction | Measurement) -> bool:
    """Whether its times are an estimate."""
    if isinstance(result, Measurement) or result.is_lower_bound:
        return False
    is_unmeasured = any(text.startswith(UNMEASURED_DECODER) for text in result.warnings)
    return not result.measured or is_unmeasured or result.method != "kernel"


def token_sentences(result: Prediction | Measurement) -> list[str]:
    """The speed, the first token and the memory."""
    assert result.interval_ms is not None
    first = f"{milliseconds(result.latency_ms)} ms"
    speed, doubt = rate(result.tokens_per_s), interval_text(result, result.interval_ms)
    if _is_bound(result):
        speed, first = f"at most {speed} tokens/s", f"at least {first}"
    else:
        speed = f"{speed} tokens/s (90% interval {rate_interval(result)})"
        first = f"{first} ({doubt})"
    return [
        f"{'roughly ' * is_rough(result)}{speed}{STATISTIC_PHRASES[result.statistic]}, "
        f"at a context of {result.context_tokens:,} tokens",
        f"The first token comes after {first}, for a prompt of {result.prompt_tokens:,}.",
        _memory_sentence(result),
    ]


def _memory_sentence(result: Prediction | Measurement) -> str:
    cache, peak = f"{megabytes(result.kv_cache_bytes or 0)} MB", result.peak_memory_bytes
    if peak is None:
        return f"The KV cache takes {cache}."
    if isinstance(result, Measurement) or (fit := result.memory_fit) is None:
        return f"Peak memory {megabytes(peak)} MB, with a KV cache of {cache}."
    size = "roughly " * fit.is_estimate + megabytes(peak)
    bounds = " to ".join(map(megabytes, fit.interval_bytes))
    text = f"Peak memory {size} MB ({bounds}), with a KV cache of {cache}."
    if fit.device_bytes is None:
        return text
    verdict = {True: "It fits", False: "It does not fit", None: "It may not fit"}[fit.fits]
    return f"{text} {verdict} the device's {fit.device_bytes / 1e6:,.0f} MB."


def _show_statistics(result: Prediction | Measurement) -> None:
    """Those beside the chosen one."""
    assert result.token_step is not None
    for name, token_ms in result.token_step.statistics_ms.items():
        if name != result.statistic and name in result.statistics_ms:
            say(
                f"{STATISTIC_NAMES[name].capitalize()}: {rate(1000 / token_ms)} tokens/s, and "
                f"{milliseconds(result.statistics_ms[name])} ms to the first."
            )


def _show_figures(title: str, result: Prediction | Measurement) -> None:
    speed, *others = token_sentences(result)
    say(f"{title}: {speed}", "bold")
    for sentence in others:
        say(sentence)
    say()
    _show_statistics(result)


def show_decoder(prediction: Prediction, every_kernel: bool) -> None:
    assert prediction.token_step is not None
    _show_figures(model_title(prediction), prediction)
    say(_heading(prediction))
    for title, step in (("The prompt", prediction), ("One token", prediction.token_step)):
        say(f"\n{title}, {milliseconds(step.latency_ms)} ms:\n")
        show_kernels(step, every_kernel, most_layers=0 if step is prediction else 3, most_groups=5)


def _heading(x: Prediction) -> str:
    return f"Predicted by the {x.method} method for {x.profile}.{slowdown_age(x)}"


def sizes_sentence(results: Sequence[Prediction] | Sequence[Measurement]) -> str:
    """Defaults differ between models whose limits are short."""
    prompts, contexts = (
        " or ".join(f"{n:,}" for n in dict.fromkeys(counts))
        for counts in zip(*((x.prompt_tokens, x.context_tokens) for x in results), strict=True)
    )
    return f"For a prompt of {prompts} tokens, and a context of {contexts}."


def _show_several(results: Sequence[Prediction] | Sequence[Measurement]) -> None:
    headers = ["Model", ">Tokens/s", ">90% interval", ">First, ms", ">Cache, MB", ">Peak, MB"]
    rows = [
        [
            x.model,
            rate_text(x),
            rate_interval(x),
            "≥ " * _is_bound(x) + milliseconds(x.latency_ms),
            megabytes(x.kv_cache_bytes or 0),
            memory_text(x),
        ]
        for x in results
    ]
    fits = [x.memory_fit for x in results if isinstance(x, Prediction) and x.memory_fit]
    if any(fit.device_bytes for fit in fits):
        headers.append("Fits")
        for row, fit in zip(rows, fits, strict=True):
            row.append(_FITS[fit.fits])
    show_table(headers, rows)
    say(f"\n{sizes_sentence(results)} Times are{STATISTIC_PHRASES[results[0].statistic]}.")


def show_decoders(predictions: Sequence[Prediction]) -> None:
    for index, profile in enumerate(dict.fromkeys(x.profile for x in predictions)):
        own = [x for x in predictions if x.profile == profile]
        say("\n" * bool(index) + _heading(own[0]) + "\n")
        _show_several(own)


def show_measured_decoders(measurements: Sequence[Measurement]) -> None:
    first = measurements[0]
    heading = f"Measured on {first.target}, in {first.rounds} rounds."
    if len(measurements) == 1:
        _show_figures(first.model, first)
        say(heading)
    else:
        say(heading + "\n")
        _show_several(measurements)
    if loads := [Load(**x.load) for x in measurements if x.load]:
        say(f"The load was {mean_load(loads)}.")
