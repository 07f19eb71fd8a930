"""Measures the peak memory of a few generated networks, and fits a model to what is stored."""

from latpred.device.runner import MemoryRunner, Runner, Visit
from latpred.errors import MeasurementError
from latpred.fusion.rules import Rules
from latpred.fusion.search import find_kernels
from latpred.loading.models import Model
from latpred.predictors.memory import MemoryModel, fit_memory_model, memory_terms
from latpred.profiler.networks.generator import Limits
from latpred.profiler.networks.memory_networks import memory_network
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import Role, Store

BUDGET_SHARE = 0.05
_LEAST_NETWORKS, _MOST_NETWORKS = 10, 35
_LEAST_S = 3.0  # less would not do for enough networks on any device
_GRACE_S = 20.0


def collect_memory(runner: Runner, store: Store, limits: Limits, deadline: Deadline) -> None:
    """Go on from the networks that are stored."""
    if not isinstance(runner, MemoryRunner) or runner.target.trains or deadline.left_s < _LEAST_S:
        return
    start, first = deadline.clock(), len(store.tallies(Role.MEMORY))
    for done, seed in enumerate(range(first, _MOST_NETWORKS)):
        if done and deadline.left_s < (deadline.clock() - start) / done:
            return
        graph = memory_network(seed, limits)
        model = Model(graph.name, graph).in_format(runner.target.format)
        try:
            use = runner.memory(model, deadline.left_s + _GRACE_S)
        except MeasurementError as error:
            store.record(Role.MEMORY, graph.name, str(error))
            continue
        if use is None:
            return
        store.record(Role.MEMORY, graph.name, Visit(memory=use), model.graph)


def fit_stored_memory(store: Store, rules: Rules) -> MemoryModel | None:
    """None if too few networks were measured. It needs no device."""
    found = [
        (memory_terms(find_kernels(store.graph(Role.MEMORY, x.name), rules).kernels), visit.memory)
        for x in store.tallies(Role.MEMORY)
        for visit in store.visits(Role.MEMORY, x.name)
        if visit.memory
    ]
    if len(found) < _LEAST_NETWORKS:
        return None
    return fit_memory_model([sizes for sizes, _ in found], [use for _, use in found])
