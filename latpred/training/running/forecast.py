"""Chooses a run's cut, and predicts its epoch, once the clients have said what they have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from latpred.agent.measure import machine
from latpred.errors import ModelError
from latpred.graph.structure import Graph
from latpred.profiles import library
from latpred.profiles.target import LOCAL, TRAINING, TargetQuery
from latpred.training.planning.costs import Costs
from latpred.training.planning.cuts import cuts_of
from latpred.training.planning.fleet import Fleet, on_this_machine
from latpred.training.planning.planner import plan_at, rank_plans
from latpred.training.running.cutting import TorchTensorSpec, Traced
from latpred.training.running.job import TrainingJob
from latpred.training.running.module_graph import graph_and_cuts

AUTO = "auto"
_GUESSED_GFLOPS = 10.0


@dataclass(frozen=True)
class Forecast:
    cut: str | None
    epoch_seconds: float | None = None
    bytes_up: int | None = None
    bytes_down: int | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Forecaster:
    cut: str  # a layer, or AUTO
    min_depth: int
    fleet: Fleet | None  # from the user's cluster file
    graph: Graph | None  # that the module was built from
    is_here: bool  # whether all members are on this machine

    def forecast(
        self, job: TrainingJob, traced: Traced | None, spec: TorchTensorSpec, samples: Sequence[int]
    ) -> Forecast:
        """Choose the cut, and predict an epoch's time and traffic."""
        named = traced.cuts[traced.position_of(self.cut)] if traced and self.cut != AUTO else None
        try:
            return self._predicted(job, traced, spec, samples, named)
        except ModelError as error:
            if traced and named is None:
                raise ModelError(f"{error}. Name a layer with --cut.") from error
            return Forecast(named, warnings=(str(error),))

    def _predicted(
        self,
        job: TrainingJob,
        traced: Traced | None,
        spec: TorchTensorSpec,
        samples: Sequence[int],
        named: str | None,
    ) -> Forecast:
        scheme, batch = job.scheme, job.recipe.batch
        if self.graph is not None and list(self.graph.inputs[0].shape[1:]) == spec.sample_shape:
            valid = set(traced.cuts.values()) if traced else ()
            graph, cuts = self.graph, [cut for cut in cuts_of(self.graph) if cut.name in valid]
        else:
            graph, cuts = graph_and_cuts(job.module, traced, spec, batch)
        fleet, unknown = self._fleet(job, samples)
        costs = Costs(graph, fleet)
        warnings = [unknown] if unknown else list(costs.warnings)
        if job.recipe.optimiser != "adam" and not unknown:
            warnings.append("The predicted time is for Adam, which takes longer than SGD.")
        if not scheme.has_clients:
            found = Forecast(None, costs.central_seconds(), 0, 0, tuple(warnings))
        else:
            if named is None:
                plan = rank_plans("The model", graph, cuts, fleet, [scheme], self.min_depth).best
            elif not (same := [x for x in cuts if x.name == named]) or not (
                at_cut := plan_at(costs, scheme, same[0], cuts)
            ):
                raise ModelError(f"The exported model has no cut after '{named}' to predict for.")
            else:
                plan = at_cut
            found = Forecast(
                plan.cut, plan.epoch_seconds, plan.bytes_up, plan.bytes_down, tuple(warnings)
            )
        return replace(found, epoch_seconds=None) if unknown else found

    def _fleet(self, job: TrainingJob, samples: Sequence[int]) -> tuple[Fleet, str]:
        """Also why no time can be predicted, if none can."""
        if self.fleet is not None and not job.scheme.has_clients:
            return replace(self.fleet, clients=self.fleet.clients[:1]).with_samples(samples), ""
        if self.fleet is not None:
            return self.fleet.with_samples(samples), ""
        query = TargetQuery(LOCAL, TRAINING, None, job.threads)
        is_known = self.is_here and any(query.selects(x.target) for x in library.entries(LOCAL))
        fleet = on_this_machine(
            query if is_known else _GUESSED_GFLOPS, len(samples), machine.cores()
        )
        remedy = query.with_defaults().profile_command if self.is_here else "--cluster FILE"
        guess = ", and the cut is chosen by MACs" * (job.scheme.is_cut and self.cut == AUTO)
        unknown = f"No time is predicted{guess}. For that, use: {remedy}"
        return fleet.with_samples(samples), "" if is_known else unknown
