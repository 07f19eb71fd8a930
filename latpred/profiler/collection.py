"""Decides what to measure next, until the time is up."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import cast

from latpred.agent.measure.stopwatch import CALM_RATIO
from latpred.device.references import reference_models, reference_names
from latpred.device.runner import Effort, Health, LoopSetting, Runner, TracingRunner, Visit
from latpred.errors import DeviceError, MeasurementError, MeasurementTimeoutError
from latpred.fusion.rules import Rules
from latpred.graph.structure import Graph
from latpred.loading.models import Model
from latpred.profiler.adaptive_sampling import AdaptiveSampler
from latpred.profiler.networks.decoders import decoder_rotation
from latpred.profiler.networks.generator import NAME_PREFIX, Limits
from latpred.profiler.networks.runtime_forms import network_for_runtime
from latpred.profiler.networks.supplements.rotation import Rotation
from latpred.profiler.networks.training import training_network
from latpred.profiler.own_models import OWN_PREFIX
from latpred.profiler.pieces import trace_by_pieces
from latpred.profiler.slowdown.watching import ReferenceWatch
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.cooling import Cooling
from latpred.profiler.timing.measurement import calm_reference_ms
from latpred.profiler.timing.protocol import WHOLE_EFFORT
from latpred.profiler.timing.store import Role, Store

TRAINING_ROUNDS, _STEP_ROUNDS = 3, 2
_NETWORKS_BEFORE_REVISITS = 50  # until then, a new network teaches more than a second round
_TRACE_EFFORT = Effort(runs=4, seconds=0.025, patience_s=0.1)
_STEP_EFFORT = Effort(runs=1, seconds=0.025, patience_s=0.1)  # a training step is long
_SUPPLEMENT_EFFORT = Effort(runs=3, seconds=0.01, patience_s=0.03)
_DECODER_EFFORT = Effort(runs=3, seconds=0.1, patience_s=0.05)
_VALIDATION_EFFORT = Effort(runs=2, seconds=0.04, patience_s=0)
_REFERENCE_SHARE = 0.11
_VALIDATION_SHARE, _OWN_SHARE = 0.22, 0.5  # of the rest
_SUPPLEMENT_SHARE = 0.125  # of the time for training and validation networks, on top of it
# Language models get as much, and more until a short profile has seen each type of their kernels.
_FIRST_DECODERS, _EARLY_FACTOR = 6, 1.6
_LEAST_LEFT_S = 1.0  # to start on one more of them
_OWN_ROUNDS = 12
_SECONDS_PER_VALIDATION_NETWORK = 5
_VALIDATION_NETWORKS = (4, 48)
_FIRST_VALIDATION_SEED = 1_000_000_000
# A short profile does not get this far: it learns more from many small networks.
_FIRST_LARGE_SEED, _FIRST_LARGE_VALIDATION_SEED = 80, _FIRST_VALIDATION_SEED + 16
_LONG_PROFILE_S = 400  # a shorter one cannot visit networks of typical sizes often enough
_LEAST_FOR_REFERENCES_S = 8.0  # from which a short profile still times each of them
_ROUND_GAP_S = 8.0
_TIMEOUT_S = (3.0, 60.0)
_MOST_FAILURES_IN_A_ROW = 10


@dataclass
class _Subject:
    role: Role
    model: Model
    visits: int = 0
    was_calm: bool = False
    due: float = float("-inf")

    @property
    def is_own(self) -> bool:
        return self.model.name.startswith(OWN_PREFIX)


@dataclass
class _Extras:
    """Networks of kernels that the random ones lack."""

    role: Role
    graphs: Iterator[Graph]
    effort: Effort
    visits: int = 0
    seconds: float = 0.0


def _generated(role: Role, graph: Graph, visits: int = 0) -> _Subject:
    return _Subject(role, Model(graph.name, graph), visits)


def _seed_of(name: str) -> int:
    return int(name.removeprefix(NAME_PREFIX))


class Collector:
    """Traces training networks, and all along times validation and reference networks whole.

    A small share of the time goes to supplementary networks and to language models.
    """

    def __init__(
        self,
        runner: Runner,
        store: Store,
        rules: Rules,
        limits: Limits,
        deadline: Deadline,
        own: Sequence[Model] = (),
    ) -> None:
        self._runner, self._store, self._clock = runner, store, deadline.clock
        self._rules, self._limits = rules, limits
        span_s = deadline.left_s
        self._cooling = Cooling(runner, span_s, deadline.clock, deadline.sleep)
        self._health = runner.health()
        self._is_long = span_s >= _LONG_PROFILE_S
        self._gap_s = min(_ROUND_GAP_S, span_s / 6)
        self._timeout_s = min(max(span_s / 10, _TIMEOUT_S[0]), _TIMEOUT_S[1])
        self._rounds = _STEP_ROUNDS if runner.target.trains else TRAINING_ROUNDS
        self._failures_in_a_row = 0
        self._readings_ms: deque[float] = deque(maxlen=200)
        self._seconds = dict.fromkeys((Role.TRAINING, Role.VALIDATION), 0.0)

        training = store.tallies(Role.TRAINING)
        generated = [t for t in training if t.name.startswith(NAME_PREFIX)]
        seeds = count(max((_seed_of(t.name) for t in generated), default=-1) + 1)
        self._draws = map(self._network, seeds)
        self._sampler = AdaptiveSampler(self._draws, rules, [x.graph for x in own]) if own else None
        self._networks = len(training)
        self._unfinished = deque(
            _generated(Role.TRAINING, store.graph(Role.TRAINING, t.name), t.visits)
            for t in generated
            if t.visits < self._rounds and not t.failures
        )
        self._own = deque(_Subject(Role.TRAINING, x) for x in {x.name: x for x in own}.values())
        self._own_seconds = 0.0
        self.refusals: dict[str, str] = {}  # why the runtime could not trace one of the user's
        target = runner.target
        rotation = iter(() if target.trains else Rotation(store, limits, target))
        self._supplements = _Extras(Role.SUPPLEMENT, rotation, _SUPPLEMENT_EFFORT)
        decoders = decoder_rotation(store, limits, target)
        self._decoders = _Extras(Role.DECODER, decoders, _DECODER_EFFORT)
        self._supplemented = {
            x.name for role in (Role.SUPPLEMENT, Role.DECODER) for x in store.tallies(role)
        }
        self._validation = self._validation_networks(span_s)
        stored = [count.name for count in store.tallies(Role.REFERENCE)]
        names = () if runner.target.trains else reference_names(limits, stored)
        models = reference_models(names, runner.target)
        self.references = ReferenceWatch(runner, store, models, self._clock, with_neighbours=True)
        self._unmeasured = {
            role for role in self._seconds if not any(t.visits for t in store.tallies(role))
        }

    @property
    def networks(self) -> int:
        """How many there are to learn from."""
        return self._networks + len(self._supplemented)

    def _validation_networks(self, span_s: float) -> list[_Subject]:
        stored = self._store.tallies(Role.VALIDATION)
        least, most = _VALIDATION_NETWORKS
        wanted = min(max(round(span_s / _SECONDS_PER_VALIDATION_NETWORK), least), most)
        validation = [
            _generated(Role.VALIDATION, self._store.graph(Role.VALIDATION, t.name), t.visits)
            for t in stored
            if t.visits
        ]
        first = max((_seed_of(t.name) + 1 for t in stored), default=_FIRST_VALIDATION_SEED)
        graphs = map(self._network, range(first, first + wanted - len(validation)))
        return validation + [_generated(Role.VALIDATION, graph) for graph in graphs]

    def _network(self, seed: int) -> Graph:
        """ONNX's forms of int8 are of use only where the rules can group their layers."""
        target, is_whole = self._runner.target, seed >= _FIRST_VALIDATION_SEED
        if target.trains:
            return training_network(seed, self._limits, is_whole)
        may_be_large = seed >= (_FIRST_LARGE_VALIDATION_SEED if is_whole else _FIRST_LARGE_SEED)
        is_typical = is_whole and self._is_long
        may_quantise = target.format == "tflite" or bool(self._rules.integers)
        return network_for_runtime(
            seed, self._limits, target.dialect, may_quantise, is_typical, may_be_large
        )

    def run(
        self,
        seconds_left: Callable[[], float],
        on_visit: Callable[[], None],
        on_wait: Callable[[Health], None],
    ) -> None:
        """Go on until no time is left, and past that only if there is nothing to fit yet."""
        if seconds_left() > _LEAST_FOR_REFERENCES_S:
            self.references.complete_rounds(1)
        while (left_s := seconds_left()) > 0 or (self._unmeasured and self._validation):
            self._cooling.wait(self._health, left_s / 2, on_wait)
            if left_s > 0:
                subject = self._next_subject(left_s := seconds_left())
            else:
                needs_validation = Role.VALIDATION in self._unmeasured
                subject, left_s = (
                    self._validation[0] if needs_validation else self._new_network(),
                    _TIMEOUT_S[1],
                )
            start = self._clock()
            self._visit(subject, left_s)
            self._seconds[subject.role] += self._clock() - start
            self._own_seconds += (self._clock() - start) * subject.is_own
            on_visit()
            if seconds_left() > 0:
                self.references.keep_share(_REFERENCE_SHARE)
            self._keep_share(self._supplements, _SUPPLEMENT_SHARE, seconds_left)
            is_early = self._decoders.visits < _FIRST_DECODERS
            share = _SUPPLEMENT_SHARE * (_EARLY_FACTOR if is_early else 1)
            self._keep_share(self._decoders, share, seconds_left)

    def _keep_share(self, extras: _Extras, share: float, seconds_left: Callable[[], float]) -> None:
        """A runtime need not have their operators, so a refusal is noted and is no failure."""
        allowed_s = share * sum(self._seconds.values())
        while extras.seconds < allowed_s and seconds_left() > _LEAST_LEFT_S:
            start = self._clock()
            if (graph := next(extras.graphs, None)) is None:
                return
            timeout_s = min(self._timeout_s, seconds_left())
            result: Visit | str
            try:
                result = self._trace(Model(graph.name, graph), extras.effort, timeout_s)
            except MeasurementError as error:
                if isinstance(error, MeasurementTimeoutError) and timeout_s < self._timeout_s:
                    return
                result = str(error)
            self._store.record(extras.role, graph.name, result, graph)
            self._supplemented.add(graph.name)
            extras.visits += 1
            extras.seconds += self._clock() - start

    def _trace(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        if self._runner.target.is_black_box:
            return trace_by_pieces(self._runner, model.graph, self._rules, timeout_s)
        return cast(TracingRunner, self._runner).trace(model, effort, timeout_s)

    def _next_subject(self, left_s: float) -> _Subject:
        if self._validation and self._seconds[Role.VALIDATION] < _VALIDATION_SHARE * sum(
            self._seconds.values()
        ):
            return min(self._validation, key=lambda subject: subject.due)
        has_turn = self._own_seconds <= _OWN_SHARE * sum(self._seconds.values())
        if self._own and has_turn and self._own[0].due <= self._clock():
            self._networks += not self._own[0].visits
            return self._own.popleft()
        may_revisit = self._unfinished and self._networks >= _NETWORKS_BEFORE_REVISITS
        if may_revisit and (self._unfinished[0].due <= self._clock() or left_s < self._gap_s):
            return self._unfinished.popleft()
        return self._new_network()

    def _new_network(self) -> _Subject:
        self._networks += 1
        graph = self._sampler.next_network() if self._sampler else next(self._draws)
        return _generated(Role.TRAINING, graph)

    def _visit(self, subject: _Subject, left_s: float) -> None:
        model, timeout_s = subject.model, min(self._timeout_s, left_s + 0.5)
        try:
            if subject.role is Role.VALIDATION and self._runner.target.trains:
                visit = self._runner.time(model, WHOLE_EFFORT, timeout_s)
            elif subject.role is Role.VALIDATION:
                visit = self._runner.time_loop(model, LoopSetting(), _VALIDATION_EFFORT, timeout_s)
            else:
                effort = _STEP_EFFORT if self._runner.target.trains else _TRACE_EFFORT
                visit = self._trace(model, effort, timeout_s)
        except MeasurementError as error:
            self._fail(subject, error, out_of_time=timeout_s < self._timeout_s)
            return
        self._store.record(subject.role, model.name, visit, model.graph)
        if self._sampler:
            self._sampler.note(model.graph, visit)
        self._failures_in_a_row = 0
        self._unmeasured.discard(subject.role)
        subject.visits += 1
        subject.due = self._clock() + self._gap_s
        self._readings_ms += visit.reference_ms
        self._health = visit.health
        calm_ms = CALM_RATIO * (calm_reference_ms(self._readings_ms) or 0)
        subject.was_calm |= max(visit.reference_ms[:2], default=0) <= calm_ms
        # A network that was disturbed every time would teach that networks like it are slow.
        rounds = self._rounds if subject.was_calm else 2 * self._rounds
        if subject.is_own and subject.visits < _OWN_ROUNDS:
            self._own.append(subject)
        elif subject.role is Role.TRAINING and subject.visits < rounds:
            self._unfinished.append(subject)

    def _fail(self, subject: _Subject, error: MeasurementError, out_of_time: bool) -> None:
        if subject.is_own:
            self.refusals[subject.model.name] = str(error)
            return
        if not (out_of_time and isinstance(error, MeasurementTimeoutError)):
            self._store.record(subject.role, subject.model.name, str(error), subject.model.graph)
        if subject.role is Role.VALIDATION:
            self._validation.remove(subject)
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            raise DeviceError(
                f"{_MOST_FAILURES_IN_A_ROW} measurements in a row failed, the last because "
                f"{error}. Check the runtime and the device's free memory, then run this again."
            )
