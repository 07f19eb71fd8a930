"""`--adapt` on simulated workers' reports, with a simulated clock."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from latpred.pipeline import conditions, replanning
from latpred.placement.cost import cost_of
from latpred.placement.planner import Goal
from latpred.placement.problem import Link, Problem, Unit

HOSTS, MBPS, TURN_S = ("a", "b"), 200, 0.5
SIZES = [600_000] * 8 + [40_000] * 3  # only the later tensors suit a slow link
PROBLEM = Problem(
    dict.fromkeys(HOSTS, np.inf),
    {("a", "b"): Link(MBPS), ("b", "a"): Link(MBPS)},
    tuple(
        Unit(f"u{i}", dict.fromkeys(HOSTS, 8.0), (f"t{i}",), (f"t{i + 1}",), {}) for i in range(10)
    ),
    {f"t{i}": size for i, size in enumerate(SIZES)},
    ("t10",),
    "a",
    "a",
)


class Simulation:
    def __init__(self, monkeypatch, goal):
        self.now, self.goal, self.switches = 0.0, goal, []
        for module in (conditions, replanning):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.conditions = conditions.ObservedConditions(PROBLEM, goal.frame_rate)
        self.replanner = replanning.Replanner(goal, self.conditions, self.conditions.problem)
        self.placement = self.replanner.best()
        self.totals = {host: np.zeros(4) for host in HOSTS}

    def run(self, seconds, slowdowns, mbps=lambda: MBPS):
        flow = SimpleNamespace(epoch=1, admitted=0, starved_s=0)
        for _ in range(round(seconds / TURN_S)):
            self.now += TURN_S
            remotes = {
                host: SimpleNamespace(stats=[self.report(host, slowdown, mbps())])
                for host, slowdown in zip(HOSTS, slowdowns(), strict=True)
            }
            pool = SimpleNamespace(remotes=remotes, tell=lambda *_: None)
            changes = self.conditions.watch(pool, flow, self.placement)
            if switch := self.replanner.adapt(changes, self.placement, {}):
                self.placement = switch[0][-1]
                self.switches.append(self.now)
                self.conditions.restart()

    def report(self, host, slowdown, mbps):
        ms = cost_of(PROBLEM, self.placement).host_ms.get(host, 0)
        self.totals[host] += (1, ms * slowdown / 1000, 1e6, 8 / mbps)
        frames, busy_s, size, sending_s = self.totals[host]
        link = {"bytes": size, "timed_bytes": size, "busy_s": sending_s, "timed_s": sending_s}
        return {
            "epoch": 1,
            "busy_s": busy_s,
            "contention": 1 + frames * 1e-9,
            "stages": {"0": {"frames": frames, "cpu_s": busy_s}},
            "links": {other: link | {"stalled_s": 0} for other in HOSTS if other != host},
        }

    def noise(self, seed, spell_s):
        """Spells in which a host is slower by half, and a neighbour's share that each plan sets."""
        random, slow = np.random.default_rng(seed), np.zeros(2, bool)

        def slowdowns():
            slow[:] ^= random.random(2) < TURN_S / spell_s
            on_first = list(self.placement.values()).count("a")
            sharing = 1 + 0.15 * np.array([on_first % 2, 1 - on_first % 2])
            return (1 + 0.5 * slow) * sharing * random.lognormal(0, 0.1, 2)

        return slowdowns, lambda: MBPS * random.uniform(0.7, 1.1)

    def loss(self, problem):
        """Against the best placement for what is really so."""
        objective = self.goal.objective
        best = replanning.best_placement(problem, objective, None)
        own, least = (cost_of(problem, x).value(objective) for x in (self.placement, best))
        return own / least - 1


@pytest.fixture
def simulation(monkeypatch):
    return Simulation(monkeypatch, Goal("throughput", max_cuts=1))


@pytest.mark.parametrize(("seed", "spell_s"), [(0, 2), (1, 10), (2, 40), (3, 90)])
def test_swings_cause_at_most_one_switch_and_a_drop_is_still_met(simulation, seed, spell_s):
    slowdowns, mbps = simulation.noise(seed, spell_s)
    simulation.run(300, slowdowns, mbps)
    assert len(simulation.switches) <= 1
    slow = replace(PROBLEM, links=dict.fromkeys(PROBLEM.links, Link(MBPS / 10)))
    assert simulation.loss(slow) > 1
    simulation.run(2, slowdowns, lambda: MBPS / 10)
    assert simulation.loss(slow) < 0.15


def test_a_host_that_becomes_far_slower_is_relieved_at_once(simulation):
    simulation.run(30, lambda: (1, 1))
    simulation.run(4, lambda: (1, 4))
    assert list(simulation.placement.values()).count("a") == 8


def test_a_small_change_is_followed_once_it_has_lasted_and_then_not_again_for_long(simulation):
    simulation.run(60, lambda: (1, 1))
    simulation.run(120, lambda: (1, 1.5))
    simulation.run(700, lambda: (1.5, 1))
    first, second = simulation.switches
    assert 80 < first < 130 and second - first == pytest.approx(600, abs=1)


def test_a_plan_that_falls_behind_the_frames_is_replaced_and_the_new_one_is_held(monkeypatch):
    simulation = Simulation(monkeypatch, Goal("latency", max_cuts=1, frame_rate=10))
    assert set(simulation.placement.values()) == {"a"}
    for _ in range(3):
        simulation.run(50, lambda: (1.4, 1))
        simulation.run(50, lambda: (1, 1))
    assert len(simulation.switches) == 1 and set(simulation.placement.values()) == {"a", "b"}


def test_the_first_belief_is_the_one_given():
    believed = conditions.ObservedConditions(PROBLEM, None, {"b": 2}).problem()
    assert believed.units[0].ms == {"a": 8, "b": 16}
