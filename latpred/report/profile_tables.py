"""Profiles and their rules, for the terminal."""

from collections.abc import Sequence

from latpred.device.target import Target
from latpred.fusion.listing import Rule
from latpred.predictors.profile import ProfileSummary
from latpred.report.terminal import say, show_table


def show_profile(summary: ProfileSummary) -> None:
    target = Target(summary.name, summary.runtime, summary.provider, summary.threads)
    say(f"Profiled {target} in {summary.measurements} measurements.", "bold")
    say(f"Saved in {summary.path}\n")
    say(f"Accuracy on {summary.held_out} generated networks that no predictor learned from:")
    rows = [
        [method, f"{score['mape']:.1f}%", f"{score['within_10']:.0f}%"]
        for method, score in summary.accuracy.items()
    ]
    show_table(["Method", ">Mean error", ">Within 10%"], rows)


def show_devices(summaries: Sequence[ProfileSummary]) -> None:
    rows = [
        [
            summary.name,
            f"{summary.runtime} {summary.runtime_version}",
            summary.provider,
            str(summary.threads),
            "measured" if summary.measured else "estimate",
            f"{summary.accuracy['kernel']['mape']:.1f}%",
            summary.created[:10],
        ]
        for summary in summaries
    ]
    show_table(
        ["Device", "Runtime", "Provider", ">Threads", "Basis", ">Held-out error", "Made"], rows
    )


def show_rules(rules: Sequence[Rule]) -> None:
    show_table(["Kind", "Rule", "Evidence"], [[r.kind, r.rule, r.evidence] for r in rules])
