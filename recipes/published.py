"""Rebuild the shipped estimates from the times that others published: `[DEVICE...]`, or all."""

import csv
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import exp, log
from statistics import geometric_mean

import numpy as np

from latpred.files import shipped, write_atomically
from latpred.graph.structure import Array, Dialect
from latpred.loading.models import Model, load_model
from latpred.lowering.conversion import lower
from latpred.lowering.quantising import quantised
from latpred.predictors.accuracy import COVERAGE
from latpred.predictors.rates import RATE_GROUPS, RATE_TERMS
from latpred.predictors.rates_fit import Prior
from latpred.profiles import library
from latpred.profiles.from_times import (
    FittedProfile,
    Source,
    StartingPoint,
    Subject,
    fit_to_times,
    starts_from,
)
from latpred.profiles.platform import Platform
from latpred.profiles.profile import Profile
from latpred.profiles.profile_files import load_profile, save_record
from latpred.profiles.statistics import combined
from latpred.profiles.target import Target
from recipes import mlperf
from recipes.skeletons import family_of, published, without_weights

# By their names in the published table: the name here, the phone and its chip.
PHONES = {
    "pixel4": ("pixel4", "Pixel 4 (Snapdragon 855, Adreno 640)"),
    "s10": ("galaxy-s10", "Galaxy S10 (Exynos 9820, Mali G76)"),
    "mi8se": ("mi8se", "Mi 8 SE (Snapdragon 710, Adreno 616)"),
    "a03s": ("galaxy-a03s", "Galaxy A03s (Helio P35, PowerVR GE8320)"),
    "iphonexs": ("iphone-xs", "iPhone XS (A12)"),
    "iphone7": ("iphone-7", "iPhone 7 (A10)"),
}
_PHONE_BASIS = (
    "It is fitted to the times of {count} CNNs that Li, Paolieri and Golubchik measured (EdgeSys "
    "2024, MIT licence) with TFLite 2.10 on {where}. They do not say whether XNNPACK was on."
)
_JETSON_BASIS = (
    "It is fitted to the times of {count} CNNs and transformers that Deeplite published "
    "(Apache-2.0). Their set-up is not documented: the runtime's version, the threads (probably "
    "four), the precision (probably float32) and the statistic (taken as the mean)."
)
_PI_BASIS = (
    "It is fitted to {count} times of CNNs that Krai measured for MLPerf Inference v2.1 "
    "(Apache-2.0) with TFLite 2.7 and ruy, on an unknown number of threads. What those CNNs lack "
    "is carried over from the ARM phones."
)
_SIZES = 0.5  # none of these devices is much like the measured one
# TFLite's own grouped convolution is its reference kernel (see its conv.cc): a plain loop on one
# thread, where other convolutions do about this many multiply-adds at a time.
_REFERENCE_KERNEL = {"grouped": 32, "grouped, 8 bits": 64}
_NEON_GAIN = 30  # its 8-bit HardSwish is a plain loop on the measured x86, and vector code on ARM
_CREDITS = {
    "phones/LICENSE": "The phones' profiles rest on qed-usc/mobile-ml-benchmark, commit 40ba833a, "
    "by Zhuojin Li, Marco Paolieri and Leana Golubchik. Its licence follows.",
    "jetson/LICENSE": "jetson-nano rests on Deeplite/deeplite-torch-zoo, commit e4c8ea68, by "
    "Deeplite. pi4 rests on mlcommons/cm4mlperf-results, commit 84d8b84, submitted by Krai. The "
    "licence of both follows.",
}


@dataclass(frozen=True)
class Series:
    """The published times for one target."""

    target: Target
    source: Source
    subjects: Sequence[Subject]
    known_ms: Array
    is_float: Array


@cache
def base(runtime: str) -> Profile:
    """ARM has no blocked layout, which is all that ONNX Runtime's rules for layouts are about."""
    remedy = f"Run: python -m recipes.this_cpu {runtime} --base"
    profile = load_profile(shipped("profiles/bases") / runtime, remedy)
    rules = profile.record.rules
    plain = tuple(rule for rule in rules.fusions if rule.layout == "plain")
    rules = replace(rules, layouts=(), fusions=plain)
    return replace(profile, record=replace(profile.record, rules=rules))


def _rows(relative: str) -> list[dict[str, str]]:
    with published(relative).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@cache
def _skeleton(relative: str) -> Model:
    return load_model(without_weights(published(f"{relative}.onnx.xz")))


def _on_litert(name: str, model: Model, precision: str, family: str) -> Subject:
    graph = lower(model.graph, Dialect.LITERT)
    return Subject(
        Model(name, graph if precision == "float32" else quantised(graph, precision)), family
    )


@cache
def _phone_model(name: str, precision: str) -> Subject:
    model = _skeleton(f"phones/skeletons/{name}")
    return _on_litert(
        name, model, {"float": "float32", "quant": "int8"}[precision], family_of(name)
    )


