"""Decides which supplementary network is next. It goes by the store alone, so a profile resumes."""

from collections.abc import Iterator
from itertools import count, product

from latpred.graph.structure import Graph
from latpred.profiler.networks.generator import Limits
from latpred.profiler.networks.supplements.builder import Group
from latpred.profiler.networks.supplements.networks import GROUPS, cases_for, supplement
from latpred.profiler.timing.store import Role, Store
from latpred.profiles.target import Target

_ROUNDS = 2  # visits of each network, a whole rotation apart


class Rotation:
    """Each group in turn. A refused network's cases are tried alone, to lose only the cause."""

    def __init__(self, store: Store, limits: Limits, target: Target) -> None:
        """Go on from what the store holds."""
        self._store, self._limits, self._target = store, limits, target
        self._read_store()

    def __iter__(self) -> Iterator[Graph]:
        """Record each network's visit or failure before asking for the next."""
        for draw in count():
            for visits, group in product(range(_ROUNDS), GROUPS):
                cases = self._accepted(group)
                yield from self._if_due(f"{group}#{draw}", cases, visits)
                if f"{group}#{draw}" in self._refused:
                    for name, case in cases.items():
                        yield from self._if_due(f"{group}/{name}#{draw}", {name: case}, visits)
            if not any(map(self._accepted, GROUPS)):
                return

    def _read_store(self) -> None:
        self._tallies = {tally.name: tally for tally in self._store.tallies(Role.SUPPLEMENT)}
        self._refused = {name for name, tally in self._tallies.items() if not tally.visits}

    def _accepted(self, group: str) -> Group:
        refused = {name.rpartition("#")[0] for name in self._refused}
        cases = cases_for(group, self._target)
        return {name: case for name, case in cases.items() if f"{group}/{name}" not in refused}

    def _if_due(self, name: str, cases: Group, visits: int) -> Iterator[Graph]:
        tally = self._tallies.get(name)
        if tally is None and cases:
            yield supplement(name, cases.values(), self._limits, self._target.dialect)
        elif tally and tally.visits <= visits and not tally.failures:
            yield self._store.graph(Role.SUPPLEMENT, name)
        else:
            return
        self._read_store()
