"""Applies a saved plan to its model, and to a cluster as it is now."""

import hashlib
import os
from contextlib import suppress
from dataclasses import replace
from math import inf

from latpred.errors import ClusterError, ModelError, UsageError
from latpred.files import path_of
from latpred.formats.options import InputOptions
from latpred.loading.models import Model, ModelLike, is_torch, load_model
from latpred.placement.building import BuiltProblem
from latpred.placement.cost import cost_of
from latpred.placement.exits import up_to
from latpred.placement.io.plan_file import SavedPlan
from latpred.placement.io.tables import HostNames
from latpred.placement.plan import Plan
from latpred.placement.planner import describe
from latpred.placement.restrictions import Constraints


def planned_model(model: "ModelLike", plan: SavedPlan, given: InputOptions) -> Model:
    """With the shapes and values that the plan was made for."""
    shapes, values = plan.shapes or {}, plan.values or {}
    options = InputOptions(
        {**shapes, **given.shapes},
        {**values, **given.values},
        signature=plan.signature,
        prompt_tokens=plan.prompt_tokens,
        context_tokens=plan.context_tokens,
        precision=plan.precision,
    )
    try:
        loaded = load_model(model, given if is_torch(model) and given.shapes else options)
    except ModelError:
        if (sha256 := _sha256_of(model, given)) is not None:
            check_same_model(plan, sha256)
        raise
    check_same_model(plan, loaded.sha256())
    found = {tensor.name: tensor.shape for tensor in loaded.graph.inputs}
    if shapes | found != found | shapes or {**values, **given.values} != {**given.values, **values}:
        raise UsageError(
            "The plan is for other inputs. Leave out --shape and --value, or plan again with them."
        )
    if given.signature not in (None, plan.signature):
        named = load_model(model, replace(options, signature=given.signature, must_apply=False))
        if [x.name for x in named.graph.inputs] != list(found):
            raise UsageError("Leave out --signature, or plan again: the plan is for another one.")
    return loaded


def _sha256_of(model: "ModelLike", options: InputOptions) -> str | None:
    if isinstance(model, str | os.PathLike):
        with suppress(OSError, ValueError), path_of(model, "model").open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(ModelError):
        return load_model(model, options).sha256()
    return None


def check_same_model(plan: SavedPlan, sha256: str) -> None:
    if plan.model_sha256 not in (None, sha256):
        raise ClusterError(
            f"The plan is for another model ({plan.model}): this one's SHA-256 differs. "
            "Make a plan for it with `latpred partition`."
        ) from None


def check_encodings(
    planned: Constraints, asked: Constraints, encoding: str | None, input_encoding: str | None
) -> None:
    """The flags may repeat a plan's encodings, but not change them."""
    if (encoding and asked.encoding != planned.encoding) or (
        input_encoding and asked.input_encoding != planned.input_encoding
    ):
        raise UsageError(
            f"The plan was made with --encoding {planned.encoding} and --input-encoding "
            f"{planned.input_encoding}. Leave those flags out, or plan again with the new ones."
        )


def as_planned(built: BuiltProblem, saved: SavedPlan) -> tuple[BuiltProblem, Plan]:
    """The saved placement, with the times that this cluster's profiles predict now."""
    assert built.model is not None
    problem = up_to(built.problem, saved.exit) if saved.exit else built.problem
    names, planned = HostNames(problem.hosts), saved.hosts_of_layers(built.model.graph)
    running = {layer.name for layer in built.model.graph.layers}
    placement, warnings = {}, list(built.warnings)
    for unit in problem.units:
        hosts = [planned[layer] for layer in unit.layers if layer in running and layer in planned]
        placement[unit.name] = names.find(hosts[-1] if hosts else problem.source, "the plan")
        if len(set(hosts)) > 1:
            warnings.append("The plan cuts a kernel of these hosts, so that cut was moved.")
    for tensor, name in saved.encodings.items():
        if name not in problem.encodings.get(tensor, ()):
            raise ClusterError(
                f"The plan sends '{tensor}' as {name}, which its constraints or this model do not "
                "allow. Make a plan with `latpred partition`."
            )
    if fault := cost_of(problem, placement).fault:
        unlimited = replace(problem, memory_bytes=dict.fromkeys(problem.hosts, inf), end_rooms={})
        if (talk := built.conversation) and not cost_of(unlimited, placement).fault:
            raise ClusterError(
                f"The plan passes a host's limit on memory with a prompt of {talk.prompt_tokens:,} "
                f"tokens and a context of {talk.context_tokens:,}. Leave out --plan to plan for "
                "those, or lower --max-tokens."
            )
        raise ClusterError(f"The plan does not suit this cluster: {fault}. Plan again with it.")
    built = replace(built, problem=problem, warnings=tuple(dict.fromkeys(warnings)))
    known = {"exit": saved.exit, "constraints": saved.constraints, "frame_rate": saved.frame_rate}
    return built, describe(built, placement, saved.objective, encodings=saved.encodings, **known)
