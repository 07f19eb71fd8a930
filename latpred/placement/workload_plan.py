"""The plans of several models that share a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from latpred.errors import ClusterError
from latpred.placement.cluster import Cluster
from latpred.placement.io.workload_file import BuiltJob
from latpred.placement.peak_memory import shared_overflows
from latpred.placement.plan import FORMAT, Plan, as_data
from latpred.placement.planner import describe
from latpred.placement.workload import Workload, WorkloadObjective, place_together
from latpred.predictors.statistic import STATISTICS, Statistic

_CROWDED = 0.7


@dataclass(frozen=True)
class WorkloadPlan:
    """The plans of several models on one cluster.

    Args:
        objective: `delay`, `energy` or `cost`.
        value: The mean delay in ms, the mean power in mW, or the price of an hour.
        optimal: Whether it is proven that no placement is better.
        lower_bound: A value that no placement beats.
        plans: Each model's plan, which is the best only together with the others.
        utilisation: The share of the time that each host and link is busy.
        warnings: The warnings of the predictions, and about crowded hosts and links.
        format: The version of the JSON form.
        statistic: Which predicted times it rests on, as in a `Plan`.
    """

    objective: str
    value: float
    optimal: bool
    lower_bound: float
    plans: Mapping[str, Plan]
    utilisation: Mapping[str, float]
    warnings: tuple[str, ...]
    format: int = FORMAT
    statistic: Statistic | None = None

    def to_dict(self) -> dict[str, Any]:
        """What `latpred place --json` prints."""
        plans = {name: plan.to_dict() for name, plan in self.plans.items()}
        return dict(as_data({**vars(self), "plans": plans}))


def plan_workload(
    jobs: Sequence[BuiltJob], cluster: Cluster, objective: WorkloadObjective, seconds: float
) -> WorkloadPlan:
    prices = {name: host.price_per_hour for name, host in cluster.hosts.items()}
    if objective == "energy" and not jobs[0].job.problem.has_power:
        raise ClusterError("The energy objective needs power figures. Give the hosts a power_mw.")
    if objective == "cost" and not (any(prices.values()) or cluster.prices_per_gb):
        raise ClusterError("The cost objective needs prices. Give price_per_hour or price_per_gb.")
    workload = Workload([x.job for x in jobs], objective, prices, cluster.prices_per_gb)
    placements, bound = place_together(workload, seconds)
    value, shares = (
        workload.value_of(placements),
        workload.utilisation(workload.costs_of(placements)),
    )
    crowded = [
        f"'{name}' is busy {share:.0%} of the time. Frames will wait for it, which is not counted."
        for name, share in shares.items()
        if share > _CROWDED
    ]
    plans = {
        x.job.name: describe(x.built, placement, "latency", frame_rate=x.job.rate)
        for x, placement in zip(jobs, placements, strict=True)
    }
    crowded += shared_overflows([x.stages for x in plans.values()], jobs[0].built.memories)
    warnings = dict.fromkeys([*crowded, *(text for x in plans.values() for text in x.warnings)])
    given = (plan.statistic for plan in plans.values() if plan.statistic)
    return WorkloadPlan(
        objective,
        value,
        bound >= value,
        bound,
        plans,
        shares,
        tuple(warnings),
        statistic=max(given, key=STATISTICS.index, default=None),
    )
