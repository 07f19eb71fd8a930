"""Times small models on a worker, to show its host's present speed."""

from __future__ import annotations

import threading
import time

from ..measure.random_data import make_feeds
from ..protocol.measuring import Hello
from ..protocol.pipeline import RefusalError, TimedModel, TimeMessage
from ..runtimes import RuntimeSession
from .loading import PieceStore

_MOST_S = 600


class ModelTimer:
    def __init__(self, store: PieceStore) -> None:
        """Begin with no model loaded."""
        self._store = store
        self._loaded: dict[str, RuntimeSession | None] = {}
        self._busy = threading.Lock()
        self._is_stopped = False

    def stop(self) -> None:
        self._is_stopped = True
        if self._busy.acquire(timeout=1):  # a runtime may crash if the process ends under it
            self._busy.release()

    def mean_ms(self, request: TimeMessage) -> list[float | None]:
        """Of each model. They stay loaded only for the next request, and only if none was timed."""
        models, seconds = request["models"], request["seconds"]
        if not 0 <= seconds <= _MOST_S:
            raise RefusalError("a speed check is past the limit of 10 minutes")
        with self._busy:
            sessions = [self._session(request["target"], model) for model in models]
            self._loaded = {} if seconds else dict(zip((x["piece"] for x in models), sessions))
            return [self._loop(x, seconds / len(models)) if x else None for x in sessions]

    def _session(self, target: Hello, model: TimedModel) -> RuntimeSession | None:
        if model["piece"] in self._loaded:
            return self._loaded[model["piece"]]
        try:
            feeds = make_feeds(model["inputs"])
            session = self._store.session(target, [model["piece"]], model["suffix"], feeds)
            session.run()
        except Exception:  # if the runtime is at fault, loading the stages will say so
            return None
        return session

    def _loop(self, session: RuntimeSession, seconds: float) -> float:
        session.run()  # the model before it has the caches
        began, runs = time.monotonic(), 0
        while not runs or (time.monotonic() < began + seconds and not self._is_stopped):
            session.run()
            runs += 1
        return 1000 * (time.monotonic() - began) / runs
