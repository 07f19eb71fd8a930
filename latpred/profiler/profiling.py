"""Makes a profile within a budget: probe, measure, fit, save."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from latpred.device.runner import Runner
from latpred.errors import ProfileError, UsageError
from latpred.fusion.rules import EvidenceKind, Rules
from latpred.fusion.search import find_kernels
from latpred.loading.models import Model
from latpred.predictors.features import describe_kernels
from latpred.predictors.kernel_model import fit_kernel_model
from latpred.profiler.collection import Collector
from latpred.profiler.fitting import fit_profile
from latpred.profiler.handling_profiling import collect_handling, fit_stored_handling
from latpred.profiler.memory_profiling import BUDGET_SHARE, collect_memory, fit_stored_memory
from latpred.profiler.missing import stored_kernels
from latpred.profiler.networks.generator import random_network
from latpred.profiler.networks.sizing import limits_for
from latpred.profiler.own_models import as_subject
from latpred.profiler.probes.detection import detect_rules
from latpred.profiler.timing.budget import Clock, Deadline
from latpred.profiler.timing.cooling import COOLING, describe_heat
from latpred.profiler.timing.store import Role, Store
from latpred.profiles.profile import Profile
from latpred.profiles.profile_files import check_replaceable, load_profile, save_profile
from latpred.profiles.target import Target

_PROBE_SHARE = 0.6
_MOST_NAMED = 5
_START_AND_EXIT_S = 0.7  # the part of the command's wall time that it cannot see
_TOLERATED_OVERRUN_S = 1.0
# What fitting takes, in rehearsals, with half as much again for a busy spell.
_FIXED_FIT, _FIT_PER_NETWORK = 45.0, 0.45


def make_profile(
    target: Target,
    runner: Runner,
    store: Store,
    deadline: Deadline,
    evidence: EvidenceKind = "executed",
    report: Callable[[str, str], None] = lambda phase, detail: None,
    own: Sequence[Model] = (),
) -> Profile:
    """Probe, measure, fit and save a profile."""
    check_replaceable(target.folder)
    subjects = [as_subject(model, target.format) for model in own]
    report("Detecting fusion rules", "")
    limits = limits_for(runner)
    rehearsal_s = _rehearse_fit(deadline.clock)

    def spare_s(networks: int) -> float:
        fit_s = rehearsal_s * (_FIXED_FIT + _FIT_PER_NETWORK * networks)
        return deadline.left_s - fit_s - _START_AND_EXIT_S

    stored = len(store.tallies(Role.TRAINING))
    if stored and spare_s(stored) < -_TOLERATED_OVERRUN_S:
        raise UsageError(
            f"Fitting the {stored} networks that are already measured takes longer than this "
            f"budget. Give about {-spare_s(stored):.0f}s more, or start over with --fresh."
        )
    memory_s = BUDGET_SHARE * deadline.left_s
    probing = deadline.within(_PROBE_SHARE * spare_s(stored))
    rules = detect_rules(
        runner, store, evidence, probing, lambda: report("Detecting fusion rules", "")
    )
    if not rules.complete:
        rules = _earlier_complete_rules(target, runner) or rules
    collect_handling(runner, store, deadline)
    collect_memory(runner, store, limits, deadline.within(min(memory_s, spare_s(stored) / 2)))

    collector = Collector(runner, store, rules, limits, deadline, subjects)
    collector.run(
        lambda: spare_s(collector.networks),
        lambda: report("Measuring", f"network {collector.networks}"),
        lambda health: report(COOLING, describe_heat(health)),
    )
    report("Fitting", "")
    with _without_garbage_collection():
        profile = fit_profile(
            target, runner.platform, runner.setup, store, rules, collector.references.since
        )
    left_out = [
        f"{model.name} could not be timed by kernel, and only guided adaptive sampling: "
        f"{collector.refusals[subject.name]}"
        for model, subject in zip(own, subjects, strict=True)
        if subject.name in collector.refusals
    ]
    warnings = (*profile.record.warnings, *runner.setup.core_warnings(), *left_out[:_MOST_NAMED])
    record = replace(
        profile.record,
        warnings=warnings,
        memory=fit_stored_memory(store, rules),
        handling=fit_stored_handling(store),
        timed_kernels=stored_kernels(store, {}),
    )
    profile = replace(profile, record=record)
    save_profile(profile, target.folder)
    store.mark_profiled()
    return profile


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Fitting keeps millions of small objects, and scanning them is a third of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _earlier_complete_rules(target: Target, runner: Runner) -> Rules | None:
    """A run that is too short for its probes must not cost a profile the rules that it has."""
    try:
        record = load_profile(target.folder, "").record
    except ProfileError:
        return None
    return record.rules if record.rules.complete and record.platform == runner.platform else None


def _rehearse_fit(clock: Clock) -> float:
    """How long this machine takes over a small fit, from which the real one's time follows."""
    graphs = [random_network(seed) for seed in range(4)]
    seconds = []
    for _ in range(2):  # the first pays for imports
        start = clock()
        kernels = [k for graph in graphs for k in describe_kernels(find_kernels(graph, Rules()))]
        convolutions = [kernel for kernel in kernels if kernel.type.kind == "Conv"]
        fit_kernel_model(convolutions, np.array([1.0 + sum(k.terms) for k in convolutions]))
        seconds.append(clock() - start)
    return min(seconds)
