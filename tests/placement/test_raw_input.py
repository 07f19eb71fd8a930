"""With `keep_input`, no input value can be copied back from what crosses a link."""

from itertools import permutations, product
from random import Random

import numpy as np
import onnx
import pytest

import latpred
from latpred.agent.runtimes.onnxruntime import ort
from latpred.loading.models import load_model
from latpred.placement import building
from latpred.placement.cluster import Cluster, Host
from latpred.placement.cost import cost_of
from latpred.placement.planner import Goal, describe, make_plan
from latpred.placement.problem import Link
from latpred.placement.raw_input import raw_tensors
from latpred.profiles.target import TargetQuery
from tests.onnx_models import parsed
from tests.placement.brute_force import placements

SHAPE, FRAMES, INPUTS = (1, 2, 3, 3), 20, ("x", "z")
CONV = "Conv<pads = [1, 1, 1, 1]>"
# Each makes `t`, of the inputs' shape, from the earlier tensors `a` and `b`.
BLOCKS = {
    "conv": f"{{t}} = {CONV}({{a}}, w)",
    "concat": f"{{t}}m = Concat<axis = 1>({{b}}, {{a}}) {{t}} = {CONV}({{t}}m, wide)",
    "pad and slice": "{t}m = Pad({a}, pads) {t} = Slice({t}m, starts, ends)",
    "gather": "{t} = Gather<axis = 3>({a}, order)",
    "scatter": "{t} = ScatterElements<axis = 3>({b}, rows, {a})",
    "where": "{t}m = Greater({b}, scale) {t} = Where({t}m, {a}, {b})",
    "scale": "{t} = Mul({a}, scale)",
    "depthwise scale": "{t} = Conv<group = 2>({a}, scale4)",
    "einsum scale": '{t} = Einsum<equation = "nchw,hw->nchw">({a}, square)',
    "residual": "{t} = Add({b}, {a})",
    "gate": "{t}m = GlobalAveragePool({b}) {t}g = Sigmoid({t}m) {t} = Mul({a}, {t}g)",
    "second operand": "{t} = MatMul({b}, {a})",
    "unknown": "{t} = Asinh({a})",
}
CONSTANTS = f"""
    int64[8] pads = {{0, 0, 0, 1, 0, 0, 0, 0}}, int64[3] order = {{2, 0, 1}},
    int64[4] starts = {{0, 0, 0, 0}}, int64[4] ends = {{1, 2, 3, 3}},
    int64[1, 2, 3, 3] rows = {{{", ".join(["1, 2, 0"] * 6)}}}"""
WEIGHTS = {
    "w": (2, 2, 3, 3), "wide": (2, 4, 3, 3), "scale": (1,), "scale4": (2, 1, 1, 1), "square": (3, 3)
}  # fmt: skip


def model_of(body):
    kind = f"float{list(SHAPE)}"
    return parsed(f"g ({kind} x, {kind} z) => ({kind} y) <{CONSTANTS}> {{ {body} }}", **WEIGHTS)


def random_model(seed):
    """Two random blocks beside a convolution, whose result is read again at the end."""
    random, names = Random(seed), list(BLOCKS)
    first = BLOCKS[names[seed % len(names)]].format(t="p", a=random.choice(INPUTS), b="c")
    second = BLOCKS[random.choice(names)].format(t="q", a="p", b=random.choice(["c", "c", "z"]))
    last = random.choice(["y = Sub(q, c)", *[f"r = {CONV}(q, w) y = Sub(r, c)"] * 3])
    return model_of(f"c = {CONV}(x, w) {first} {second} {last}")


def cluster_of(seed):
    """The profiled server fuses kernels."""
    server = TargetQuery("amd-epyc", "onnxruntime") if seed % 4 == 3 else 50.0
    hosts, sink = {"home": Host(1e-4), "away": Host(server)}, "away" if seed % 3 == 2 else "home"
    return Cluster(hosts, dict.fromkeys(permutations(hosts), Link(1000)), "home", sink, True)


def run(model, values):
    """Each tensor's values have a first axis for the frames."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(model, options)
    fed = [x.name for x in session.get_inputs()]
    frames = [session.run(None, {x: values[x][i] for x in fed}) for i in range(FRAMES)]
    stacks = map(np.stack, zip(*frames, strict=True))
    return dict(zip((x.name for x in session.get_outputs()), stacks, strict=True))


def every_tensor(model, inputs):
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    inner = (node.output[0] for node in model.graph.node if node.output[0] != "y")
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    return run(exposed.SerializeToString(), inputs)


def seen_away(model, plan, sink, inputs, whole, folder):
    """What the stages send away, and all that the model computes from that alone."""
    values, seen = dict(inputs), {"y"} if sink == "away" else set()
    for stage in latpred.split(model, plan, folder).stages:
        values |= run(str(folder / stage.file), values)
        seen.update(stage.inputs if stage.host == "away" else ())
    np.testing.assert_allclose(values["y"], whole["y"], rtol=1e-3, atol=1e-2)
    known = {name: values[name] for name in seen}
    for node in model.graph.node:
        if all(x in known for x in node.input if x in whole or x in inputs):
            known.setdefault(node.output[0], whole[node.output[0]])
    return list(known.values())


def can_copy_back(seen, inputs):
    """Whether some element follows an input's, even after undoing one operation with another."""
    guesses = [x.astype(float) for x in seen]
    for a, b in permutations(guesses.copy(), 2):
        if a.shape[1:] == SHAPE and b.shape[1:] in (SHAPE, (1, 2, 1, 1)):
            guesses += [a - b, a / np.where(b, b, 1)]
            guesses += [np.linalg.pinv(b) @ a] if a.shape == b.shape else []
    truth = np.hstack([x.reshape(FRAMES, -1, 1) for x in inputs.values()])
    for guess in (x.reshape(FRAMES, 1, -1) for x in guesses):
        if ((guess == truth).sum(axis=0) >= 3).any():
            return True
        ranks = [x.reshape(FRAMES, -1).argsort(axis=0).argsort(axis=0) for x in (truth, guess)]
        first, second = (x - x.mean(axis=0) for x in ranks)
        if np.abs(first.T @ second).max() >= 0.999 * (first[:, 0] ** 2).sum():
            return True
    return False


