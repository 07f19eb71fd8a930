"""Rebuild the `pi4` estimate from published whole-model times, and report its held-out error."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from itertools import compress
from math import exp, hypot, log
from statistics import fmean

import numpy as np

from latpred.files import shipped
from latpred.fusion.kernel_type import KernelType
from latpred.fusion.rules import Rules
from latpred.fusion.search import Grouping, find_kernels
from latpred.graph.operators import operator_of
from latpred.graph.precision import EIGHT_BIT
from latpred.graph.structure import Dialect
from latpred.graph.traits import Category
from latpred.lowering.conversion import lower
from latpred.lowering.quantising import quantised
from latpred.predictors.accuracy import COVERAGE, accuracy_of, error_percent
from latpred.predictors.columns import TERMS, term_column
from latpred.predictors.correction import Correction
from latpred.predictors.features import Description, describe_kernels
from latpred.predictors.forest import Forests
from latpred.predictors.kernel_model import KernelModel
from latpred.predictors.layer_model import fit_layer_model
from latpred.predictors.linear import fit_non_negative
from latpred.predictors.lookup_table import fit_lookup_table
from latpred.profiles.methods import PREDICTORS, fit_lines
from latpred.profiles.platform import Platform
from latpred.profiles.profile import METHODS, Profile, ProfileRecord
from latpred.profiles.profile_files import load_profile, save_profile
from latpred.profiles.target import Target
from latpred.version import __version__
from recipes.published_models import SERIES, Result, graph_of, published_results

TARGET = Target("pi4", "litert", "cpu", None)
BASIS = (
    "It is fitted to published 90th-percentile times of CNNs on a Raspberry Pi 4 (MLPerf "
    "Inference v2.1, by Krai; TFLite 2.7 with ruy, thread count unknown), with another machine's "
    "fusion rules."
)
_FOLDS = 5
_CALL_MS = 0.001


def _is_dense(kernel_type: KernelType) -> bool:
    if kernel_type.op == "Conv":
        return kernel_type.kind in ("Conv", "Conv.grouped")
    return operator_of(kernel_type.op).category is Category.MATRIX_PRODUCT


# Whole-model times support only a few numbers, so each is shared by many types of kernel.
# Float and integer kernels each have a set of them.
_SHARED: list[tuple[str, Callable[[KernelType], bool]]] = [
    ("constant", lambda kind: True),
    ("activation_bytes", lambda kind: True),
    ("weight_bytes", lambda kind: True),
    # ruy runs every dense convolution as a matrix product. Only ResNet-50 has many MACs in
    # kernels larger than 1×1, which is too little to give those a rate of their own.
    ("macs", _is_dense),
    ("macs", lambda kind: not _is_dense(kind)),
]


@cache
def _borrowed_rules() -> Rules:
    (folder, *_) = sorted(shipped("profiles").glob("*/litert-cpu-1"))
    return load_profile(folder, "Run `python -m recipes.this_cpu` first.").record.rules


@cache
def _grouping(result: Result) -> Grouping:
    graph = lower(graph_of(result.model), Dialect.LITERT)
    if result.precision != "float32":
        graph = quantised(graph, result.precision)
    return find_kernels(graph, _borrowed_rules())


@cache
def _kernels(result: Result) -> list[Description]:
    """A quantised model's own input and output are integers, so nothing converts them."""
    kernels = describe_kernels(_grouping(result))
    return [k for k in kernels if k.type.op not in ("QuantizeLinear", "DequantizeLinear")]


def _totals(result: Result) -> list[float]:
    kernels = _kernels(result)
    return [
        sum(getattr(k.terms, term) for k in kernels if applies(k.type)) for term, applies in _SHARED
    ]


def _kernel_model(results: Sequence[Result]) -> KernelModel:
    shared = {}
    for is_integer in (False, True):
        alike = [x for x in results if (x.precision != "float32") == is_integer]
        times_ms = np.array([x.p90_ms for x in alike])
        shared[is_integer] = fit_non_negative(np.array(list(map(_totals, alike))), times_ms)
    floats = {k.type for x in results if x.precision == "float32" for k in _kernels(x)}
    # Too few results tell int8 from uint8.
    types = sorted((replace(x, precision=p) for x in floats for p in ("", *EIGHT_BIT)), key=str)
    coefficients = np.zeros((len(types) + 1, TERMS))
    # Any other type is marked as a guess. Of those, the ones with many MACs are convolutions.
    for row, kind in enumerate([*types, KernelType("Conv", form="spatial")]):
        for (term, applies), value in zip(_SHARED, shared[kind.is_quantised], strict=True):
            coefficients[row, term_column(term)] += value * applies(kind)
    leaves = np.arange(len(types), dtype=np.int32)
    no_forests = Forests(leaves[:, None], leaves * 0, leaves, leaves, np.zeros(len(types)))
    return KernelModel(tuple(types), coefficients, no_forests)


