"""Learns how other work adds to the slowdown, from the reference networks with and without it."""

from collections.abc import Callable, Iterator
from itertools import count, cycle
from random import Random

from latpred.device.references import reference_models, reference_names
from latpred.device.runner import KINDS, BackgroundLoad, LoadedRunner, LoopSetting, Runner
from latpred.errors import DeviceError, MeasurementError, ProfileError
from latpred.loading.models import Model
from latpred.profiler.networks.sizing import limits_for
from latpred.profiler.slowdown.load_fitting import LEAST_NETWORKS, fit_load_model
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.cooling import COOLING, Cooling, describe_heat
from latpred.profiler.timing.protocol import LOADED_EFFORT, WHOLE_EFFORT
from latpred.profiler.timing.store import Role, Store
from latpred.profiles.load_file import save_load_model
from latpred.profiles.profile import Profile
from latpred.profiles.profile_files import load_profile
from latpred.profiles.target import Target

IDLE_SHARE = 0.6  # of the budget, where there is no profile to add to
_MOST_CPU, _IDLE_VISITS = 3.0, 0.1
_GOLDEN = (5**0.5 - 1) / 2
_MOST_HELD_BYTES, _HELD_STEPS = 1 << 30, 20
_FIT_S, _FIT_PER_VISIT_S, _MOST_FIT_S = 2.5, 0.005, 15.0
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
    """The networks take turns, so that each one's undisturbed visits are spread in time."""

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
        self._visits = sum(tally.visits for tally in stored)
        self._backgrounds = _backgrounds(self._visits, runner.setup.memory_bytes)
        self._failures_in_a_row = 0
        slowdown = profile.record.slowdown
        names = reference_names(limits_for(runner), slowdown.references if slowdown else ())
        self._models = reference_models(names, runner.target)

    def run(self) -> None:
        """Go on until no time is left, and past that only if there is too little to fit."""
        for turn, model in enumerate(cycle(self._models)):
            has_too_few = len(self._names) < LEAST_NETWORKS and turn < len(self._models)
            if self._spare_s() <= 0 and not has_too_few:
                return
            self._cooling.wait(
                self._runner.health(),
                self._spare_s() / 2,
                lambda health: self._report(COOLING, describe_heat(health)),
            )
            self._visit(model)

    def _spare_s(self) -> float:
        fit_s = min(_FIT_S + _FIT_PER_VISIT_S * self._visits, _MOST_FIT_S)
        return self._deadline.left_s - fit_s

    def _visit(self, model: Model) -> None:
        """Once undisturbed and once under load."""
        self._report("Measuring under load", f"visit {self._visits + 1}")
        try:
            calm = self._runner.time(model, WHOLE_EFFORT, _TIMEOUT_S)
            self._store.record(Role.LOADED, model.name, calm, model.graph)
            setting = LoopSetting(next(self._backgrounds), reads_load=True)
            loaded = self._runner.time_loop(model, setting, LOADED_EFFORT, _TIMEOUT_S)
        except MeasurementError as error:
            self._store.record(Role.LOADED, model.name, str(error), model.graph)
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
                raise DeviceError(
                    f"{_MOST_FAILURES_IN_A_ROW} measurements under load failed in a row, the last "
                    f"because {error}. Check the device's free memory, then run this again."
                ) from error
            return
        self._store.record(Role.LOADED, model.name, loaded)
        self._names.add(model.name)
        self._visits += 2
        self._failures_in_a_row = 0
