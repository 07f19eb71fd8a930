"""A machine's memory and governor, on a stand-in for its `/sys` and `/proc`."""

import os

import pytest

from latpred.agent.measure import machine

MB = 1 << 20


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


@pytest.mark.parametrize(
    ("limit", "free_mb", "total_mb"),
    [(1000 * MB, 650, 1000), (300 * MB, 0, 300), (3000 * MB, 1500, 3000), ("max", 1500, 4000)],
)
def test_what_a_container_holds_is_not_free_but_its_cached_files_are(
    tmp_path, limit, free_mb, total_mb
):
    usage = {"anon": 300, "file": 500, "shmem": 50, "anon_thp": 100, "active_anon": 200}
    files = {
        "proc/meminfo": f"MemTotal: {4000 << 10} kB\nMemAvailable: {1500 << 10} kB",
        "sys/fs/cgroup/memory.max": limit,
        "sys/fs/cgroup/memory.stat": "\n".join(f"{x} {mb * MB}" for x, mb in usage.items()),
    }
    write(tmp_path, files)
    assert machine.memory_bytes(tmp_path) == free_mb * MB
    assert machine.total_memory_bytes(tmp_path) == total_mb * MB


def test_the_governor_is_that_of_the_cores_in_use(tmp_path, monkeypatch):
    path = "sys/devices/system/cpu/cpu{}/cpufreq/scaling_governor"
    write(tmp_path, {path.format(0): "performance", path.format(4): "powersave"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5}, raising=False)
    assert machine.governor(tmp_path) == "powersave"
