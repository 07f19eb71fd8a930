"""Predictions as one HTML page, which needs no other file. Its one script sorts tables."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from latpred.files import write_atomically
from latpred.predictors.statistic import STATISTIC_NAMES
from latpred.profiles.prediction import Prediction
from latpred.profiles.ranking import RankedPrediction
from latpred.report import breakdown
from latpred.report.advice import advice_details, advice_notes
from latpred.report.charts import rendered
from latpred.report.context_chart import context_figure
from latpred.report.kernel_charts import KernelCharts
from latpred.report.latency_tables import STATISTIC_PHRASES, interval_text, memory_sentence
from latpred.report.ranking import MOST_CHARTS, ranking_figure
from latpred.report.terminal import megabytes, milliseconds, printable
from latpred.report.token_tables import memory_text, rate_interval, rate_text, token_sentences
from latpred.version import __version__

MOST_DETAILED = 50
_MOST_OPENED = 4
_WIDEST_DRAWN = 3  # times its prediction. A wider interval would leave no room for the bars.


def save_filled(template: str, path: Path, **values: object) -> None:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(
        ms=milliseconds,
        memory_sentence=memory_sentence,
        interval_text=interval_text,
        mb=megabytes,
        memory_text=memory_text,
        rate_text=rate_text,
        rate_interval=rate_interval,
        token_sentences=token_sentences,
        advice_details=advice_details,
        advice_notes=advice_notes,
        label=breakdown.kernel_label,
        by_type=breakdown.kernels_by_type,
        shape=breakdown.shape_text,
        amount=breakdown.count_text,
        module_tree=breakdown.module_tree,
        is_dominant=breakdown.is_dominant,
        charts=KernelCharts,
        numbered=lambda items: enumerate(items, 1),
        statistic_phrase=STATISTIC_PHRASES.get,
        statistic_name=STATISTIC_NAMES.get,
    )
    page = environment.get_template(template).render(version=__version__, **values)
    write_atomically(path, page.encode())


def save_page(predictions: Sequence[Prediction], path: Path) -> None:
    script = Path(__file__).with_name("sorting.js").read_text("utf-8")
    by_model: dict[str, list[tuple[int, Prediction]]] = {}
    for number, prediction in enumerate(predictions):
        by_model.setdefault(prediction.model, []).append((number, prediction))
    ranked = [x for x in predictions if isinstance(x, RankedPrediction)]
    curves = [x for x in predictions if x.by_context][:MOST_CHARTS]
    save_filled(
        "page.html.jinja",
        path,
        predictions=predictions,
        by_model=by_model,
        # Where several models each have several devices, a model is compared with itself.
        is_grid=len(by_model) > 1 and all(len(rows) > 1 for rows in by_model.values()),
        fastest=min(predictions, key=lambda x: x.latency_ms),
        chart=b64encode(rendered(ranking_figure(ranked), "png")).decode() if ranked else "",
        curves=b64encode(rendered(context_figure(curves), "png")).decode() if curves else "",
        longest_ms=max(min(x.interval_ms[1], _WIDEST_DRAWN * x.latency_ms) for x in predictions),
        most_detailed=MOST_DETAILED,
        most_opened=_MOST_OPENED,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
