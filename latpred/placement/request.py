"""A partition request: a model and its hosts, or a given problem, with the constraints on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from latpred.errors import UsageError
from latpred.files import FilePath, path_of
from latpred.formats.options import Shapes, Values, input_options
from latpred.loading.models import Model, ModelLike, load_model
from latpred.placement.building import BuiltProblem, build_problem, given_problem
from latpred.placement.cluster import Cluster, parse_host, parse_power, two_host_cluster
from latpred.placement.encodings import EncodedBytes
from latpred.placement.host_times import LoadReader
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.io.problem_file import problem_from_data, read_problem
from latpred.placement.problem import Problem
from latpred.placement.restrictions import NO_CONSTRAINTS, Constraints
from latpred.predictors.statistic import Statistic
from latpred.profiles.methods import check_method

Sampler = Callable[[Model, Cluster], tuple[EncodedBytes, tuple[str, ...]]]  # with its warnings


@dataclass(frozen=True)
class PartitionRequest:
    """What is to be placed, and where it may go. `latpred.partition` documents the fields."""

    model: "ModelLike | None"
    cluster: FilePath | None
    problem: FilePath | Mapping[str, Any] | None = None
    device: str | None = None
    server: str | None = None
    link: str | None = None
    runtime: str | None = None
    provider: str | None = None
    threads: int | None = None
    method: str | None = None
    power: str | float | None = None
    load: str | float | None = None
    shapes: Shapes = None
    values: Values = None
    constraints: Constraints = NO_CONSTRAINTS
    statistic: Statistic | None = None
    signature: str | None = None
    sampler: Sampler | None = None
    prompt_tokens: int | None = None
    context_tokens: int | None = None
    precision: str | None = None

    def build(self, read_load: LoadReader) -> BuiltProblem:
        """Load the model and the hosts, or read the given problem."""
        if self.problem is not None:
            return given_problem(self._given(self.problem), self.constraints)
        if self.model is None:
            raise UsageError("There is nothing to place. Give a model, or --problem FILE.")
        check_method(method := self.method or "kernel")
        cluster = self._cluster()
        model = self._model(self.model)
        sizes, warnings = self.sampler(model, cluster) if self.sampler else ({}, ())
        settings = self.constraints, method, read_load, self.statistic
        built = build_problem(model, cluster, *settings, encoded_bytes=sizes)
        return replace(built, warnings=(*built.warnings, *warnings))

    def _model(self, given: ModelLike) -> Model:
        options = input_options(
            self.shapes,
            self.values,
            self.signature,
            prompt_tokens=self.prompt_tokens,
            context_tokens=self.context_tokens,
            precision=self.precision,
        )
        model = load_model(given, options)
        if options.precision and (model.original is not None or not model.graph.step):
            raise UsageError(
                "Here --precision is for a language model's config.json or zoo name. Leave it out, "
                "and name a file that has that precision."
            )
        if model.graph.step and self.sampler:
            raise UsageError("Leave out --inputs: a language model's sizes follow from its tokens.")
        return model

    def _given(self, given: FilePath | Mapping[str, Any]) -> Problem:
        allowed = ("problem", "constraints")
        if any(x not in (None, {}) for name, x in vars(self).items() if name not in allowed):
            raise UsageError(
                "A problem has its own hosts and times. Give --problem without a model, a cluster "
                "or the flags that describe them, such as --inputs."
            )
        is_data = isinstance(given, Mapping)
        return problem_from_data(given) if is_data else read_problem(path_of(given, "problem"))

    def _cluster(self) -> Cluster:
        device, server, link = self.device, self.server, self.link
        target = self.runtime, self.provider, self.threads
        flags = (device, server, link, *target, self.power, self.load)
        if self.cluster is not None and all(flag is None for flag in flags):
            return read_cluster(path_of(self.cluster, "cluster"))
        if self.cluster is None and device is not None and server is not None and link is not None:
            power_mw = None if self.power is None else parse_power(self.power)
            near, far = (parse_host(name, *target) for name in (device, server))
            return two_host_cluster(
                replace(near, power_mw=power_mw), replace(far, load=self.load), link
            )
        raise UsageError(
            "Give either --cluster FILE alone, or all of --device, --server and --link, "
            "as in --device 5gflops --server local --link wifi."
        )
