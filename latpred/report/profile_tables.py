"""Profiles, their rules and calibrations, and the doctor's checks, for the terminal."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from latpred.fusion.listing import Rule
from latpred.profiler.diagnosis import Check
from latpred.profiles.calibration_fit import CalibrationSummary
from latpred.profiles.profile import ProfileSummary
from latpred.profiles.target import Target
from latpred.report.evaluation_tables import other_methods_lines
from latpred.report.terminal import milliseconds, say, show_table


def show_profile(summary: ProfileSummary) -> None:
    target = Target(summary.name, summary.runtime, summary.provider, summary.threads)
    if summary.like:
        say(f"Estimated {target} from {summary.held_out} times.", "bold")
        say(f"It started from {summary.like}.")
        held_out = "models whose family was left out of the fit"
    else:
        _show_measuring(target, summary)
        held_out = f"{summary.held_out} generated networks that it held out"
    say(f"Saved in {summary.path}")
    score = summary.accuracy["kernel"]
    say(f"Mean error {score['mape']:.1f}% on {held_out}; {score['within_10']:.0f}% are within 10%.")
    for line in other_methods_lines(summary.accuracy, "kernel"):
        say(line)
    if summary.slowdown:
        _show_slowdown(summary.slowdown)
    if loaded := summary.under_load:
        ranges = (
            f"{name} {low:.2f} to {high:.2f}" for name, (low, high) in loaded["ranges"].items()
        )
        say(f"\nUnder load: {loaded['measurements']} measurements, with {', '.join(ranges)}.")
        say(
            f"The slowdown's held-out error is {loaded['mape']:.1f}%. "
            f"Ignoring the load gives {loaded['mape_ignoring_load']:.1f}%."
        )


def _show_measuring(target: Target, summary: ProfileSummary) -> None:
    say(f"Profiled {target} in {summary.measurements} measurements.", "bold")
    facts = summary.conditions
    known = {
        "": summary.cpu,
        "governor ": facts.get("governor"),
        "precision ": facts.get("precision"),
        "at most ": facts.get("hottest_c") and f"{facts['hottest_c']:.0f} °C",
        "drawing ": facts.get("power_mw") and f"{facts['power_mw'] / 1000:.3g} W",
    }
    say(", ".join(f"{name}{value}" for name, value in known.items() if value))


def show_refresh(summary: ProfileSummary) -> None:
    target = Target(summary.name, summary.runtime, summary.provider, summary.threads)
    say(f"Refreshed {target}.", "bold")
    if summary.slowdown:
        change = summary.slowdown["best"] - 1
        how = f"{abs(change):.0%} {'longer' if change > 0 else 'shorter'} than"
        say(f"Best times are {how if round(change, 2) else 'the same as'} when it was profiled.")
        _show_slowdown(summary.slowdown)


def _show_slowdown(factors: Mapping[str, Any]) -> None:
    mean, p90 = (factors[name] and factors[name] / factors["best"] for name in ("mean", "p90"))
    tail = f", and its 90th percentile {p90:.2f} times" if p90 else ""
    say(f"A plain loop's mean is {mean:.2f} times the best time{tail}.")
    if factors["neighbours"]:
        say(f"Busy neighbouring cores add {factors['neighbours'] - 1:.0%} to the mean.")


def show_devices(summaries: Sequence[ProfileSummary]) -> None:
    """A shipped device's thread counts share a row."""
    alike = defaultdict(list)
    for x in summaries:
        is_apart = x.calibrated or not x.shipped
        alike[x.name, x.runtime, x.provider, is_apart and x.path].append(x)
    headers = ["Device", "Runtime", "Provider", ">Threads", "Basis", ">Error"]
    show_table(headers, map(_device_row, alike.values()))
    say("\nThe error is the mean on held-out networks.")
    if any(summary.like for summary in summaries):
        say("For an estimate, whole families of models were left out of its fit.")


def _device_row(summaries: Sequence[ProfileSummary]) -> list[str]:
    def span(values: Sequence[float], form: str) -> str:
        return "–".join(dict.fromkeys(f"{x:{form}}" for x in (min(values), max(values))))

    first, digits = summaries[0], ".1f" if len(summaries) == 1 else ".0f"
    return [
        first.name,
        f"{first.runtime} {first.runtime_version}".removesuffix(" unknown"),
        first.provider,
        span([x.threads or 0 for x in summaries], "d") if first.threads else "?",
        ("measured" if first.measured else "estimate")
        + (", shipped" if first.shipped else f" {first.created[:10]}")
        + ", calibrated" * first.calibrated,
        span([x.accuracy["kernel"]["mape"] for x in summaries], digits) + "%",
    ]


def show_rules(rules: Sequence[Rule]) -> None:
    show_table(["Kind", "Rule", "Evidence"], [[r.kind, r.rule, r.evidence] for r in rules])


def show_calibration(summary: CalibrationSummary) -> None:
    say(f"Calibrated with {len(summary.models)} model(s): {summary.profile}.", "bold")
    say(f"Saved in {summary.path}\n")
    keys = ("known_ms", "before_ms", "after_ms")
    rows = [[row["model"], *(milliseconds(row[key]) for key in keys)] for row in summary.models]
    show_table(["Model", ">Known, ms", ">Before, ms", ">After, ms"], rows)
    after = "Add more models to see what is left of it."
    if summary.mape_after is not None:
        after = f"With each model left out of its own fit, it is now {summary.mape_after:.1f}%."
    if summary.is_worse:
        after += " That is worse than without this calibration."
    say(f"\nThe mean error was {summary.mape_before:.1f}%. {after}")
    say("--uncalibrated predicts without this correction.")


def show_checks(checks: Sequence[Check]) -> None:
    """Not a table, so that a command in a remedy can be copied whole."""
    styles = {"ok": "", "warning": "yellow", "failed": "red"}
    for check in checks:
        say(check.detail, styles[check.status], label=f"{check.status:9}{check.name:13}")
