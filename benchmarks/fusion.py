"""Kernels found from detected rules, against the graph that the runtime executes."""

import argparse
import time
from collections.abc import Sequence
from typing import cast

from benchmarks.setting import clean_setting, report
from latpred.device.connection import connect
from latpred.device.runner import ExecutedKernel, Runner, TracingRunner
from latpred.fusion.rules import EvidenceKind, Rules
from latpred.fusion.search import find_kernels
from latpred.loading.models import Model, load_model
from latpred.profiler.probes.agreement import compare
from latpred.profiler.probes.detection import detect_rules
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import open_store
from latpred.profiles.target import Target

Executed = Sequence[tuple[Model, Sequence[ExecutedKernel]]]


def identical(rules: Rules, executed: Executed) -> tuple[int, int]:
    """The kernels that both have, conversions included, and the larger of the two counts."""
    same = total = 0
    for model, kernels in executed:
        found, ran = compare(find_kernels(model.graph, rules), kernels)
        same, total = same + len(found & ran), total + max(len(found), len(ran))
    return same, total


def wrongly_fused(rules: Rules, executed: Executed) -> int:
    """Kernels whose layers the runtime ran apart."""
    count = 0
    for model, kernels in executed:
        ran_in = {name: kernel for kernel in kernels for name in kernel.layers}
        found = find_kernels(model.graph, rules).kernels
        count += sum(len({ran_in.get(x.name) for x in kernel.layers}) > 1 for kernel in found)
    return count


def fused_pairs(rules: Rules) -> set[object]:
    pairs = {(rule.layout, rule.chain, rule.link) for rule in rules.fusions if len(rule.chain) == 1}
    return {*pairs, *(pattern.name for pattern in rules.patterns if pattern.collapses)}


def detect(runner: Runner, evidence: EvidenceKind) -> Rules:
    """A fresh series of measurements, so that no run borrows another's probes."""
    start = time.monotonic()
    with open_store(runner.target.folder, runner.platform, fresh=True) as store:
        rules = detect_rules(runner, store, evidence, Deadline(start + 3600))
        store.mark_profiled()
    print(f"Rules from {evidence} evidence took {time.monotonic() - start:.0f} s.")
    return rules


def report_identical(what: str, rules: Rules, executed: Executed, goal: float) -> None:
    same, total = identical(rules, executed)
    figure = f"{same} of {total}, {same / total:.1%}"
    report(f"Identical, {what}", figure, f"{goal:.0%}", same >= goal * total)


def report_timing(run: int, rules: Rules, true_rules: Rules, executed: Executed) -> None:
    report_identical(f"timing evidence, run {run}", rules, executed, 0.9)
    true, timed = fused_pairs(true_rules), fused_pairs(rules)
    print(f"Timing finds {len(timed & true)} of the {len(true)} pairs that fuse.")
    print(f"{rules.undecided_probes} of {rules.timed_probes} probes stayed undecided.")
    false = list(timed - true)
    report("Probed pairs falsely fused by timing", str(false or 0), "none", not false)
    wrong = wrongly_fused(rules, executed)
    report("Kernels of the CNNs falsely fused by timing", str(wrong), "none", not wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="independent detections by timing")
    runs = parser.parse_args().runs
    target = Target("local")
    with clean_setting() as paths:
        with connect(target) as runner:
            true_rules = detect(runner, "executed")
            inspect = cast(TracingRunner, runner).inspect
            executed = [(model, inspect(model, 600).kernels) for model in map(load_model, paths)]
        report_identical("executed evidence", true_rules, executed, 0.95)
        for run in range(1, runs + 1):
            with connect(target) as runner:  # a new process, with its memory laid out anew
                report_timing(run, detect(runner, "timing"), true_rules, executed)


if __name__ == "__main__":
    main()
