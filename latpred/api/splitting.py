"""Cutting a model into the stages of a plan."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from latpred.files import FilePath, path_of
from latpred.formats.options import Shapes, Values, input_options
from latpred.loading.models import ModelLike
from latpred.pipeline.saved_plans import planned_model
from latpred.pipeline.stages.manifest import Split, split_model
from latpred.placement.conversation import only_generate
from latpred.placement.io.plan_file import SavedPlan, plan_from_data, read_plan
from latpred.placement.plan import Plan

PlanLike: TypeAlias = Plan | FilePath | Mapping[str, Any]


def split(
    model: "ModelLike",
    plan: PlanLike,
    out: FilePath,
    *,
    shapes: Shapes = None,
    values: Values = None,
    signature: str | None = None,
) -> Split:
    """Write a standalone model file for each of a plan's stages, and `manifest.json`.

    Args:
        model: The model that the plan was made for: a file, a zoo name or a model object.
        plan: A `Plan`, its `to_dict()`, or a file with what `partition --json` printed.
        out: The folder to write into. An earlier split there is replaced.
        shapes: Input shapes by name, where the model leaves them open.
        values: Values by name, for inputs that decide shapes.
        signature: The signature of a TFLite file. The default is the plan's.

    Returns:
        The stages' files, and how they join.

    Raises:
        ClusterError: The plan is for another model, or its hosts read different formats.
        ModelError: The model's format cannot be cut.
    """
    saved, folder = saved_plan(plan), path_of(out, "folder")
    if saved.context_tokens:
        raise only_generate(saved.model, "split")
    return split_model(
        planned_model(model, saved, input_options(shapes, values, signature)), saved, folder
    )


def saved_plan(plan: PlanLike) -> SavedPlan:
    """Read a plan in any of the forms that a user may give."""
    if isinstance(plan, Plan | Mapping):
        return plan_from_data(plan.to_dict() if isinstance(plan, Plan) else plan)
    return read_plan(path_of(plan, "plan"))
