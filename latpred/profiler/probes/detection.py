"""Runs the probes on a device. Their results are stored, so a later run need not repeat them."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import cast

from latpred.device.runner import Effort, ExecutedKernel, Runner, TracingRunner, Visit
from latpred.errors import MeasurementError
from latpred.fusion.rules import EvidenceKind, Rules
from latpred.graph.serial import graph_to_data
from latpred.graph.structure import Graph
from latpred.loading.models import Model
from latpred.profiler.probes.executed_evidence import detect_from_executed_graphs
from latpred.profiler.probes.sequential_test import Rounds, SequentialTest
from latpred.profiler.probes.timing_evidence import detect_from_timing
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import Role, Store

_TIMEOUT_S, _BATCH_TIMEOUT_S = 5.0, 300.0
_GROUPS_AT_ONCE = 32  # their graphs take turns, and one that several share is timed once
# Turns are short, so that the machine's speed hardly changes within a round.
_EFFORT = Effort(runs=5, seconds=0, patience_s=0)
_FORMER_ROUNDS = 5  # of a session that was stored with a visit for each round


@dataclass(frozen=True)
class _Schedule:
    rounds: int  # in a session
    spare_share: float  # of the first sessions' work, for probes that they leave in doubt


def _schedule_for(runner: Runner) -> _Schedule:
    """Loading a graph costs more than all its rounds, but a phone loads it for each."""
    if runner.setup.package == "benchmark_model":
        return _Schedule(rounds=4, spare_share=0.15)
    if runner.target.is_black_box:  # probed by default, in a profile with little time to spare
        return _Schedule(rounds=32, spare_share=0.15)
    return _Schedule(rounds=16, spare_share=1.2)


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
        test = SequentialTest(prober.time_groups, _schedule_for(runner).spare_share)
        rules = detect_from_timing(test, runner.target)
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

    def time_groups(self, groups: Sequence[Sequence[Graph]], session: int) -> list[Rounds]:
        results = []
        for first in range(0, len(groups), _GROUPS_AT_ONCE):
            results += self._time_batch(groups[first : first + _GROUPS_AT_ONCE], session)
        return results

    def _time_batch(self, groups: Sequence[Sequence[Graph]], session: int) -> list[Rounds]:
        names = [f"timed {' '.join(map(_digest, group))}" for group in groups]
        named = dict(zip(names, groups, strict=True))
        found = {name: self._stored(name, len(group), session) for name, group in named.items()}
        missing = {name: group for name, group in named.items() if not found[name]}
        if missing and self._has_time():
            found |= self._time_and_record(missing)
        return [found[name] for name in names]

    def _stored(self, name: str, graphs: int, session: int) -> Rounds:
        """A visit is a session of a group: round after round, the least time of each graph."""
        visits = [visit.whole_ms for visit in self._store.visits(Role.PROBE, name)]
        former = [times for times in visits if len(times) == graphs]
        sessions: list[Rounds] = [former] if len(former) >= _FORMER_ROUNDS else []
        sessions += [
            [times[first : first + graphs] for first in range(0, len(times), graphs)]
            for times in visits
            if len(times) > graphs
        ]
        return sessions[session] if session < len(sessions) else []

    def _time_and_record(self, groups: Mapping[str, Sequence[Graph]]) -> dict[str, Rounds]:
        graphs = list(dict.fromkeys(graph for group in groups.values() for graph in group))
        timeout_s = min(_BATCH_TIMEOUT_S, self._deadline.left_s + _TIMEOUT_S)
        count = _schedule_for(self._runner).rounds
        try:
            turns = self._runner.time_each(graphs, count, _EFFORT, timeout_s)
        except MeasurementError as error:
            self._store.record(Role.PROBE, next(iter(groups)), str(error))
            self.cut_short = True
            return {}
        times = dict(zip(graphs, turns.times_ms, strict=True))
        timed: dict[str, Rounds] = {}
        for name, group in groups.items():
            # A group with a graph that the runtime refuses has no rounds.
            if len(rounds := list(zip(*map(times.__getitem__, group), strict=False))) >= count:
                self._store.record(Role.PROBE, name, Visit(tuple(chain.from_iterable(rounds))))
                timed[name] = rounds
        return timed
