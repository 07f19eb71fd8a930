"""Cutting a model into the stages of a plan."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any, TypeAlias

from latpred.errors import ClusterError, ModelError, UsageError
from latpred.files import FilePath, path_of
from latpred.formats.options import InputOptions, Shapes, Values, input_options
from latpred.loading.models import Model, ModelLike, load_model
from latpred.pipeline.manifest import Split, save_stages
from latpred.pipeline.splitting import Splitter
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
) -> Split:
    """Write a standalone file for each of the plan's stages, and `manifest.json`, into `out`."""
    saved, folder = saved_plan(plan), path_of(out, "folder")
    loaded = planned_model(model, saved, input_options(shapes, values))
    hosts = saved.hosts_of_layers(loaded.graph)
    runtimes = {host: x for host, x in (saved.runtimes or {}).items() if host in hosts.values()}
    with closing(Splitter(loaded, runtimes, saved.exit)) as splitter:
        stages = splitter.stages(saved.units.values(), hosts)
        return save_stages(splitter, stages, folder, loaded.name, loaded.sha256())


def saved_plan(plan: PlanLike) -> SavedPlan:
    if isinstance(plan, Plan | Mapping):
        return plan_from_data(plan.to_dict() if isinstance(plan, Plan) else plan)
    return read_plan(path_of(plan, "plan"))


def planned_model(model: "ModelLike", plan: SavedPlan, given: InputOptions) -> Model:
    """With the shapes and values that the plan was made for."""
    shapes, values = plan.shapes or {}, plan.values or {}
    options = InputOptions({**shapes, **given.shapes}, {**values, **given.values})
    try:
        loaded = load_model(model, options)
    except ModelError:
        if (sha256 := _sha256_of(model, given)) is not None:
            _check_same(plan, sha256)
        raise
    _check_same(plan, loaded.sha256())
    found = {tensor.name: tensor.shape for tensor in loaded.graph.inputs}
    if shapes | found != found | shapes or {**values, **given.values} != {**given.values, **values}:
        raise UsageError(
            "The plan is for other inputs. Leave out --shape and --value, or plan again with them."
        )
    return loaded


def _sha256_of(model: "ModelLike", options: InputOptions) -> str | None:
    if isinstance(model, str | os.PathLike):
        with suppress(OSError, ValueError), path_of(model, "model").open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(ModelError):
        return load_model(model, options).sha256()
    return None


def _check_same(plan: SavedPlan, sha256: str) -> None:
    if plan.model_sha256 not in (None, sha256):
        raise ClusterError(
            f"The plan is for another model ({plan.model}): this one's SHA-256 differs. "
            "Make a plan for it with `latpred partition`."
        ) from None
