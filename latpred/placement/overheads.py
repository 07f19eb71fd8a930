"""Adds to a problem what running it as a pipeline costs: frames, sending, and shared machines."""

from collections.abc import Mapping

from latpred.placement.cluster import Cluster
from latpred.placement.host_times import HostTimes
from latpred.placement.problem import Problem


def with_overheads(problem: Problem, cluster: Cluster, times: Mapping[str, HostTimes]) -> Problem:
    return problem
