"""What a pipeline costs beside its stages: sending, shared machines and radios' delays."""

import json

import pytest

import latpred
from latpred.placement.io.problem_file import problem_from_data
from latpred.profiles.target import Target

MODEL = "zoo:resnet18"


@pytest.fixture
def problem_of(tmp_path):
    def built(keys="", link="mbps = 1000", hosts="ab"):
        tables = (f'[hosts.{x}]\ndevice = "local"\n{keys.format(x)}\n' for x in hosts)
        links = (f'[[links]]\nbetween = ["a", "{x}"]\n{link}\n' for x in hosts[1:])
        (cluster := tmp_path / "lab.toml").write_text("".join(('source = "a"\n', *tables, *links)))
        saved = tmp_path / "problem.json"
        latpred.partition(MODEL, cluster, save_problem=saved, time_limit=1)
        return json.loads(saved.read_text())

    return built


def slowdowns(data, working=None):
    problem = problem_from_data(data)
    return [problem.slowdowns(working or problem.hosts).get(x, 1) for x in problem.hosts]


@pytest.fixture
def neighbours_cost_a_half(memory_profile):
    path = Target("local").folder / "profile.json"
    record = json.loads(path.read_text())
    record["slowdown"]["neighbours"] = 1.5
    path.write_text(json.dumps(record))


def test_hosts_on_one_machine_slow_each_other(neighbours_cost_a_half, problem_of):
    assert slowdowns(problem_of()) == [1.5, 1.5]
    assert slowdowns(problem_of('machine = "{}"')) == [1, 1]
    assert slowdowns(problem_of('load = "neighbours=1"')) == [1, 1]  # it is in their times
    assert slowdowns(problem_of("cores = 3")) == [1.25, 1.25]
    four = problem_of(hosts="abcd")
    assert slowdowns(four) == [3] * 4  # they take turns on two cores
    assert slowdowns(four, "ac") == [1.5, 1, 1.5, 1]


def test_a_typed_link_takes_time_from_its_ends(memory_profile, problem_of):
    crowded, roomy = (problem_of(x)["links"][0] for x in ("", "cores = 8"))
    assert crowded["send_ms_per_mb"] > 0 == roomy.get("send_ms_per_mb", 0)
    for link in (crowded, roomy):
        assert min(link[key] for key in ("send_ms", "receive_ms", "latency_ms_per_mb")) > 0
        assert link["latency_ms"] == pytest.approx(link["send_ms"] + link["receive_ms"])


def test_a_profile_of_format_1_plans_without_them(frozen_profile, problem_of):
    problem = problem_of(hosts="abcd")
    assert slowdowns(problem) == [1] * 4
    assert not any(link.get("send_ms") or link.get("latency_ms") for link in problem["links"])


@pytest.mark.parametrize(("more", "delay_ms"), [("", 35), ("latency_ms = 0", 0)])
def test_a_radio_delays_each_way(frozen_profile, problem_of, more, delay_ms):
    links = problem_of(link=f'preset = "lte"\n{more}')["links"]
    assert [link.get("latency_ms", 0) for link in links] == [delay_ms] * 2
