"""Ranks every scheme at every cut."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from latpred.errors import ClusterError, ModelError
from latpred.graph.learning import learned
from latpred.graph.structure import Graph
from latpred.placement.plan import as_data
from latpred.training.planning.costs import Costs, TrainingPlan
from latpred.training.planning.cuts import TrainingCut
from latpred.training.planning.fleet import Fleet
from latpred.training.schemes import Scheme

FORMAT = 1


@dataclass(frozen=True)
class TrainingPlans:
    model: str
    batch: int
    server: str
    hosts: Mapping[str, str]  # the profile or what-if speed used for each
    samples: Mapping[str, int]
    plans: tuple[TrainingPlan, ...]  # the best first
    too_large: tuple[TrainingPlan, ...]  # for the memory of a client or of the server
    central_epoch_seconds: float  # for comparison: it needs the data on the server
    cuts: tuple[str, ...]  # in running order
    warnings: tuple[str, ...]
    format: int = FORMAT

    @property
    def best(self) -> TrainingPlan:
        return self.plans[0]

    def to_dict(self) -> dict[str, Any]:
        return dict(as_data(self))


def plan_at(
    costs: Costs, scheme: Scheme, cut: TrainingCut | None, cuts: Sequence[TrainingCut]
) -> TrainingPlan | None:
    """One scheme's plan at one cut, or None if that leaves the server no weights."""
    tail = cuts[-1] if scheme.keeps_labels else None
    return None if cut and tail and cut.depth >= tail.depth else costs.plan(scheme, cut, tail)


def rank_plans(
    name: str,
    graph: Graph,
    cuts: Sequence[TrainingCut],
    fleet: Fleet,
    schemes: Sequence[Scheme],
    min_depth: int,
) -> TrainingPlans:
    """The plans of some schemes at each cut, the fastest first.

    Raises:
        ClusterError: No cut is deep enough, or no plan fits the memory.
    """
    if not any(map(learned, graph.layers)):
        raise ModelError(f"{name} has no weights, so there is nothing to train.")
    costs, deep = Costs(graph, fleet), [cut for cut in cuts if cut.depth >= min_depth]
    found = (
        plan_at(costs, scheme, cut, cuts)
        for scheme in schemes
        for cut in (deep if scheme.is_cut else [None])
    )
    plans = sorted(filter(None, found), key=lambda plan: (plan.epoch_seconds, plan.bytes_up))
    if not plans:
        raise ClusterError(
            f"{name} has no cut with {min_depth} layer(s) with weights before it and enough "
            "after it. Lower --min-depth, or choose the scheme fedavg."
        )
    smallest = min(fleet.clients, key=lambda client: client.memory_bytes)

    def fits(plan: TrainingPlan) -> bool:
        fits_client = plan.client_memory_bytes <= smallest.memory_bytes
        return fits_client and plan.server_memory_bytes <= fleet.server.memory_bytes

    if not any(map(fits, plans)):
        least = min(plans, key=lambda plan: plan.client_memory_bytes)
        raise ClusterError(
            f"No plan fits the memory. The lightest needs {least.client_memory_bytes / 1e6:.3g} MB "
            f"on '{smallest.name}' and {least.server_memory_bytes / 1e6:.3g} MB on "
            f"'{fleet.server.name}'. Lower --batch or --min-depth, or raise memory_mb "
            "or peak_memory_mb."
        )
    return TrainingPlans(
        model=name,
        batch=graph.inputs[0].shape[0],
        server=fleet.server.name,
        hosts={member.name: member.basis for member in (*fleet.clients, fleet.server)},
        samples={client.name: client.samples for client in fleet.clients},
        plans=tuple(filter(fits, plans)),
        too_large=tuple(plan for plan in plans if not fits(plan)),
        central_epoch_seconds=costs.central_seconds(),
        cuts=tuple(cut.name for cut in deep),
        warnings=(*fleet.warnings, *costs.warnings),
    )
