"""Profiles from whole models' times, against the times that others published for real devices."""

import argparse
import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from random import Random
from statistics import fmean

import numpy as np
from scipy.stats import spearmanr

from benchmarks.nas_bench import cell_network
from benchmarks.setting import report
from latpred.graph.structure import Array
from latpred.loading.models import Model
from latpred.predictors.accuracy import accuracy_of
from latpred.predictors.linear import fit_non_negative
from latpred.predictors.rates_fit import most_informative
from latpred.profiles import library
from latpred.profiles.from_times import StartingPoint, Subject, fit_rates, starts_from
from latpred.profiles.profile import Profile
from latpred.profiles.suggesting import typical_start
from latpred.profiles.target import TargetQuery
from latpred.profiles.times_profiling import starts_for
from recipes.published import PHONES, Series, base, fitted, jetson_series, phone_series, pi_series
from recipes.skeletons import published

_STEPS = ("phones", "jetson", "pi4", "ten", "cells")
_DRAWS = 5
_held: list[float] = []


def _error(predicted: Array, known: Array) -> float:
    return 100 * float(abs(predicted / known - 1).mean())


def _left_out(series: Series) -> Iterator[tuple[bool, float, float]]:
    """For float and for 8 bits: the error, and that of a line in FLOPs for the same models."""
    result, known = fitted(series), series.known_ms
    predicted, families = (
        result.left_out_ms["kernel"],
        np.array([x.family for x in series.subjects]),
    )
    for family in set(families):  # its interval is from the other families' errors
        own = families == family
        factor = accuracy_of(list(predicted[~own]), list(known[~own])).interval_factor
        _held.extend(abs(np.log(predicted / known))[own] <= np.log(factor))
    for is_float in dict.fromkeys(series.is_float.tolist()):
        own = series.is_float == is_float
        yield is_float, _error(predicted[own], known[own]), _flops_error(series, own, families)


def _flops_error(series: Series, own: Array, families: Array) -> float:
    profile, known = base(series.target.runtime), series.known_ms
    terms, predicted = np.array([x.totals(profile).line[:2] for x in series.subjects]), known.copy()
    for family in set(families[own]):
        held = families == family
        predicted[held] = terms[held] @ fit_non_negative(terms[own & ~held], known[own & ~held])
    return _error(predicted[own], known[own])


def _report(what: str, errors: Sequence[tuple[float, float]], most: float) -> None:
    own, line = zip(*errors, strict=True)
    figure = f"{fmean(own):.1f}% ({min(own):.1f} to {max(own):.1f}); FLOPs line {fmean(line):.1f}%"
    report(what, figure, f"{most}%", fmean(own) <= most)


def _phones() -> None:
    errors = defaultdict(list)
    for (_, cores), series in phone_series().items():
        for is_float, *own in _left_out(series):
            kind = {"1large": "one large core", "gpu": "GPU"}.get(cores, "other cores")
            errors[kind if is_float else "8 bits"].append((own[0], own[1]))
    for kind, most in (("one large core", 7), ("GPU", 7), ("8 bits", 10), ("other cores", 10)):
        _report(f"Phones, {kind}", errors[kind], most)


def _shipped(without: str = "") -> list[Profile]:
    entries = [x for x in library.shipped_entries() if x.target.runtime == "litert"]
    return [library.open_profile(x, False) for x in entries if x.target.device != without]


def _predicted(
    known: Sequence[Subject], ms: Array, others: Sequence[Subject], starts: Sequence[StartingPoint]
) -> Array:
    start, logs = fit_rates(known, ms, starts)
    predicted: Array = start.sums(others) @ np.exp(logs)
    return predicted


def _ten() -> None:
    """A phone that is left out of the shipped set, from the ten skeletons that latpred chooses."""
    errors, every = [], phone_series()
    for name, _ in PHONES.values():
        series, profiles = every[name, "1large"], _shipped(without=name)
        subjects = [x for x, keep in zip(series.subjects, series.is_float, strict=True) if keep]
        known, starts = series.known_ms[series.is_float], starts_from(profiles, profiles)
        typical = typical_start(starts)
        sums = typical.sums(subjects)
        chosen = most_informative(sums, sums, typical.prior, 10)
        rest = [i for i in range(len(subjects)) if i not in chosen]
        ms = _predicted([subjects[i] for i in chosen], known[chosen], subjects, starts)
        lines = np.array([x.totals(typical.profile).line[:2] for x in subjects])
        line = lines[rest] @ fit_non_negative(lines[chosen], known[chosen])
        errors.append((_error(ms[rest], known[rest]), _error(line, known[rest])))
    _report("A new phone from ten times", errors, 9)


