"""One kind of core for a profile, on a stand-in for a machine's `/sys` and `/proc`."""

import os

import pytest

from latpred.agent.measure.core_kinds import keep_to_one_kind
from latpred.agent.server import AgentServer

RK3399 = {"parts": ["0xd03"] * 4 + ["0xd08"] * 2, "cpu_capacity": [381] * 4 + [1024] * 2}
HYBRID = {"khz": [4700, 4900, 4700, 4400, 4400], "performance": "0-1,2"}


def stand_in(root, parts=None, cpu_capacity=(), khz=(), performance=None):
    files = {"sys/devices/cpu_core/cpus": performance} if performance else {}
    facts = [f"CPU part\t: {x}" for x in parts] if parts else ["model name\t: Chip"] * len(khz)
    files["proc/cpuinfo"] = "".join(f"processor\t: {i}\n{x}\n\n" for i, x in enumerate(facts))
    for name, values in (("cpu_capacity", cpu_capacity), ("cpufreq/cpuinfo_max_freq", khz)):
        files |= {f"sys/devices/system/cpu/cpu{i}/{name}": x for i, x in enumerate(values)}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return set(range(len(facts)))


@pytest.fixture
def allowed(monkeypatch):
    """The process's cores."""
    state = {}
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: state["cores"], raising=False)
    monkeypatch.setattr(
        os, "sched_setaffinity", lambda _, x: state.update(cores=set(x)), raising=False
    )
    return state


@pytest.mark.parametrize(
    ("machine", "threads", "cores", "name"),
    [
        (RK3399, 1, {4, 5}, "ARM Cortex-A72 (fastest cores)"),
        (RK3399, 3, {0, 1, 2, 3}, "ARM Cortex-A53 (slowest cores)"),
        (RK3399, 5, {0, 1, 2, 3, 4, 5}, "ARM Cortex-A53 and Cortex-A72"),
        ({"parts": RK3399["parts"]}, 2, {4, 5}, "ARM Cortex-A72 (fastest cores)"),
        (HYBRID, 2, {0, 1, 2}, "Chip (fastest cores)"),
        ({"khz": [3000, 2400, 2400, 1800]}, 2, {1, 2}, "Chip (cores of speed rank 2)"),
        ({"khz": [4700, 4900, 4700, 5000]}, 1, {0, 1, 2, 3}, "Chip"),
        ({"parts": ["0xd08"] * 4, "cpu_capacity": [1024] * 4}, 8, {0, 1, 2, 3}, "ARM Cortex-A72"),
    ],
)
def test_the_fastest_kind_with_enough_cores_is_used_and_named(
    tmp_path, allowed, machine, threads, cores, name
):
    allowed["cores"] = stand_in(tmp_path, **machine)
    choice, cpu = keep_to_one_kind(threads, tmp_path)
    assert (allowed["cores"], cpu, choice.is_mixed) == (cores, name, threads == 5)


def test_a_process_that_may_use_only_slow_cores_is_named_for_them(tmp_path, allowed):
    stand_in(tmp_path, **RK3399)
    allowed["cores"] = {0, 1}
    assert keep_to_one_kind(1, tmp_path)[1] == "ARM Cortex-A53 (slowest cores)"
    assert allowed["cores"] == {0, 1}


@pytest.mark.parametrize(("every_core", "cores"), [(False, 2), (True, 6)])
def test_only_a_workers_agent_keeps_every_core(tmp_path, allowed, monkeypatch, every_core, cores):
    allowed["cores"] = stand_in(tmp_path, **RK3399)
    monkeypatch.setattr(keep_to_one_kind, "__defaults__", (tmp_path,))
    hello = {"runtime": "onnxruntime", "provider": "cpu", "threads": 2, "every_core": every_core}
    greeting = AgentServer(hello, tmp_path).describe()
    assert greeting["machine"]["cores"] == len(allowed["cores"]) == cores
    assert greeting["leaves_out_cores"] != every_core
