"""Runs the probes on a device. Their results are stored, so a later run need not repeat them."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import cast

from latpred.device.runner import Effort, ExecutedKernel, Runner, TracingRunner, Visit
from latpred.errors import MeasurementError
from latpred.fusion.rules import EvidenceKind, Rules
from latpred.graph.serial import graph_to_data
from latpred.graph.structure import Graph
from latpred.loading.models import Model
from latpred.profiler.probes.executed_evidence import detect_from_executed_graphs
from latpred.profiler.probes.timing_evidence import detect_from_timing
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import Role, Store

_TIMEOUT_S, _BATCH_TIMEOUT_S = 5.0, 300.0
_ROUNDS = 5
_GROUPS_AT_ONCE = 24  # their graphs take turns, and one that several share is timed once
_EFFORT = Effort(runs=12, seconds=0, patience_s=0.005)


def detect_rules(
    runner: Runner,
    store: Store,
    evidence: EvidenceKind,
    deadline: Deadline,
    on_probe: Callable[[], None] = lambda: None,
) -> Rules:
    """Run the probes, and return the rules that they show."""
    if runner.target.trains:
        return Rules(training=True)
    prober = _Prober(runner, store, deadline, on_probe)
    if evidence == "timing":
        rules = detect_from_timing(prober.time_groups, runner.target)
    else:
        rules = detect_from_executed_graphs(prober.inspect)
    return replace(rules, complete=not prober.cut_short)


@lru_cache(maxsize=512)
def _digest(graph: Graph) -> str:
    text = json.dumps([graph_to_data(graph)])
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class _Prober:
    def __init__(
        self, runner: Runner, store: Store, deadline: Deadline, on_probe: Callable[[], None]
    ) -> None:
        self._runner, self._store, self._deadline = runner, store, deadline
        self._on_probe = on_probe
        self.cut_short = False

    def _has_time(self) -> bool:
        self.cut_short |= self._deadline.left_s <= 0
        self._on_probe()
        return not self.cut_short

    def _attempt(self, name: str, measure: Callable[[float], Visit]) -> Visit | None:
        if not self._has_time():
            return None
        try:
            visit = measure(min(_TIMEOUT_S, self._deadline.left_s + 1))
        except MeasurementError as error:
            self._store.record(Role.PROBE, name, str(error))
            return None
        self._store.record(Role.PROBE, name, visit)
        return visit

    def inspect(self, graph: Graph) -> Sequence[ExecutedKernel] | None:
        name = f"executed {_digest(graph)}"
        for stored in self._store.visits(Role.PROBE, name):
            return stored.kernels

        def measure(timeout_s: float) -> Visit:
            return cast(TracingRunner, self._runner).inspect(Model(name, graph), timeout_s)

        # One crash must not cost a rule, so a failed probe is tried once more.
        visit = self._attempt(name, measure) or self._attempt(name, measure)
        return visit.kernels if visit else None

    def time_groups(self, groups: Sequence[Sequence[Graph]]) -> list[list[list[float]]]:
        results = []
        for first in range(0, len(groups), _GROUPS_AT_ONCE):
            results += self._time_batch(groups[first : first + _GROUPS_AT_ONCE])
        return results

    def _time_batch(self, groups: Sequence[Sequence[Graph]]) -> list[list[list[float]]]:
        """A stored visit is one round of a group: the least time of each of its graphs."""
        names = [f"timed {' '.join(map(_digest, group))}" for group in groups]
        missing = {
            name: group
            for name, group in zip(names, groups, strict=True)
            if len(self._store.visits(Role.PROBE, name)) < _ROUNDS
        }
        if missing and self._has_time():
            self._time_and_record(missing)
        rounds = [self._store.visits(Role.PROBE, name) for name in names]
        return [[list(v.whole_ms) for v in done] if len(done) >= _ROUNDS else [] for done in rounds]

    def _time_and_record(self, groups: Mapping[str, Sequence[Graph]]) -> None:
        graphs = list(dict.fromkeys(graph for group in groups.values() for graph in group))
        timeout_s = min(_BATCH_TIMEOUT_S, self._deadline.left_s + _TIMEOUT_S)
        try:
            turns = self._runner.time_each(graphs, _ROUNDS, _EFFORT, timeout_s)
        except MeasurementError as error:
            self._store.record(Role.PROBE, next(iter(groups)), str(error))
            self.cut_short = True
            return
        times = dict(zip(graphs, turns.times_ms, strict=True))
        for name, group in groups.items():
            # A group with a graph that the runtime refuses has no rounds.
            for one_round in zip(*map(times.__getitem__, group), strict=False):
                self._store.record(Role.PROBE, name, Visit(one_round))
