"""The solvers against the best known answers, against a plain HiGHS model, and at scale."""

import csv
import math
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations, pairwise, permutations, product
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

from benchmarks.setting import SHARED_MODELS, clean_setting, report, run_latpred
from latpred.formats.options import InputOptions
from latpred.loading.models import load_model
from latpred.placement.building import build_problem
from latpred.placement.cluster import Host, two_host_cluster
from latpred.placement.io.problem_file import read_problem
from latpred.placement.planner import Goal, make_plan
from latpred.placement.problem import Link, Objective, Problem, Unit
from latpred.placement.solvers.choice import solve
from latpred.placement.solvers.integer_program import Program
from latpred.profiles.target import TargetQuery

Result = TypeVar("Result")
_PROBLEMS = SHARED_MODELS.parent / "problems"
_MOST_SECONDS = {("yolov2_4_hosts", 3): 0.1, ("yolov2_6_hosts", 5): 2}


def _timed(job: Callable[[], Result], turns: int = 1) -> tuple[Result, float]:
    seconds = []
    for _ in range(turns):
        start = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def _plain_highs(problem: Problem, max_cuts: int) -> float:
    """The textbook model: a variable for each unit on each host, and each tensor on each link."""
    program, hosts = Program(), problem.hosts
    period = program.variable(math.inf)
    runs = [{host: program.variable(whole=True) for host in hosts} for _ in problem.units]
    at_source, at_sink = {problem.source: program.one}, {problem.sink: program.one}
    made = {t: on for unit, on in zip(problem.units, runs, strict=True) for t in unit.outputs}
    needs = [(t, on) for unit, on in zip(problem.units, runs, strict=True) for t in unit.inputs]
    sent = {key: program.variable() for key in product(problem.tensors, problem.links)}
    for on in runs:
        program.require(dict.fromkeys(on.values(), 1), 1, 1)
    for host in hosts:
        load = {on[host]: unit.ms[host] for unit, on in zip(problem.units, runs, strict=True)}
        program.require({**load, period: -1}, high=0)
    for (sender, receiver), link in problem.links.items():
        for tensor, reader in (*needs, *((t, at_sink) for t in problem.outputs)):
            maker = made.get(tensor, at_source)
            if sender in maker and receiver in reader:
                crosses = sent[tensor, (sender, receiver)]
                program.require({maker[sender]: 1, reader[receiver]: 1, crosses: -1}, high=1)
        load = {sent[t, (sender, receiver)]: link.busy_ms(n) for t, n in problem.tensors.items()}
        program.require({**load, period: -1}, high=0)
    cuts = [program.variable() for _ in runs[1:]]
    for cut, (earlier, later) in zip(cuts, pairwise(runs), strict=True):
        for host in hosts:
            program.require({earlier[host]: 1, later[host]: -1, cut: -1}, high=0)
    program.require(dict.fromkeys(cuts, 1), high=max_cuts)
    return program.minimise({period: 1}, 60, 1000).bound


