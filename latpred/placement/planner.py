"""From a model and a cluster to a plan."""

from math import isclose

from latpred.errors import ClusterError, ModelError
from latpred.graph.operators import kind_of, work_of
from latpred.graph.structure import Graph
from latpred.loading.models import Model
from latpred.placement.cluster import Cluster
from latpred.placement.cost import cost_of
from latpred.placement.lower_bound import least_latency_ms
from latpred.placement.plan import Plan
from latpred.placement.single_cut import best_cut, candidate_cuts, placement_of
from latpred.placement.units import build_problem
from latpred.predictors.library import choose_profile
from latpred.predictors.methods import predict_graph
from latpred.predictors.prediction import KernelTime


def plan_split(model: Model, cluster: Cluster) -> Plan:
    _check_shape_of(cluster)
    graph = model.graph
    if not any(map(work_of, graph.layers)):
        raise ModelError(f"{model.name}: The model computes nothing, so there is nothing to split.")
    times, bases, warnings = {}, {}, [*graph.assumptions, *graph.warnings]
    hosts_warned: dict[str, list[str]] = {}
    for name in sorted(cluster.hosts, key=lambda host: host != cluster.source):
        speed = cluster.hosts[name].speed
        if isinstance(speed, float):
            times[name], bases[name] = (
                _what_if(graph, speed),
                f"a what-if estimate, {speed:g} gflops",
            )
        else:
            prediction = predict_graph(model, choose_profile(speed, model.format), "kernel")
            times[name], bases[name] = prediction.kernels, f"predicted for {prediction.profile}"
            for text in prediction.warnings:
                hosts_warned.setdefault(text, []).append(name)
    # "This profile" could mean either host.
    warnings += [
        f"{' and '.join(hosts)}: {x}" for x, hosts in hosts_warned.items() if x not in warnings
    ]
    problem = build_problem(graph, cluster, times)
    candidates = candidate_cuts(problem)
    cut = best_cut(problem, candidates)
    placement = placement_of(problem, cut)
    cost, bound = cost_of(problem, placement), least_latency_ms(problem)
    optimal = isclose(bound, cost.latency_ms, rel_tol=1e-9, abs_tol=1e-8 * len(problem.units))
    return Plan(
        model=model.name,
        model_sha256=model.sha256(),
        shapes={tensor.name: tensor.shape for tensor in graph.inputs},
        objective="latency",
        hosts=bases,
        units={unit.name: unit.layers for unit in problem.units},
        placement=placement,
        latency_ms=cost.latency_ms,
        period_ms=cost.period_ms,
        optimal=optimal,
        lower_bound=cost.latency_ms if optimal else bound,
        cut=cut,
        candidates=tuple(candidates),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _check_shape_of(cluster: Cluster) -> None:
    if len(cluster.hosts) != 2:
        raise ClusterError(
            f"The cluster has {len(cluster.hosts)} host(s), and latpred splits between two. "
            "List one device and one server."
        )
    if not cluster.links:
        first, second = cluster.hosts
        raise ClusterError(f"No link joins '{first}' and '{second}'. Add a [[links]] table.")


def _what_if(graph: Graph, gflops: float) -> tuple[KernelTime, ...]:
    return tuple(
        KernelTime(kind_of(layer), (layer.name,), work_of(layer) / (gflops * 1e6), estimated=True)
        for layer in graph.layers
    )
