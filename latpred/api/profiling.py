"""Making and listing profiles."""

import time
from collections.abc import Callable
from typing import cast, get_args

from latpred.device.target import TargetQuery
from latpred.errors import ProfileError, UsageError, suggest
from latpred.fusion.listing import Rule, list_rules
from latpred.fusion.rules import EvidenceKind
from latpred.predictors import library
from latpred.predictors.profile import ProfileSummary, summary_of
from latpred.timing.budget import Deadline, parse_duration
from latpred.timing.store import open_store

LEAST_BUDGET_S = 5


def profile(
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    budget: str | float = "10m",
    fresh: bool = False,
    evidence: str | None = None,
    progress: bool = False,
) -> ProfileSummary:
    """Measure `device` for `budget` of wall time, adding to what was measured before."""
    start = time.monotonic()
    from latpred.device.connection import connect
    from latpred.device.registry import exclusive_use
    from latpred.profiler.profiling import make_profile
    from latpred.report.progress import timed_progress

    target = TargetQuery.parse(device, runtime, provider, threads).with_defaults()
    deadline = Deadline(start + parse_duration(budget, "--budget", LEAST_BUDGET_S))
    evidence = evidence or ("timing" if target.is_black_box else "executed")
    if evidence not in get_args(EvidenceKind):
        raise UsageError(
            f"Unknown evidence '{evidence}'. {suggest(evidence, get_args(EvidenceKind))}"
        )
    with (
        exclusive_use(target.device),
        connect(target) as runner,
        open_store(target.folder, runner.platform, fresh) as store,
        timed_progress(deadline.left_s, progress) as report,
    ):
        made = make_profile(target, runner, store, deadline, cast(EvidenceKind, evidence), report)
    return summary_of(made.record, target.folder)


def devices(on_damaged: Callable[[ProfileError], None] | None = None) -> list[ProfileSummary]:
    """Every stored profile. One that cannot be read goes to `on_damaged`, or else is raised."""
    summaries = []
    for target in library.stored_targets():
        try:
            summaries.append(summary_of(library.open_profile(target).record, target.folder))
        except ProfileError as error:
            if on_damaged is None:
                raise
            on_damaged(error)
    return summaries


def rules(
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
) -> list[Rule]:
    """The fusion rules that were detected on `device`, each with its evidence."""
    chosen = library.choose_profile(TargetQuery.parse(device, runtime, provider, threads))
    return list_rules(chosen.record.rules)
