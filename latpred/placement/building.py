"""Builds the problem of a model on a cluster, and records where its times come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from latpred.errors import ClusterError, ModelError, some_of
from latpred.graph.operators import macs_of
from latpred.loading.decoders import token_step
from latpred.loading.models import Model
from latpred.placement.cluster import Cluster
from latpred.placement.conversation import (
    UNCUTTABLE,
    Conversation,
    PricedStep,
    check_for_decoder,
    conversation_of,
    decoder_warnings,
)
from latpred.placement.encodings import (
    COMPRESSED,
    EncodedBytes,
    allowing,
    most_loss,
    possible_encodings,
)
from latpred.placement.host_times import HostTimes, LoadReader, times_on
from latpred.placement.overheads import with_overheads
from latpred.placement.peak_memory import HostMemory, within_peaks
from latpred.placement.problem import Encodings, Problem
from latpred.placement.raw_input import (
    NO_OPERATORS_WARNING,
    input_tensors,
    raw_tensors,
    raw_warnings,
)
from latpred.placement.restrictions import NO_CONSTRAINTS, Constraints, restricted
from latpred.placement.units import problem_of_kernels
from latpred.predictors.statistic import STATISTIC_NAMES, STATISTICS, Statistic
from latpred.profiles.profile import Profile
from latpred.profiles.target import Target


@dataclass(frozen=True)
class BuiltProblem:
    problem: Problem
    bases: Mapping[str, str]  # by host, the source first
    uncertainties: Mapping[str, float] = field(default_factory=dict)  # of predicted hosts
    warnings: tuple[str, ...] = ()
    model: Model | None = None
    targets: Mapping[str, Target] = field(default_factory=dict)  # of the hosts with a profile
    constraints: Constraints = field(default_factory=Constraints)
    raw: frozenset[str] = frozenset()  # the tensors that must stay on the source
    statistic: Statistic | None = None  # of the predicted times
    memories: Mapping[str, HostMemory] = field(default_factory=dict)
    other_statistics: Mapping[str, Statistic] = field(default_factory=dict)  # by host
    encodings: Encodings = field(default_factory=dict)  # also those that are not allowed
    encoded_bytes: EncodedBytes = field(default_factory=dict)
    profiles: Mapping[str, Profile] = field(default_factory=dict, compare=False)  # by host
    conversation: Conversation | None = None  # of a language model. `problem` is then a token's

    @property
    def values(self) -> dict[str, float]:
        inputs = self.model.graph.inputs if self.model else ()
        return {x.name: x.value.item(0) for x in inputs if x.value is not None and x.elements}


def given_problem(problem: Problem, constraints: Constraints) -> BuiltProblem:
    """Apply constraints to a problem that has no model."""
    hosts = sorted(problem.hosts, key=lambda host: host != problem.source)
    senders = {problem.source, *(receiver for _, receiver in problem.links)}
    warnings = [
        f"No link leads to '{host}', so it gets no data." for host in hosts if host not in senders
    ]
    bases = dict.fromkeys(hosts, "the problem's own times")
    raw = input_tensors(problem) if constraints.keep_input else frozenset()
    warnings += [NO_OPERATORS_WARNING] * constraints.keep_input
    problem = restricted(problem, constraints.pin, constraints.forbid, raw)
    problem = allowing(problem, problem.encodings, constraints.encoding, constraints.input_encoding)
    between, first = most_loss(problem)
    constraints = replace(constraints, encoding=between, input_encoding=first)
    return BuiltProblem(problem, bases, {}, tuple(warnings), constraints=constraints, raw=raw)


def build_problem(
    model: Model,
    cluster: Cluster,
    constraints: Constraints = NO_CONSTRAINTS,
    method: str = "kernel",
    read_load: LoadReader | None = None,
    statistic: Statistic | None = None,
    *,
    encoded_bytes: EncodedBytes | None = None,
) -> BuiltProblem:
    """The problem of placing a model on a cluster, with every constraint applied.

    `encoded_bytes` has sizes from samples, by tensor and encoding. The others are estimated.
    """
    model, hosts = model.as_staged(), cluster.hosts
    graph, conversation = model.graph, None
    settings = method, cache(read_load) if read_load else None, statistic
    if not any(map(macs_of, graph.layers)):
        raise ModelError(f"{model.name}: The model computes nothing, so there is nothing to split.")
    if graph.step:
        check_for_decoder(cluster, constraints)
    problem, times = _priced(model, cluster, *settings)
    host_warnings = {name: own.warnings for name, own in times.items()}
    raw = raw_tensors(graph) if cluster.keeps_input or constraints.keep_input else frozenset()
    own_warnings = [*graph.cautions, *graph.warnings, *graph.assumptions]
    own_warnings += raw_warnings(graph, raw)
    if graph.step:
        prompt = PricedStep(graph, problem, times)
        problem, times = _priced(token := token_step(model), cluster, *settings)
        problem, conversation = conversation_of(prompt, PricedStep(token.graph, problem, times))
        host_warnings = {x: (*own.warnings, *host_warnings[x]) for x, own in times.items()}
        own_warnings += decoder_warnings(problem, cluster)
        raw = frozenset(x for unit in problem.units for x in unit.inputs if raw)
    pins = [(pattern, name) for name, host in hosts.items() for pattern in host.pinned]
    bans = [(pattern, name) for name, host in hosts.items() for pattern in host.forbidden]
    try:
        problem = restricted(problem, [*pins, *constraints.pin], [*bans, *constraints.forbid], raw)
    except ClusterError as error:
        if conversation and len(problem.units) == 1:  # the rules may name blocks that it lacks
            raise ClusterError(f"{error} {UNCUTTABLE}") from None
        raise
    memories = {name: own.memory for name, own in times.items() if own.memory and not conversation}
    problem = within_peaks(problem, [memories])
    coding_ms = {name: own.coding_ms for name, own in times.items()}
    sampled = encoded_bytes or {}
    encodings = {} if conversation else possible_encodings(graph, problem, coding_ms, sampled)
    problem = allowing(problem, encodings, constraints.encoding, constraints.input_encoding)
    # An estimate has one statistic, whichever is asked for, so it does not name the plan's.
    answered = {own.statistic for own in times.values() if own.statistic}
    wanted: Statistic = statistic or "mean"
    statistic = wanted if wanted in answered else max(answered, key=STATISTICS.index, default=None)
    own_warnings += _encoding_warnings(problem, constraints, bool(encoded_bytes))
    warned: dict[str, list[str]] = {}  # "this profile" could mean any host
    for name, texts in host_warnings.items():
        for text in dict.fromkeys(texts):
            warned.setdefault(text, []).append(name)
    warnings = [
        f"{' and '.join(x) if len(x) < 3 else some_of(x)}: {text}"
        for text, x in warned.items()
        if text not in own_warnings
    ]
    return BuiltProblem(
        problem,
        {name: _basis(own, statistic) for name, own in times.items()},
        {name: own.uncertainty for name, own in times.items() if own.uncertainty},
        tuple(dict.fromkeys((*own_warnings, *warnings))),
        model,
        {name: own.target for name, own in times.items() if own.target},
        constraints,
        raw,
        statistic,
        memories,
        {
            x: own.statistic
            for x, own in times.items()
            if own.statistic and own.statistic != statistic
        },
        encodings=encodings,
        encoded_bytes=sampled,
        profiles={name: own.profile for name, own in times.items() if own.profile},
        conversation=conversation,
    )


def _priced(
    model: Model,
    cluster: Cluster,
    method: str,
    read_load: LoadReader | None,
    statistic: Statistic | None,
) -> tuple[Problem, dict[str, HostTimes]]:
    """The problem of one run without constraints, and the hosts' times in it."""
    graph, hosts = model.graph, cluster.hosts
    predict = cache(lambda host: times_on(host, model, method, read_load, statistic))
    times: dict[str, HostTimes] = {  # hosts that differ only in how they are reached share theirs
        x: predict(replace(hosts[x], worker=None, address=None, port=None))
        for x in sorted(hosts, key=cluster.source.__ne__)
    }
    problem = problem_of_kernels(graph, cluster, {name: own.kernels for name, own in times.items()})
    power_mw = {x: mw for x in times if (mw := hosts[x].power_mw or times[x].power_mw)}
    cut_ms = {
        x: own.cut_ms if (given := hosts[x].cut_ms) is None else given for x, own in times.items()
    }
    # A radio's energy alone would make computing look free.
    silent = {
        route: replace(x, send_mw=None, receive_mw=None) for route, x in cluster.links.items()
    }
    problem = replace(
        problem,
        links=cluster.links if power_mw else silent,
        power_mw=power_mw,
        cut_ms={name: ms for name, ms in cut_ms.items() if ms},
    )
    return with_overheads(problem, cluster, times), times


def _encoding_warnings(problem: Problem, asked: Constraints, has_samples: bool) -> list[str]:
    between, first = most_loss(problem)
    warnings = []
    if asked.input_encoding != "raw" == first:
        warnings.append(
            f"--input-encoding {asked.input_encoding} changes nothing, since no input is an image "
            "that it would make smaller."
        )
    if not has_samples and (guessed := [x for x in COMPRESSED if x in (between, first)]):
        warnings.append(
            f"The sizes of {' and '.join(guessed)} tensors are estimates. Give --inputs to take "
            "them from your own samples."
        )
    return warnings


def _basis(times: HostTimes, statistic: Statistic | None) -> str:
    if times.statistic is None or times.statistic == statistic:
        return times.basis
    return f"{times.basis}, its {STATISTIC_NAMES[times.statistic]}"