@cache
def _cell(cell: str, starts_with_relu: bool) -> Subject:
    return Subject(Model(cell, cell_network(cell, starts_with_relu)))


def _rows(name: str) -> list[dict[str, str]]:
    with published(f"nasbench201/{name}").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _trimmed(rows: Sequence[dict[str, str]], column: str) -> list[dict[str, str]]:
    """HELP drops the fastest and the slowest tenth of each set."""
    ranked = sorted(rows, key=lambda row: float(row[column]))
    return ranked[len(rows) // 10 : len(rows) - len(rows) // 10]


def _from_samples(
    pool: Sequence[dict[str, str]],
    test: Sequence[dict[str, str]],
    columns: tuple[str, str],
    count: int,
) -> list[tuple[Array, Array]]:
    """For each seeded draw from the pool, the test set's predicted and true times."""
    (cell, column), results = columns, []
    provider = "gpu" if "gpu" in column or "ncs" in column else "cpu"
    starts = starts_for(TargetQuery("new", "litert", provider), None, None)

    def subjects(rows: Sequence[dict[str, str]]) -> list[Subject]:
        return [_cell(row[cell] or row["cell"], cell != "cell_pruned") for row in rows]

    for seed in range(_DRAWS):
        drawn = Random(seed).sample(pool, count)
        known, true = (np.array([float(row[column]) for row in x]) for x in (drawn, test))
        results.append((_predicted(subjects(drawn), known, subjects(test), starts), true))
    return results


def _cells() -> None:
    rows = _rows("help.csv")
    # A converter pruned the Pi's cells. The phone ran edges that lead nowhere, too.
    for cell, column, least in (("cell_tflite", "raspi4_ms", 0.890), ("cell", "pixel2_ms", 0.802)):
        pool, test = (_trimmed(x, column) for x in (rows[:900], rows[900:1900]))
        rho = fmean(spearmanr(*x)[0] for x in _from_samples(pool, test, (cell, column), 10))
        report(f"HELP's protocol, {column}", f"Spearman {rho:.3f}", f"above {least}", rho > least)
    pool, test = ([x for x in some if x["clean"] == "1"] for some in (rows[:900], rows[900:1900]))
    results = _from_samples(pool, test, ("cell", "raspi4_ms"), 10)
    rho, error = fmean(spearmanr(*x)[0] for x in results), fmean(_error(*x) for x in results)
    figure = f"Spearman {rho:.3f}, {error:.1f}%"
    report("The Pi's clean cells", figure, "0.98 and 8%", rho >= 0.98 and error <= 8)
    rows = _rows("nn_meter.csv")
    Random(0).shuffle(rows)
    for column in ("pixel4_cpu_ms", "mi9_gpu_ms", "pixel3xl_gpu_ms", "ncs2_ms"):
        timed = [row for row in rows if row[column]]
        results = _from_samples(timed[:200], timed[200:600], ("cell_pruned", column), 100)
        within = 100 * fmean((abs(ms / true - 1) <= 0.1).mean() for ms, true in results)
        least = 83.4 if column == "ncs2_ms" else 99
        report(f"nn-Meter's {column}", f"{within:.1f}% within 10%", f"{least}%", within >= least)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=_STEPS, default=_STEPS)
    steps = parser.parse_args().steps
    if "phones" in steps:
        _phones()
    for series, most in zip(jetson_series(), (5, 15), strict=True) if "jetson" in steps else ():
        _report(str(series.target), [x[1:] for x in _left_out(series)], most)
    for is_float, error, line in _left_out(pi_series()) if "pi4" in steps else ():
        print(f"pi4, {'float' if is_float else '8 bits'}: {error:.1f}%; FLOPs line {line:.1f}%")
    if _held:
        share = fmean(_held)
        report("The 90% intervals hold", f"{share:.1%}", "85 to 97%", 0.85 <= share <= 0.97)
    if "ten" in steps:
        _ten()
    if "cells" in steps:
        _cells()


if __name__ == "__main__":
    main()
