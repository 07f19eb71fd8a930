"""A plan, running on a cluster."""

from collections.abc import Callable
from dataclasses import replace

from latpred.api.arguments import HostRules, constraints_of, goal_of, statistic_of
from latpred.api.splitting import PlanLike, saved_plan
from latpred.device.load_reading import read_live_load
from latpred.errors import UsageError
from latpred.files import FilePath, path_of
from latpred.formats.options import Shapes, Values, input_options
from latpred.loading.models import ModelLike, load_model
from latpred.pipeline.coordinator import Event
from latpred.pipeline.running_pipeline import RunningPipeline
from latpred.pipeline.saved_plans import as_planned, planned_model
from latpred.placement.building import build_problem
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.planner import make_plan
from latpred.quantities import parse_duration, positive


class Pipeline(RunningPipeline):
    """Starts a worker on each host, and holds them until it is closed. Use it in a `with`.

    Args:
        model: An ONNX or TFLite file, a zoo name or a model object.
        cluster: A cluster file.
        plan: A `Plan`, its `to_dict()`, or a file of that. It brings its own objective,
            statistic and constraints. Without one, the pipeline plans for itself.
        objective: `latency` (the default), `throughput` or `energy`.
        statistic: Which predicted time to plan with: `best`, `mean` or `p90`. Default: `mean`, or
            `best` where a profile knows no other.
        max_cuts: The most changes of host along the model.
        time_limit: How long to search for the first plan.
        pin: The host that layers must run on, by a pattern of their names.
        forbid: The hosts that layers must not run on, by a pattern of their names.
        keep_input: Whether the raw input must stay on the source, in every later plan too.
        frame_rate: The frames a second to plan for.
        shapes: Input shapes by name, where the model leaves them open.
        values: Values by name, for inputs that decide shapes.
        signature: The signature of a TFLite file. The default is `serving_default`, or its first.
        adapt: Whether to plan again when links, loads or the frame rate change.
        timeout: How long a worker may be silent before it counts as lost.
        on_event: Called, from another thread, with each loss, restart and switch of plan.

    Raises:
        ClusterError: No plan meets the constraints, or a host in the plan cannot run a stage.
        DeviceError: A worker that the plan needs cannot be started or reached.
    """

    def __init__(
        self,
        model: "ModelLike",
        cluster: FilePath,
        *,
        plan: PlanLike | None = None,
        objective: str | None = None,
        statistic: str | None = None,
        max_cuts: int | None = None,
        time_limit: str | float = "10s",
        pin: HostRules = None,
        forbid: HostRules = None,
        keep_input: bool = False,
        frame_rate: float | None = None,
        shapes: Shapes = None,
        values: Values = None,
        adapt: bool = False,
        timeout: str | float = "10s",
        on_event: Callable[[Event], None] | None = None,
        signature: str | None = None,
    ) -> None:
        goal = goal_of(objective or "latency", max_cuts, time_limit, "auto")
        rate = None if frame_rate is None else positive(frame_rate, "--frame-rate")
        patience_s = max(parse_duration(timeout, "--timeout"), 1)
        hosts, options = (
            read_cluster(path_of(cluster, "cluster")),
            input_options(shapes, values, signature),
        )
        if plan is None:
            built = build_problem(
                load_model(model, options),
                hosts,
                constraints_of(pin, forbid, keep_input),
                read_load=read_live_load,
                statistic=statistic_of(statistic),
            )
            goal = replace(goal, frame_rate=rate)
            first = make_plan(built, goal)
        elif objective or statistic or pin or forbid or keep_input or max_cuts is not None:
            raise UsageError(
                "A plan has its own objective and constraints, and its own statistic. "
                "Leave out either those, or --plan."
            )
        else:
            saved = saved_plan(plan)
            built = build_problem(
                planned_model(model, saved, options),
                hosts,
                saved.constraints,
                read_load=read_live_load,
                # The default is the mean too, without a warning for each profile that lacks it.
                statistic=None if saved.statistic == "mean" else saved.statistic,
            )
            built, first = as_planned(built, saved)
            most = saved.constraints.max_cuts
            goal = goal_of(saved.objective, most, time_limit, "auto")
            goal = replace(goal, frame_rate=rate or saved.frame_rate)
        super().__init__(
            built,
            first,
            hosts,
            goal,
            adapts=bool(adapt),
            patience_s=patience_s,
            on_event=on_event or (lambda _: None),
        )
