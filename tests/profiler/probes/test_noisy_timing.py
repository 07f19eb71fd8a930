"""Timing must give the right rules on a noisy device, and say how sure it is."""

from dataclasses import replace
from random import Random

import pytest
from pydantic import TypeAdapter

from latpred.device.runner import Visit
from latpred.fusion.conditions import learn_condition, learn_despite_error
from latpred.fusion.listing import list_rules
from latpred.fusion.rules import Rules
from latpred.graph.builder import GraphBuilder
from latpred.profiler.probes import detection, sequential_test
from latpred.profiler.probes.graphs import declared
from latpred.profiler.probes.sequential_test import SequentialTest
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import Role, open_store
from tests.profiler.probes.test_detection import (
    KNOWN_LAYOUTS,
    NO_LIMIT,
    detect,
    fused,
    known_fusions,
    layouts,
)
from tests.simulated_device import SimulatedDevice


class NoisyDevice(SimulatedDevice):
    """Each load places a graph anew, and during one call in three a neighbour is busy."""

    def __init__(self):
        super().__init__()
        self._noise = Random(1)
        self.turns = 0

    def time_each(self, graphs, turns, effort, timeout_s):
        calm, noise = super().time_each(graphs, turns, effort, timeout_s), self._noise
        self.turns += turns * len(graphs)
        busy = 1.5 if noise.random() < 1 / 3 else 0.03
        times = [
            tuple(ms * placement * noise.uniform(1, 1 + busy) for ms in times)
            for times in calm.times_ms
            for placement in [noise.gauss(1, 0.01)]
        ]
        return replace(calm, times_ms=tuple(times))


@pytest.fixture
def few_probes(monkeypatch):
    monkeypatch.setitem(declared(), "heads", {"image": ["Conv"]})
    kinds = ("Conv", "Sum", "MaxPool", "Softmax", "Relu", "Tanh", "Sigmoid", "Add", "Pad")
    kinds += ("BatchNormalization", "Identity")
    monkeypatch.setitem(declared(), "steps", {kind: declared()["steps"][kind] for kind in kinds})
    monkeypatch.setitem(declared(), "patterns", {})
    followers = ["Relu", "Tanh", "Sigmoid", "Add", "BatchNormalization"]
    chains = {"followers": followers, "telltales": ["Relu", "Add", "BatchNormalization"]}
    chains |= {"leaders": {"Pad": ["Conv"]}, "removable": ["Identity"]}
    monkeypatch.setitem(declared(), "chains", declared()["chains"] | chains)
    monkeypatch.setitem(declared()["timing"], "repeats", 4)


def are_right(rules):
    """A chain that noise kept apart from its twin only repeats that one's rules."""
    found = {rule for rule in fused(rules) if "BatchNormalization" not in rule[:-2]}
    return found == known_fusions(["Conv"]) and layouts(rules) == KNOWN_LAYOUTS


def test_probing_again_gives_the_rules_that_one_session_misses(few_probes, tmp_path, monkeypatch):
    rules = detect(NoisyDevice(), tmp_path / "again", "timing")
    assert are_right(rules)
    assert all(rule.confidence >= 0.95 for rule in rules.fusions)
    first = list_rules(rules)[0]
    assert first.confidence == rules.fusions[0].confidence
    assert "estimated confidence 9" in first.evidence

    monkeypatch.setattr(sequential_test, "_MOST_SESSIONS", 1)
    hasty = detect(NoisyDevice(), tmp_path / "once", "timing")
    assert not are_right(hasty)
    assert hasty.undecided_probes > rules.undecided_probes
    said = list_rules(hasty)[-1].rule
    assert said.startswith(f"{hasty.undecided_probes} of {hasty.timed_probes} timing probes")


def test_stored_sessions_give_the_same_rules_without_the_device(few_probes, tmp_path):
    device = NoisyDevice()
    rules = detect(device, tmp_path, "timing")
    turns = device.turns
    assert detect(device, tmp_path, "timing", Deadline(0, device.clock)) == rules
    assert device.turns == turns


def graphs(count):
    builders = [GraphBuilder("probe") for _ in range(count)]
    return [b.build(b.layer("Relu", b.input((1, size)))) for size, b in enumerate(builders, 1)]


def test_rounds_that_were_stored_one_by_one_are_a_session(tmp_path):
    device, group = NoisyDevice(), graphs(2)
    rounds = [(1.0, 2.0 + number) for number in range(5)]
    with open_store(tmp_path, device.platform) as store:
        for times in rounds:
            store.record(
                Role.PROBE, f"timed {' '.join(map(detection._digest, group))}", Visit(times)
            )
        prober = detection._Prober(device, store, NO_LIMIT, lambda: None)
        assert prober.time_groups([group], 0) == [rounds]
        assert device.turns == 0
        assert prober.time_groups([group], 1) != [rounds]


def decide(added_by_session, spare_share=1.0):
    """One probe, whose margin is the time that its second graph adds."""
    sessions = []

    def time_groups(groups, session):
        sessions.extend([session] * len(groups))
        return [[(1.0, 1.0 + added_by_session[session])] * 8 for _ in groups]

    test = SequentialTest(time_groups, spare_share)
    (verdict,) = test.decide([graphs(2)], lambda _, added: added[0])
    return verdict, len(sessions), test.undecided


def test_only_a_probe_in_doubt_is_timed_again():
    clear, sessions, undecided = decide([0.2] * 6)
    assert (clear.passed, sessions, undecided) == (True, 1, 0)
    unlucky, sessions, undecided = decide([-0.02, *[0.2] * 5])
    assert (unlucky.passed, sessions, undecided) == (True, 4, 0)
    even, sessions, undecided = decide([0.01, -0.01] * 3)
    assert (even.passed, even.failed, sessions, undecided) == (False, False, 6, 1)


def test_probing_again_stops_when_its_share_is_spent():
    assert decide([0.01] * 6, spare_share=0.04)[1] == 2


@pytest.mark.parametrize("wrong", [12, 20, 32, 64])
def test_one_wrong_example_does_not_change_a_layout_condition(wrong):
    names = ("in_channels", "out_channels", "in_per_group", "out_per_group")
    counts, multiples = (30, 64, *declared()["channels"]["counts"]), [2, 4, 8, 16, 32]
    examples = [(dict.fromkeys(names, n), (n % 4 == 0) != (n == wrong)) for n in counts]
    assert str(learn_despite_error(examples, multiples)) == "in_channels multiple of 4"
    assert str(learn_condition(examples, multiples)) != "in_channels multiple of 4"


def test_rules_stored_without_a_confidence_are_listed_without_one():
    stored = {"evidence": "timing", "removals": [{"kind": "Identity", "evidence": "adds 0 µs"}]}
    listed = list_rules(TypeAdapter(Rules).validate_python(stored))[-1]
    assert (listed.evidence, listed.confidence) == ("adds 0 µs", None)
