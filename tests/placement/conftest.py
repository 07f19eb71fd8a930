from itertools import count
from types import SimpleNamespace

import pytest

from latpred.placement.solvers import branch_and_bound, choice, local_search, search, shortest_path


@pytest.fixture(autouse=True)
def counted_time(monkeypatch):
    """Each look at the clock takes a millisecond, so a time limit is a count of steps."""
    ticks = count()
    clock = SimpleNamespace(monotonic=lambda: next(ticks) / 1000)
    for module in (branch_and_bound, choice, local_search, search, shortest_path):
        monkeypatch.setattr(module, "time", clock)
