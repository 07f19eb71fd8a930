"""Reads what running a plan needs of it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from latpred.errors import ClusterError, cause_of
from latpred.files import read_versioned_json
from latpred.formats.options import MOST_TOKENS
from latpred.graph.structure import Graph
from latpred.placement.plan import NEWEST_FORMAT
from latpred.placement.problem import LOSS, Objective
from latpred.placement.restrictions import Constraints
from latpred.predictors.statistic import Statistic
from latpred.profiles.target import RUNTIMES
from latpred.tensor_encodings import ENCODINGS, INPUT_ENCODINGS

_Tokens = Annotated[int, Field(ge=1, le=MOST_TOKENS)]
_MOST_BYTES = 100_000_000
_REMEDY = "Make one with: latpred partition MODEL --cluster FILE --json > plan.json"
# Plans without `runtimes` name each one in their description of its host.
_DESCRIBED = re.compile(rf"predicted for \S+ \(({'|'.join(RUNTIMES)}), ")


@dataclass(frozen=True)
class SavedPlan:
    units: dict[str, tuple[str, ...]]
    placement: dict[str, str]
    model: str | None = None
    model_sha256: str | None = None
    shapes: dict[str, tuple[int, ...]] | None = None
    values: dict[str, float] | None = None
    objective: Objective = "latency"
    hosts: dict[str, str] = field(default_factory=dict)
    runtimes: dict[str, str] | None = None
    exit: str | None = None
    frame_rate: float | None = None
    constraints: Constraints = field(default_factory=Constraints)
    statistic: Statistic | None = None
    signature: str | None = None
    encodings: dict[str, str] = field(default_factory=dict)
    prompt_tokens: _Tokens | None = None
    context_tokens: _Tokens | None = None
    precision: str | None = None

    def hosts_of_layers(self, graph: Graph) -> dict[str, str]:
        """A plan for an early exit leaves out the layers after it."""
        hosts = {x: self.placement[unit] for unit, layers in self.units.items() for x in layers}
        known = {layer.name for layer in (*graph.layers, *graph.folded)}
        if (strange := next((name for name in hosts if name not in known), None)) is not None:
            raise ClusterError(f"The plan is for a model with a layer '{strange}'. {_REMEDY}")
        missing = next((x.name for x in graph.layers if x.name not in hosts), None)
        if missing is not None and self.exit is None:
            raise ClusterError(f"The plan gives the layer '{missing}' no host. {_REMEDY}")
        return hosts


def read_plan(path: Path) -> SavedPlan:
    try:
        data = read_versioned_json(path, NEWEST_FORMAT, _MOST_BYTES, ClusterError)
        return plan_from_data(data, path)
    except OSError as error:
        raise ClusterError(f"Cannot open the plan {path}: {error.strerror}. {_REMEDY}") from None
    except ValueError as error:
        raise ClusterError(f"{path} is not a plan: {cause_of(error)}. {_REMEDY}") from None


def plan_from_data(data: Mapping[str, Any], name: object = "This") -> SavedPlan:
    try:
        plan = TypeAdapter(SavedPlan).validate_python(dict(data))
    except ValidationError as error:
        raise ClusterError(f"{name} is not a plan: {cause_of(error)}. {_REMEDY}") from None
    if odd := sorted(plan.units.keys() ^ plan.placement.keys()):
        raise ClusterError(f"{name} needs '{odd[0]}' in both 'units' and 'placement'. {_REMEDY}")
    if not any(plan.units.values()):
        raise ClusterError(f"{name} is the plan of a problem, not of a model. {_REMEDY}")
    limits = (
        (plan.constraints.encoding, ENCODINGS),
        (plan.constraints.input_encoding, INPUT_ENCODINGS),
    )
    for given, known in (*limits, *((x, tuple(LOSS)[1:]) for x in plan.encodings.values())):
        if given not in known:
            raise ClusterError(
                f"{name} has the encoding '{given[:40]}' in place of one of {', '.join(known)}. "
                f"{_REMEDY}"
            )
    if plan.runtimes is not None:
        return plan
    found = {host: _DESCRIBED.match(text) for host, text in plan.hosts.items()}
    return replace(plan, runtimes={host: match[1] for host, match in found.items() if match})