def best_known() -> None:
    with (_PROBLEMS / "best_known.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        name, known = row["problem"], float(row["period_ms"])
        problem, cuts = read_problem(_PROBLEMS / f"{name}.json"), row["max_cuts"]
        job = partial(solve, problem, "throughput", int(cuts) if cuts else None)
        search, seconds = _timed(job, 3 if cuts else 1)
        figure = f"{search.value:.3f} ms in {seconds:.3f} s, "
        if not cuts:
            gap = 1 - search.bound / search.value
            figure += f"{search.value / known - 1:+.2%}, gap {gap:.2%}, {search.cuts} cuts"
            report(name, figure, f"{known} + 0.5%", search.value <= 1.005 * known and seconds <= 10)
            continue
        most_s = _MOST_SECONDS.get((name, int(cuts)), math.inf)
        is_met = search.is_proven and abs(search.value - known) < 1e-3 and seconds <= most_s
        report(f"{name}, {cuts} cuts", figure + "proven" * search.is_proven, str(known), is_met)
        bound, plain_s = _timed(partial(_plain_highs, problem, int(cuts)))
        figure = f"bound {bound:.3f} in {plain_s:.2f} s, {plain_s / seconds:.0f} times as long"
        report("  plain HiGHS, for at most 60 s", figure, "20 times", plain_s >= 20 * seconds)


def two_hosts() -> None:
    names = tuple(x.name.removesuffix(".onnx.xz") for x in (SHARED_MODELS / "skeletons").iterdir())
    hosts = Host(TargetQuery.parse("pi4")), Host(TargetQuery.parse("amd-epyc", "onnxruntime"))
    slowest, exact = (0.0, ""), True
    with clean_setting(names) as paths:
        for path in paths:
            model = load_model(path, _options_for(path.stem))
            built = replace(build_problem(model, two_host_cluster(*hosts, "wifi")), model=None)
            times = []
            for mbps in (0.5, 2, 10, 50, 1000):
                problem = replace(
                    built.problem, links=dict.fromkeys(built.problem.links, Link(mbps))
                )
                plan, seconds = _timed(
                    partial(make_plan, replace(built, problem=problem), Goal(solver="exact")), 2
                )
                exact &= plan.optimal
                times.append(seconds)
            slowest = max(slowest, (max(times), path.stem))
            if path.stem == "resnet50":
                figure = f"{max(times) * 1000:.1f} ms at most"
                report(
                    "Planning ResNet-50 for a new bandwidth", figure, "20 ms", max(times) <= 0.02
                )
    figure = f"{'all' if exact else 'NOT all'} exact, {slowest[0]:.2f} s at most ({slowest[1]})"
    report(f"Two hosts, {len(names)} models", figure, "exact, in 1 s", exact and slowest[0] <= 1)


def _options_for(name: str) -> InputOptions:
    return InputOptions(
        {"input_ids": (1, 128)} if name == "bert_mini.dynamic" else {}, must_apply=False
    )


def at_scale(count: int = 5000, host_count: int = 16) -> None:
    random = Random(0)
    speeds = {f"host{index}": random.uniform(0.5, 4) for index in range(host_count)}
    units = []
    for index in range(count):
        macs, skip = random.lognormvariate(0, 1), max(index - random.randint(1, 8), 0)
        inputs = (f"t{index}", f"t{skip}")[: 1 + (random.random() < 0.3)]
        ms = {host: macs / speed * random.uniform(0.8, 1.25) for host, speed in speeds.items()}
        units.append(Unit(f"u{index}", ms, inputs, (f"t{index + 1}",), {f"w{index}": 10**6}))
    problem = Problem(
        memory_bytes=dict.fromkeys(speeds, 1e9),
        links={route: Link(random.choice([100, 1000]), 0.5) for route in permutations(speeds, 2)},
        units=tuple(units),
        tensors={f"t{index}": round(random.lognormvariate(12, 1)) for index in range(count + 1)},
        outputs=(f"t{count}",),
        source="host0",
        sink="host0",
    )
    objectives: tuple[Objective, ...] = ("throughput", "latency")
    for objective in objectives:
        search, seconds = _timed(partial(solve, problem, objective))
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        figure = f"gap {1 - search.bound / search.value:.1%} in {seconds:.1f} s, {megabytes:.0f} MB"
        is_met = seconds <= 10 and megabytes < 1000
        report(f"{count} units on {host_count} hosts, {objective}", figure, "10 s, 1 GB", is_met)


def long_chain(count: int = 20_000, host_count: int = 64) -> None:
    """The whole command, with reading the files."""
    random = Random(0)
    speeds = {f"host{index}": random.uniform(1, 4) for index in range(host_count)}
    ends = [helper.make_tensor_value_info(f"t{x}", TensorProto.FLOAT, [16, 64]) for x in (0, count)]
    nodes = [
        helper.make_node("MatMul", [f"t{x}", "w"], [f"t{x + 1}"], f"l{x}") for x in range(count)
    ]
    weight = numpy_helper.from_array(np.eye(64, dtype=np.float32), "w")
    lines = ['source = "host0"', *(f"[hosts.{x}]\ngflops = {y}" for x, y in speeds.items())]
    lines += [f"[[links]]\nbetween = {[a, b]}\nmbps = 1000" for a, b in combinations(speeds, 2)]
    with TemporaryDirectory() as folder:
        model, cluster, problem = (Path(folder, x) for x in ("a.onnx", "a.toml", "a.json"))
        save(
            helper.make_model(helper.make_graph(nodes, "chain", ends[:1], ends[1:], [weight])),
            model,
        )
        cluster.write_text("\n".join(lines))
        forms = {"model": (model, "--cluster", cluster), "problem": ("--problem", problem)}
        run_latpred("partition", *forms["model"], "--time-limit", "1s", "--save-problem", problem)
        for form, objective in product(forms, ("latency", "throughput")):
            asked = "partition", *forms[form], "--objective", objective, "--time-limit", "2s"
            (plan,), seconds = _timed(partial(run_latpred, *asked))
            what = f"A {form} of {count} layers on {host_count} hosts in 2 s, {objective}"
            figure, is_met = f"gap {plan['gap']:.1%} in {seconds:.1f} s", plan["gap"] <= 0.1
            report(what, figure, "10%, 6 s with loading", is_met and seconds <= 6)


if __name__ == "__main__":
    long_chain()
    if sys.argv[1:] != ["--only", "chain"]:
        at_scale()
        two_hosts()
        best_known()