def leaks(seed, folder):
    """For the chosen plan and every other feasible one that uses the second host."""
    model, cluster, random = random_model(seed), cluster_of(seed), np.random.default_rng(seed)
    try:
        built = building.build_problem(load_model(model), cluster)
    except latpred.ClusterError as error:
        assert cluster.sink == "away" and "counts as the raw input" in str(error)
        return
    inputs = {name: random.standard_normal((FRAMES, *SHAPE), np.float32) for name in INPUTS}
    whole, chosen = every_tensor(model, inputs), make_plan(built, Goal())
    others = [
        describe(built, x, "latency")
        for x in placements(built.problem)
        if x != chosen.placement and "away" in x.values() and not cost_of(built.problem, x).fault
    ]
    for plan in (chosen, *others):
        yield can_copy_back(seen_away(model, plan, cluster.sink, inputs, whole, folder), inputs)


def test_no_feasible_plan_sends_what_the_input_can_be_copied_back_from(tmp_path):
    found = {seed: list(leaks(seed, tmp_path)) for seed in range(4 * len(BLOCKS))}
    assert [seed for seed, plans in found.items() if any(plans)] == []
    assert sum(map(len, found.values())) > 100  # the rule does not just keep everything


@pytest.mark.parametrize(
    "block",
    [
        "concat",
        "scatter",
        "where",
        "depthwise scale",
        "einsum scale",
        "residual",
        "gate",
        "second operand",
    ],
)
def test_the_check_catches_a_rule_for_which_any_mixed_operand_will_do(block, monkeypatch, tmp_path):
    def lax(graph):
        raw = set(graph.inputs)
        for layer in graph.layers:
            if raw.issuperset(layer.activations) and layer.op not in ("Conv", "MatMul", "Einsum"):
                raw.update(layer.outputs)
        return frozenset(tensor.name for tensor in raw)

    monkeypatch.setattr(building, "raw_tensors", lax)
    seeds = range(list(BLOCKS).index(block), 4 * len(BLOCKS), len(BLOCKS))
    assert any(any(leaks(seed, tmp_path)) for seed in seeds)


@pytest.mark.parametrize(("block", "given"), list(product(BLOCKS, INPUTS)))
def test_only_a_convolution_ends_the_raw_part(block, given):
    body = BLOCKS[block].format(t="p", a=given, b="c")
    graph = load_model(model_of(f"c = {CONV}(x, w) {body} y = {CONV}(p, w)")).graph
    assert raw_tensors(graph) & {"c", "p", "y"} == (set() if block in ("conv", "concat") else {"p"})


HOSTS = {"device": "0.001gflops", "server": "100gflops", "link": "100gbps", "keep_input": True}
CONCAT = f"c = {CONV}(x, w) m = Concat<axis = 1>(x, c) y = {CONV}(m, wide)"


def test_a_pin_that_would_send_the_input_is_refused_with_that_reason():
    with pytest.raises(latpred.ClusterError, match=r"No host is left for 'y'.*raw input"):
        latpred.partition(model_of(CONCAT), **HOSTS, pin={"y": "server"})


def test_a_branch_that_was_not_assumed_cannot_send_the_input():
    model = model_of(f"""c = {CONV}(x, w) top = ReduceMax<keepdims = 0>(c) on = Greater(top, scale)
        y = If(on) <
            then_branch = a () => (float[1, 2, 3, 3] t) {{ t = {CONV}(c, w) }},
            else_branch = b () => (float[1, 2, 3, 3] e) {{ e = Identity(x) }}
        >""")
    plan = latpred.partition(model, **HOSTS)
    assert set(plan.placement.values()) == {"device"} and "whole model" in plan.warnings[-1]


def test_a_sweep_sends_nothing_raw_to_a_copy_of_the_source():
    options = {"vary": "hosts", "over": [3], "host": "device", "objective": "throughput"}
    assert latpred.sweep(model_of(CONCAT), **HOSTS, **options).points[0].route == ("device",)


def test_a_workload_keeps_the_input_in_the_same_way(tmp_path):
    onnx.save(model_of(CONCAT), tmp_path / "m.onnx")
    (tmp_path / "c.toml").write_text(
        'source = "home"\nhosts = {home = {gflops = 0.001}, away = {gflops = 100}}\n'
        'links = [{between = ["home", "away"], mbps = 1000}]'
    )
    for flag, hosts in (("true", {"home"}), ("false", {"away"})):
        text = f'[[models]]\nmodel = "m.onnx"\nrate = 1\nkeep_input = {flag}'
        (tmp_path / "w.toml").write_text(text)
        plan = latpred.place(tmp_path / "w.toml", tmp_path / "c.toml").plans["m.onnx"]
        assert set(plan.placement.values()) == hosts
