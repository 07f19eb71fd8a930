"""Adds to a problem what running it as a pipeline costs: frames, sending, and shared machines."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from latpred.placement.cluster import Cluster, Host
from latpred.placement.host_times import HostTimes
from latpred.placement.machines import Machines, MachineShare, busy_threads
from latpred.placement.problem import Link, Problem
from latpred.predictors.handling import SizedCost
from latpred.profiles.profile import Profile


def machines_of(hosts: Mapping[str, Host], profiles: Mapping[str, Profile]) -> Machines:
    """For the hosts whose machine's cores are known."""
    machines = defaultdict(list)
    for name in profiles:
        machines[hosts[name].machine_key(name)].append(name)
    found = {}
    for machine, names in machines.items():
        records = {name: profiles[name].record for name in names}
        known = [hosts[x].cores for x in names]
        known += [x.conditions.setup.cores for x in records.values() if x.conditions]
        if (cores := next(filter(None, known), None)) is None:
            continue
        for name, record in records.items():
            is_stated = "neighbours" in str(hosts[name].load).lower()  # so it is in the times
            beside = record.slowdown.neighbours if record.slowdown and not is_stated else None
            threads = record.target.threads or 1
            found[name] = MachineShare(machine, cores, threads, max(beside or 1.0, 1.0))
    return found


def with_overheads(problem: Problem, cluster: Cluster, times: Mapping[str, HostTimes]) -> Problem:
    """A host whose times are given has none, and nor has one with a profile of format 1."""
    profiles = {
        name: own.profile
        for name, own in times.items()
        if own.profile and (own.profile.record.slowdown or own.profile.record.fit)
    }
    machines = machines_of(cluster.hosts, profiles)
    threads = busy_threads(machines, machines)
    alone, streaming = (
        defaultdict[str, SizedCost](SizedCost),
        defaultdict[str, SizedCost](SizedCost),
    )
    for name in profiles:
        handling, model_ms = times[name].handling, _model_ms(problem, name)
        alone[name], cost = handling.tensor(model_ms, is_alone=True), handling.tensor(model_ms)
        # Another core can encrypt, but only one thread of a worker runs Python at a time.
        is_full = name in machines and threads[machines[name].machine] >= machines[name].cores
        streaming[name] = cost if is_full else SizedCost(cost.each_ms)

    def priced(sender: str, receiver: str, link: Link) -> Link:
        if profiles.keys().isdisjoint((sender, receiver)):
            return link
        ends_ms = alone[sender].each_ms + alone[receiver].each_ms
        if link.send_ms is not None:  # a measured link's times include its ends'
            link = replace(link, latency_ms=max(link.latency_ms, ends_ms))
        else:
            link = replace(
                link,
                latency_ms=link.latency_ms + ends_ms,
                latency_ms_per_mb=alone[sender].ms_per_mb + alone[receiver].ms_per_mb,
                send_ms_per_mb=streaming[sender].ms_per_mb,
                receive_ms_per_mb=streaming[receiver].ms_per_mb,
            )
        return replace(  # it was measured with no model to take the caches
            link,
            send_ms=max(link.send_ms or 0, streaming[sender].each_ms),
            receive_ms=max(link.receive_ms or 0, streaming[receiver].each_ms),
        )

    return replace(
        problem,
        links={route: priced(*route, link) for route, link in problem.links.items()},
        machines={name: x for name, x in machines.items() if threads[x.machine] > x.threads},
    )


def with_frame_costs(problem: Problem, profiles: Mapping[str, Profile]) -> Problem:
    """For latpred's own workers, which take each frame in and hand its results back."""
    units = list(problem.units)
    half_ms = {x: own.handling.frame_ms(_model_ms(problem, x)) / 2 for x, own in profiles.items()}
    for end in (0, -1):
        times_ms = {host: ms + half_ms.get(host, 0) for host, ms in units[end].ms.items()}
        units[end] = replace(units[end], ms=times_ms)
    return replace(problem, units=tuple(units))


def _model_ms(problem: Problem, host: str) -> float:
    return sum(unit.ms.get(host, 0) for unit in problem.units)
