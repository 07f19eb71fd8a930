"""Checks the arguments of the functions that plan."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np

from latpred.errors import UsageError
from latpred.files import FilePath, path_of
from latpred.loading.models import Model
from latpred.placement.cluster import Cluster
from latpred.placement.encodings import EncodedBytes
from latpred.placement.io.tables import MAX_HOSTS
from latpred.placement.planner import Goal
from latpred.placement.preprocessing import Preprocessing
from latpred.placement.problem import Objective
from latpred.placement.request import Sampler
from latpred.placement.restrictions import Constraints
from latpred.placement.solvers.choice import solver_named
from latpred.placement.sweep import WHOLE
from latpred.predictors.statistic import Statistic, parse_statistic
from latpred.quantities import one_of, parse_duration, positive
from latpred.tensor_encodings import ENCODINGS, INPUT_ENCODINGS

_MOST_POINTS = 200
Paths = FilePath | Sequence[FilePath] | None
ChannelNumbers = str | float | Sequence[float] | None
HostRules = Mapping[str, str | Sequence[str]] | None  # hosts, by a pattern of layers' names


def constraints_of(
    pin: HostRules,
    forbid: HostRules,
    keep_input: bool,
    encoding: str | None = None,
    input_encoding: str | None = None,
    of_problem: bool = False,
) -> Constraints:
    """Check the constraints that are given beside a cluster file.

    A problem file lists the encodings that it allows, so there the flags only narrow those.
    """
    usual = -1 if of_problem else 0
    between = ENCODINGS[usual] if encoding is None else encoding
    first = INPUT_ENCODINGS[usual] if input_encoding is None else input_encoding
    return Constraints(
        tuple(_rules(pin)),
        tuple(_rules(forbid)),
        bool(keep_input),
        encoding=one_of(between, ENCODINGS, "--encoding"),
        input_encoding=one_of(first, INPUT_ENCODINGS, "--input-encoding"),
    )


def frame_paths(inputs: Paths) -> list[Path]:
    if inputs is None:
        return []
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if not isinstance(given, list | tuple):
        raise UsageError("Give the inputs as a path, or as a list of paths.")
    return [path_of(path, "frame") for path in given]


def sampler_of(inputs: Paths, stated: Preprocessing, constraints: Constraints) -> Sampler | None:
    """What measures the encoded sizes of the user's samples, if there are any."""
    paths = frame_paths(inputs)

    def sampler(model: Model, cluster: Cluster) -> tuple[EncodedBytes, tuple[str, ...]]:
        from latpred.pipeline.sample_sizes import sample_sizes

        found = sample_sizes(model, paths, stated.over(cluster.preprocessing), constraints.encoding)
        return found.encoded_bytes, found.warnings

    if not paths and stated != Preprocessing():
        raise UsageError(
            "Resizing and normalising are for samples. Add --inputs, or leave them out."
        )
    return sampler if paths else None


def _rules(given: HostRules) -> list[tuple[str, str]]:
    if not isinstance(given or {}, Mapping):
        raise UsageError("Give pins and bans as hosts by layer, as in pin={'conv*': 'camera'}.")
    return [
        (str(pattern), host)
        for pattern, hosts in (given or {}).items()
        for host in (hosts if isinstance(hosts, list | tuple) else [str(hosts)])
    ]


def statistic_of(given: str | None) -> Statistic | None:
    """Without one, each profile gives the mean if it can, and does not warn if it cannot."""
    return None if given is None else parse_statistic(given)


def goal_of(objective: str, max_cuts: int | None, time_limit: str | float, solver: str) -> Goal:
    """Check what is to be minimised, and how."""
    if max_cuts is not None and (type(max_cuts) is not int or max_cuts < 0):
        raise UsageError(f"--max-cuts cannot be {max_cuts!r}. Give a whole number from 0 up.")
    wanted: Objective = one_of(objective, get_args(Objective), "objective")
    return Goal(wanted, max_cuts, parse_duration(time_limit, "--time-limit"), solver_named(solver))


def with_requirements(
    goal: Goal,
    frame_rate: float | None,
    exits: Mapping[str, float] | None,
    deadline: str | float | None,
    upload_order: bool,
) -> Goal:
    """Check a goal's further requirements, and that they go together."""
    goal = replace(
        goal,
        frame_rate=None if frame_rate is None else positive(frame_rate, "--frame-rate"),
        exits={name: positive(x, f"The accuracy of '{name}'") for name, x in (exits or {}).items()},
        upload=upload_order,
    )
    if deadline is not None:
        deadline_s = parse_duration(deadline, "--deadline", bare_unit_s=1e-3)
        goal = replace(goal, deadline_ms=1000 * deadline_s)
    elif exits:
        raise UsageError("Exits are chosen by a deadline. Add one, as in --deadline 50ms.")
    for flag, given in {
        "--exit": exits,
        "--deadline": deadline,
        "--upload-order": upload_order,
    }.items():
        if given and (goal.objective != "latency" or goal.frame_rate):
            raise UsageError(f"{flag} is about latency. Leave out --objective and --frame-rate.")
    return goal


def sweep_values(vary: str, given: Sequence[float]) -> list[float]:
    """Check the values of a sweep."""
    values = [x.item() if isinstance(x, np.generic) else x for x in list(given)[: _MOST_POINTS + 1]]
    if not 0 < len(values) <= _MOST_POINTS:
        raise UsageError(f"A sweep takes 1 to {_MOST_POINTS} values. Change --over.")
    values = [0 if vary == "cuts" and x == 0 else positive(x, "A value of --over") for x in values]
    if vary in WHOLE and any(x % 1 or (vary == "hosts" and x > MAX_HOSTS) for x in values):
        raise UsageError(f"Give whole numbers of {vary}, and at most {MAX_HOSTS} hosts.")
    return values
