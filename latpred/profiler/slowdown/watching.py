"""Times the reference networks in turn, between whatever else is being measured."""

from collections import deque
from collections.abc import Sequence

from latpred.device.runner import Effort, LoopSetting, Runner
from latpred.errors import MeasurementError
from latpred.loading.models import Model
from latpred.profiler.timing.budget import Clock
from latpred.profiler.timing.store import Role, Store

_EFFORT = Effort(runs=3, seconds=0.16, patience_s=0)
_TIMEOUT_S = 20.0
_NEIGHBOURS_EVERY = 4  # turns. It shares no factor with the number of networks.


class ReferenceWatch:
    """A network that fails twice in a row is not tried again."""

    def __init__(
        self,
        runner: Runner,
        store: Store,
        models: Sequence[Model],
        clock: Clock,
        role: Role = Role.REFERENCE,
        with_neighbours: bool = False,
    ) -> None:
        self._runner, self._store, self._clock, self._role = runner, store, clock, role
        self._models, self._failed = deque(models), set[str]()
        threads = runner.target.threads or 1
        # An accelerator's neighbours would share the accelerator, and not only the caches.
        has_room = with_neighbours and runner.target.provider == "cpu"
        self._neighbours = runner.setup.cores // threads - 1 if has_room else 0
        self._start, self._seconds, self._turns = clock(), 0.0, 0
        self.since = store.latest_visit()

    def keep_share(self, share: float) -> None:
        """Catch up until the reference networks have had this share of the time."""
        while self._models and self._seconds < share * (self._clock() - self._start):
            self.visit()

    def complete_rounds(self, rounds: int) -> None:
        while self._turns < rounds * len(self._models):
            self.visit()

    def visit(self) -> bool:
        """Whether any network is left to visit."""
        if not self._models:
            return False
        start, model = self._clock(), self._models.popleft()
        self._turns += 1
        settings = [LoopSetting()]
        if self._neighbours > 0 and self._turns % _NEIGHBOURS_EVERY == 0:
            settings.append(LoopSetting(neighbours=tuple(self._models)[: self._neighbours]))
        try:
            for setting in settings:
                visit = self._runner.time_loop(model, setting, _EFFORT, _TIMEOUT_S)
                self._store.record(self._role, model.name, visit)
                if visit.summarised:  # a phone runs no neighbours
                    break
            self._failed.discard(model.name)
            self._models.append(model)
        except MeasurementError as error:
            self._store.record(self._role, model.name, str(error))
            if model.name not in self._failed:
                self._failed.add(model.name)
                self._models.append(model)
        self._seconds += self._clock() - start
        return True
