"""Predictions as rows, one for each."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from latpred.files import write_atomically
from latpred.profiles.prediction import Prediction

COLUMNS = (
    "model",
    "latency_ms",
    "low_ms",
    "high_ms",
    "profile",
    "measured",
    "method",
    "warnings",
    "statistic",
    "best_ms",
    "mean_ms",
    "p90_ms",
    "peak_memory_bytes",
    "is_lower_bound",
    "time_to_first_token_ms",
    "tokens_per_s",
    "low_tokens_per_s",
    "high_tokens_per_s",
    "kv_cache_bytes",
    "prompt_tokens",
    "context_tokens",
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def row_of(p: Prediction) -> tuple[object, ...]:
    times = (p.latency_ms, *p.interval_ms)
    return (
        p.model,
        *times,
        p.profile,
        p.measured,
        p.method,
        " ".join(p.warnings),
        p.statistic,
        p.best_ms,
        p.mean_ms,
        p.p90_ms,
        p.peak_memory_bytes,
        p.is_lower_bound,
        p.time_to_first_token_ms,
        p.tokens_per_s,
        *(p.tokens_per_s_interval or (None, None)),
        p.kv_cache_bytes,
        p.prompt_tokens,
        p.context_tokens,
    )


def save_csv(predictions: Iterable[Prediction], path: Path) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    writer.writerows(map(_as_text, row_of(prediction)) for prediction in predictions)
    write_atomically(path, text.getvalue().encode(errors="backslashreplace"))


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that looks like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