def phone_series() -> dict[tuple[str, str], Series]:
    """Every published set-up, by its device and its cores."""
    by_setup, found = defaultdict(list), {}
    for row in _rows("phones/times.csv"):
        by_setup[row["device"], row["cores"]].append(row)
    for (key, cores), rows in by_setup.items():
        name, phone = PHONES[key]
        counts = [int(x) for x in cores if x.isdigit()]
        target = Target(name, "litert", "cpu" if counts else "gpu", sum(counts) or 1)
        where = "its GPU, in float16"
        if counts:
            kinds = (
                cores.replace("large", " large+")
                .replace("med", " medium+")
                .replace("small", " small")
            )
            noun = "core" if sum(counts) == 1 else "cores"
            where = f"{kinds.strip('+').replace('+', ' and ')} {noun}, in float and in 8 bits"
        basis = _PHONE_BASIS.format(count=len({row["model"] for row in rows}), where=where)
        found[name, cores] = Series(
            target,
            Source(basis, "mean", Platform("2.10", phone), is_reachable="iphone" not in name),
            [_phone_model(row["model"], row["precision"]) for row in rows],
            np.array([float(row["mean_ms"]) for row in rows]),
            np.array([row["precision"] == "float" for row in rows]),
        )
    return found


def fastest_series() -> list[Series]:
    """For each phone, its GPU, and the fastest set of each number of cores."""
    by_target = defaultdict(list)
    for series in phone_series().values():
        by_target[series.target].append(series)
    return [
        min(x, key=lambda y: geometric_mean(y.known_ms[y.is_float])) for x in by_target.values()
    ]


def jetson_series() -> list[Series]:
    rows = _rows("jetson/times.csv")
    names = [row["model"] for row in rows]
    subjects = [Subject(_skeleton(f"jetson/skeletons/{x}"), family_of(x)) for x in names]
    platform = Platform("unknown", "Jetson Nano (ARM Cortex-A57, Maxwell GPU)")
    return [
        Series(
            Target("jetson-nano", "onnxruntime", provider, None),
            Source(_JETSON_BASIS.format(count=len(rows)), "mean", platform),
            subjects,
            np.array([float(row[column]) for row in rows]),
            np.ones(len(rows), bool),
        )
        for provider, column in (("cpu", "cpu_ms"), ("cuda", "gpu_ms"))
    ]


def pi_series() -> Series:
    results = [x for x in mlperf.published_results() if x.series == mlperf.SERIES]
    platform = Platform("2.7.1", "Raspberry Pi 4 (ARM Cortex-A72)")
    return Series(
        Target("pi4", "litert", "cpu", None),
        Source(_PI_BASIS.format(count=len(results)), "p90", platform),
        [
            _on_litert(x.model, Model(x.model, mlperf.graph_of(x.model)), x.precision, x.family)
            for x in results
        ],
        np.array([x.p90_ms for x in results]),
        np.array([x.precision == "float32" for x in results]),
    )


def _other_pi_setups() -> float:
    """How far other published TFLite set-ups on a Pi 4 lie from this one. Yours is another."""
    results = mlperf.published_results()
    ours = {x.model: x.p90_ms for x in results if x.series == mlperf.SERIES}
    misses = [
        abs(log(x.p90_ms / ours[x.model]))
        for x in results
        if x.series != mlperf.SERIES and "armnn" not in x.series[1] and x.model in ours
    ]
    return exp(float(np.quantile(misses, COVERAGE)))


def starts_of(series: Series) -> list[StartingPoint]:
    """The Pi's few kinds of model leave much open, so it starts from the phones' CPUs."""
    target = series.target
    if target.device != "pi4":
        prior = Prior.of_measured(sizes=_SIZES)
        logs = prior.logs.reshape(len(RATE_GROUPS), -1).copy()
        if (target.runtime, target.provider) == ("litert", "cpu"):
            for group, factor in _REFERENCE_KERNEL.items():
                place = RATE_GROUPS.index(group), RATE_TERMS.index("macs")
                logs[place] += log(factor * (target.threads or 1))
            logs[RATE_GROUPS.index("hard gate, 8 bits"), RATE_TERMS.index("time")] -= log(
                _NEON_GAIN
            )
        return [StartingPoint(base(target.runtime), replace(prior, logs=logs.ravel()))]
    devices = {name for name, _ in PHONES.values()}
    phones = [
        library.open_profile(entry, calibrated=False)
        for entry in library.shipped_entries()
        if entry.target.device in devices and entry.target.provider == "cpu"
    ]
    return starts_from(phones, phones)


def fitted(series: Series) -> FittedProfile:
    starts = starts_of(series)
    return fit_to_times(series.subjects, series.known_ms, starts, series.target, series.source)


def _wanted(devices: Sequence[str]) -> Iterator[Series]:
    if not devices or {*devices} - {"jetson-nano", "pi4"}:
        yield from (x for x in fastest_series() if not devices or x.target.device in devices)
    if not devices or "jetson-nano" in devices:
        yield from jetson_series()
    if not devices or "pi4" in devices:
        yield pi_series()


def _ship(series: Series) -> None:
    profile, target = fitted(series).profile, series.target
    record = profile.record
    if target.device == "pi4":
        setups = _other_pi_setups()
        accuracy = {
            method: replace(x, interval_factor=combined(x.interval_factor, setups))
            for method, x in record.accuracy.items()
        }
        record = replace(record, accuracy=accuracy)
    folder = shipped("profiles") / target.relative_folder
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    save_record(record, profile.predictors_sha256, folder, f"bases/{target.runtime}")
    print(f"{target}: {record.accuracy['kernel'].mape:.1f}% on left-out families", flush=True)


def main() -> None:
    for series in _wanted(sys.argv[1:]):
        _ship(series)
    parts = (
        f"{credit}\n\n{published(file).read_text('utf-8')}" for file, credit in _CREDITS.items()
    )
    write_atomically(shipped("profiles/NOTICE"), "\n\n".join(parts).encode())


if __name__ == "__main__":
    main()
