"""Adds a model of load to a profile: times random networks with and without load, then fits."""

from collections.abc import Callable, Iterator
from itertools import count, islice
from random import Random

from latpred.device.runner import KINDS, BackgroundLoad, LoadedRunner, Runner
from latpred.errors import DeviceError, MeasurementError, ProfileError
from latpred.loading.models import Model
from latpred.profiler.load_fitting import LEAST_NETWORKS, fit_load_model
from latpred.profiler.networks.generator import NAME_PREFIX
from latpred.profiler.networks.runtime_forms import network_for_runtime
from latpred.profiler.networks.sizing import limits_for
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.cooling import COOLING, Cooling, describe_heat
from latpred.profiler.timing.protocol import WHOLE_EFFORT
from latpred.profiler.timing.store import Role, Store
from latpred.profiler.timing.under_load import LOADED_EFFORT
from latpred.profiles.load_file import save_load_model
from latpred.profiles.profile import Profile
from latpred.profiles.profile_files import load_profile
from latpred.profiles.target import Target

IDLE_SHARE = 0.6  # of the budget, where there is no profile to add to
_FIRST_SEED = 2_000_000_000
_NETWORKS_AT_ONCE, _ROUNDS = 6, 4
_MOST_CPU, _IDLE_VISITS = 3.0, 0.1
_GOLDEN = (5**0.5 - 1) / 2
_MOST_HELD_BYTES, _HELD_STEPS = 1 << 30, 20
_FIT_S, _FIT_PER_NETWORK_S, _MOST_FIT_S = 2.5, 0.03, 15.0
_TIMEOUT_S = 60.0
_MOST_FAILURES_IN_A_ROW = 10


def profile_to_add_to(target: Target, runner: Runner) -> Profile | None:
    """The target's own profile, if it is finished and still describes the device."""
    try:
        profile = load_profile(target.folder, "")
    except ProfileError:
        return None
    is_current = profile.record.platform == runner.platform
    return profile if is_current and not profile.record.shortcomings() else None


def add_load_model(
    target: Target,
    profile: Profile,
    runner: LoadedRunner,
    store: Store,
    deadline: Deadline,
    report: Callable[[str, str], None] = lambda phase, detail: None,
) -> None:
    _Collector(runner, store, profile, deadline, report).run()
    report("Fitting", "")
    save_load_model(fit_load_model(store, profile), target.folder)


def _backgrounds(first: int, free_bytes: int) -> Iterator[BackgroundLoad]:
    """Any stretch covers `cpu` evenly. Held memory goes up and down in steps, which are cheap."""
    most_bytes = min(free_bytes // 4, _MOST_HELD_BYTES)
    for number in count():
        place = (first + number) * _GOLDEN % 1
        cpu = max(place - _IDLE_VISITS, 0) / (1 - _IDLE_VISITS) * _MOST_CPU
        steps = _HELD_STEPS - abs(number % (2 * _HELD_STEPS) - _HELD_STEPS)
        kind = Random(first + number).choice(KINDS)
        yield BackgroundLoad(cpu, kind, most_bytes * steps // _HELD_STEPS)


class _Collector:
    """A few networks take turns, so that each one's undisturbed visits are spread in time."""

    def __init__(
        self,
        runner: LoadedRunner,
        store: Store,
        profile: Profile,
        deadline: Deadline,
        report: Callable[[str, str], None],
    ) -> None:
        self._runner, self._store, self._deadline, self._report = runner, store, deadline, report
        self._cooling = Cooling(runner, deadline.left_s, deadline.clock, deadline.sleep)
        stored = store.tallies(Role.LOADED)
        self._names = {tally.name for tally in stored if tally.visits > 1}  # timed under load
        self._backgrounds = _backgrounds(sum(t.visits for t in stored), runner.setup.memory_bytes)
        self._failures_in_a_row = 0
        seeds = (int(tally.name.removeprefix(NAME_PREFIX)) + 1 for tally in stored)
        limits, is_tflite = limits_for(runner), runner.target.format == "tflite"
        may_quantise = is_tflite or bool(profile.record.rules.integers)
        self._graphs = (
            network_for_runtime(seed, limits, runner.target.dialect, may_quantise)
            for seed in count(max(seeds, default=_FIRST_SEED))
        )

    def run(self) -> None:
        """Go on until no time is left, and past that only if there is too little to fit."""
        models: list[Model] = []
        rounds, round_s = 0, 0.0
        while self._goes_on():
            # New networks need time for several rounds, or their least time is not their best.
            if not models or (rounds >= _ROUNDS and self._spare_s() > 2 * round_s):
                models = [Model(x.name, x) for x in islice(self._graphs, _NETWORKS_AT_ONCE)]
                rounds = 0
            self._cooling.wait(
                self._runner.health(),
                self._spare_s() / 2,
                lambda health: self._report(COOLING, describe_heat(health)),
            )
            start = self._deadline.clock()
            models = [model for model in models if self._goes_on() and self._visit(model)]
            rounds, round_s = rounds + 1, self._deadline.clock() - start

    def _spare_s(self) -> float:
        fit_s = min(_FIT_S + _FIT_PER_NETWORK_S * len(self._names), _MOST_FIT_S)
        return self._deadline.left_s - fit_s

    def _goes_on(self) -> bool:
        return self._spare_s() > 0 or len(self._names) < LEAST_NETWORKS

    def _visit(self, model: Model) -> bool:
        """Once undisturbed and once under load. A network that fails is not tried again."""
        self._report("Measuring under load", f"network {len(self._names | {model.name})}")
        try:
            calm = self._runner.time(model, WHOLE_EFFORT, _TIMEOUT_S)
            self._store.record(Role.LOADED, model.name, calm, model.graph)
            background = next(self._backgrounds)
            loaded = self._runner.time_loaded(model, background, LOADED_EFFORT, _TIMEOUT_S)
        except MeasurementError as error:
            self._store.record(Role.LOADED, model.name, str(error), model.graph)
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
                raise DeviceError(
                    f"{_MOST_FAILURES_IN_A_ROW} measurements under load failed in a row, the last "
                    f"because {error}. Check the device's free memory, then run this again."
                ) from error
            return False
        self._store.record(Role.LOADED, model.name, loaded)
        self._names.add(model.name)
        self._failures_in_a_row = 0
        return True
