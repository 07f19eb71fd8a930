"""The ways to leave some hosts of a shared machine idle, which makes the others faster.

A solver prices each host as if all the hosts that can run anything were working. So each way is a
problem of its own, and the best throughput is the best among them and the whole problem.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, combinations, product
from math import prod

from latpred.placement.machines import crowding
from latpred.placement.problem import Problem

_MOST_WAYS = 16  # all of them for four hosts on one machine


def with_idle_hosts(problem: Problem) -> tuple[list[Problem], bool]:
    """Each still has two hosts or more. The flag is false if there were too many ways to list."""
    able = problem.able_hosts
    if not crowding(problem.machines, able):
        return [], True
    total_ms = dict(zip(problem.hosts, problem.times_ms.sum(axis=0).tolist(), strict=True))
    by_machine = defaultdict(list)
    for host in sorted(able, key=lambda x: (x != problem.source, total_ms[x])):
        if host in problem.machines:
            by_machine[problem.machines[host].machine].append(host)
    groups = list(by_machine.values())
    ways: Iterable[Iterable[Sequence[str]]]
    if has_all := prod(2 ** len(hosts) - 1 for hosts in groups) <= _MOST_WAYS:
        ways = product(*map(_subsets, groups))
    else:
        ways = ([hosts[:count] for hosts in groups] for count in range(1, _MOST_WAYS + 1))
    elsewhere = [host for host in able if host not in problem.machines]
    working = ({*elsewhere, *chain(*way)} for way in ways)
    return [problem.only_on(hosts) for hosts in working if 1 < len(hosts) < len(able)], has_all


def _subsets(hosts: Sequence[str]) -> list[tuple[str, ...]]:
    return [x for count in range(1, len(hosts) + 1) for x in combinations(hosts, count)]
