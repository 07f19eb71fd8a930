"""Kernels found from detected rules, against the graph that the runtime executes."""

import time
from collections.abc import Sequence
from typing import cast

from benchmarks.setting import clean_setting, report
from latpred.device.connection import connect
from latpred.device.runner import ExecutedKernel, TracingRunner
from latpred.fusion.rules import Rules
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


def main() -> None:
    target = Target("local")
    with clean_setting() as paths, connect(target) as runner:
        rules = {}
        with open_store(target.folder, runner.platform) as store:
            for evidence in ("executed", "timing"):
                start = time.monotonic()
                rules[evidence] = detect_rules(runner, store, evidence, Deadline(start + 3600))
                print(f"Rules from {evidence} evidence took {time.monotonic() - start:.0f} s.")
        executed = [
            (m, cast(TracingRunner, runner).inspect(m, 600).kernels) for m in map(load_model, paths)
        ]

    for evidence, goal in (("executed", 0.95), ("timing", 0.8)):
        same, total = identical(rules[evidence], executed)
        figure = f"{same} of {total}, {same / total:.1%}"
        report(f"Identical, {evidence} evidence", figure, f"{goal:.0%}", same >= goal * total)
    true, timed = fused_pairs(rules["executed"]), fused_pairs(rules["timing"])
    print(f"Timing finds {len(timed & true)} of the {len(true)} pairs that fuse.")
    false = list(timed - true)
    report("Probed pairs falsely fused by timing", str(false or 0), "none", not false)
    wrong = wrongly_fused(rules["timing"], executed)
    report("Kernels of the CNNs falsely fused by timing", str(wrong), "none", not wrong)


if __name__ == "__main__":
    main()
