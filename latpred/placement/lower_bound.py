"""The least latency of any placement on two hosts, memory aside: a minimum s–t cut."""

from collections import defaultdict

import networkx as nx

from latpred.placement.problem import Problem

_STEPS_PER_MS = 10**9  # integer capacities keep the flow exact; rounding down keeps it a bound


def least_latency_ms(problem: Problem) -> float:
    device, server = problem.two_hosts()
    # Units are numbered from 0. Those that stay on the side of `home` run on the device.
    home, away = -1, -2
    network = nx.DiGraph()
    network.add_nodes_from((home, away))
    made_by, readers = {}, defaultdict(set)
    for index, unit in enumerate(problem.units):
        network.add_edge(home, index, capacity=int(unit.ms[server] * _STEPS_PER_MS))
        network.add_edge(index, away, capacity=int(unit.ms[device] * _STEPS_PER_MS))
        made_by.update(dict.fromkeys(unit.outputs, index))
        for tensor in unit.inputs:
            readers[tensor].add(index)
    for tensor in problem.outputs:
        readers[tensor].add(home if problem.sink == device else away)
    for tensor, needing in readers.items():
        # A helper node for each direction charges a tensor once, however many read it.
        maker, size = made_by.get(tensor, home), problem.tensors[tensor]
        up_ms = problem.links[device, server].transfer_ms(size)
        down_ms = problem.links[server, device].transfer_ms(size)
        network.add_edge(maker, ("up", tensor), capacity=int(up_ms * _STEPS_PER_MS))
        network.add_edge(("down", tensor), maker, capacity=int(down_ms * _STEPS_PER_MS))
        network.add_edges_from((("up", tensor), reader) for reader in needing)
        network.add_edges_from((reader, ("down", tensor)) for reader in needing)
    flow = nx.maximum_flow_value(network, home, away)
    return float(flow / _STEPS_PER_MS)