def fit(results: Sequence[Result]) -> Profile:
    """The profile that best explains the published times.

    Args:
        results: The published whole-model times.
    """
    times_ms = np.array([result.p90_ms for result in results])
    groupings = list(map(_grouping, results))
    kernel_model = _kernel_model(results)
    # The layer model and the table have no kernel times to learn from but the estimated ones.
    kernels = [kernel for grouping in groupings for kernel in describe_kernels(grouping)]
    kernel_ms = kernel_model.predict(kernels)[0]
    layer_model = fit_layer_model([k.layers for x in groupings for k in x.kernels], kernel_ms)
    is_float = np.array([result.precision == "float32" for result in results])
    flops_line = fit_lines(list(compress(groupings, is_float)), times_ms[is_float])[0]
    record = ProfileRecord(
        latpred_version=__version__,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        target=TARGET,
        platform=Platform("2.7.1", "Raspberry Pi 4 (ARM Cortex-A72)"),
        measured=False,
        reference_ms=None,
        measurements=0,
        networks=len(results),
        held_out=len(results),
        accuracy={},
        warnings=(),
        correction=Correction(0.0, _CALL_MS),
        flops_line=flops_line,
        flops_bytes_line=fit_lines(groupings, times_ms)[1],
        rules=_borrowed_rules(),
        basis=BASIS,
    )
    return Profile(
        record, kernel_model, layer_model, lookup_table=fit_lookup_table(kernels, kernel_ms)
    )


def left_out(results: Sequence[Result], part_of: Sequence[object]) -> dict[str, list[float]]:
    """By method, each result's prediction from a fit without its part.

    Args:
        results: The published whole-model times.
        part_of: For each result, the part that is left out with it.
    """
    parts = list(zip(results, part_of, strict=True))
    blind = {part: fit([x for x, own in parts if own != part]) for part in set(part_of)}
    return {
        method: [sum(k.latency_ms for k in predict(_grouping(x), blind[p])) for x, p in parts]
        for method, predict in PREDICTORS.items()
    }


def _other_setups_factor(results: Sequence[Result]) -> float:
    """How far other published TFLite set-ups on a Pi 4 lie from this one. Yours is another."""
    ours = {result.model: result.p90_ms for result in results}
    misses = [
        abs(log(other.p90_ms / ours[other.model]))
        for other in published_results()
        if other.series != SERIES and "armnn" not in other.series[1] and other.model in ours
    ]
    return exp(float(np.quantile(misses, COVERAGE)))


def main() -> None:
    results = [result for result in published_results() if result.series == SERIES]
    known_ms, families = [x.p90_ms for x in results], [x.family for x in results]
    by_fold = left_out(results, [index % _FOLDS for index in range(len(results))])
    by_family, setups = left_out(results, families), _other_setups_factor(results)
    accuracy = {}
    for method in METHODS:
        # Users' models are of other families, so the worst family's error sets the interval.
        worst = max(abs(log(p / m)) for p, m in zip(by_family[method], known_ms, strict=True))
        factor = exp(hypot(worst, log(setups)))
        accuracy[method] = replace(accuracy_of(by_fold[method], known_ms), interval_factor=factor)
    print(f"{len(results)} results, {_FOLDS} folds: mean error {accuracy['kernel'].mape:.1f}%")
    errors = list(map(error_percent, by_fold["kernel"], known_ms))
    for name, is_float in (("Float", True), ("Quantised", False)):
        pairs = zip(errors, results, strict=True)
        own = [error for error, x in pairs if (x.precision == "float32") == is_float]
        print(f"{name}: {fmean(map(abs, own)):.1f}% on {len(own)}")
    errors = list(map(error_percent, by_family["kernel"], known_ms))
    for family in dict.fromkeys(families):
        own = [error for error, name in zip(errors, families, strict=True) if name == family]
        print(f"{family} left out whole: {fmean(map(abs, own)):.1f}% on {len(own)}")
    print(f"Other set-ups: ×{setups:.2f}. Interval: ×{accuracy['kernel'].interval_factor:.2f}")
    profile, folder = fit(results), shipped("profiles") / TARGET.relative_folder
    folder.mkdir(parents=True, exist_ok=True)
    save_profile(replace(profile, record=replace(profile.record, accuracy=accuracy)), folder)


if __name__ == "__main__":
    main()
