"""What adaptive sampling gains over random sampling, replayed from one set of measurements.

Each way picks its networks from the same pool, so they share its noise and the machine's drift.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean

import numpy as np

from benchmarks.setting import clean_setting
from latpred.device.connection import connect
from latpred.device.runner import Visit
from latpred.fusion.rules import Rules
from latpred.fusion.search import find_kernels
from latpred.graph.structure import Array, Graph
from latpred.predictors.features import Description, describe_kernels
from latpred.predictors.kernel_model import fit_kernel_model
from latpred.profiler.adaptive_sampling import WARM_UP_NETWORKS, AdaptiveSampler
from latpred.profiler.collection import Collector
from latpred.profiler.networks.sizing import limits_for
from latpred.profiler.probes.detection import detect_rules
from latpred.profiler.samples import kernel_times
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import Role, open_store
from latpred.profiles.target import Target
from latpred.quantities import parse_duration

_SHUFFLES, _HELD_OUT_SHARE = 8, 0.25


@dataclass(frozen=True)
class _Traced:
    graph: Graph
    visits: Sequence[Visit]
    kernels: list[Description]
    times_ms: Array


def _pool(seconds: float) -> tuple[list[_Traced], Rules]:
    target, pool = Target("local"), []
    with connect(target) as runner, open_store(target.folder, runner.platform) as store:
        deadline = Deadline(time.monotonic() + seconds)
        rules = detect_rules(runner, store, "executed", deadline)
        collector = Collector(runner, store, rules, limits_for(runner), deadline, adaptive=False)
        collector.run(lambda: deadline.left_s, lambda: None, lambda health: None)
        for tally in filter(lambda tally: tally.visits, store.tallies(Role.TRAINING)):
            graph = store.graph(Role.TRAINING, tally.name)
            visits = store.visits(Role.TRAINING, tally.name)
            grouping = find_kernels(graph, rules)
            times = kernel_times(grouping, visits, [1.0] * len(visits))
            described = dict(zip(grouping.kernels, describe_kernels(grouping), strict=True))
            kernels = [described[kernel] for kernel in times]
            pool.append(_Traced(graph, visits, kernels, np.array(list(times.values()))))
    return pool, rules


def _adaptive_order(pool: Sequence[_Traced], rules: Rules) -> Iterator[_Traced]:
    by_graph = {network.graph: network for network in pool}
    sampler = AdaptiveSampler(iter(by_graph), rules)
    while True:
        network = by_graph[sampler.next_network()]
        for visit in network.visits:
            sampler.note(network.graph, visit)
        yield network


def _error(training: Sequence[_Traced], held_out: Sequence[_Traced]) -> float:
    kernels = [kernel for network in training for kernel in network.kernels]
    model = fit_kernel_model(kernels, np.concatenate([x.times_ms for x in training]))
    return 100 * fmean(
        abs(model.predict(x.kernels)[0].sum() / x.times_ms.sum() - 1) for x in held_out
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="6m", help="for measuring the pool")
    with clean_setting(("resnet18",)):
        pool, rules = _pool(parse_duration(parser.parse_args().budget, "--budget", 180))
    held, errors, sizes = round(_HELD_OUT_SHARE * len(pool)), [], []
    count = (len(pool) - held + WARM_UP_NETWORKS) // 2  # sampler looks at two for each
    for seed in range(_SHUFFLES):
        shuffled = Random(seed).sample(pool, len(pool))
        adaptive_order = _adaptive_order(shuffled[held:], rules)
        ways = shuffled[held : held + count], [next(adaptive_order) for _ in range(count)]
        errors.append([_error(training, shuffled[:held]) for training in ways])
        sizes.append([fmean(x.times_ms.sum() for x in training) for training in ways])
    (random, adaptive), gains = np.mean(errors, axis=0), -np.diff(errors)[:, 0]
    print(f"A replay: {count} networks each way, {held} held out, in {_SHUFFLES} shuffles.")
    print(f"Mean error: random {random:.2f}%, adaptive {adaptive:.2f}%.")
    print(
        f"Adaptive is better in {sum(gains > 0)}; gains from {min(gains):.2f} to {max(gains):.2f}."
    )
    print("Their networks take {:.1f} and {:.1f} ms on average.".format(*np.mean(sizes, axis=0)))


if __name__ == "__main__":
    main()
