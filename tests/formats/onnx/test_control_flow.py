"""Functions, branches and loops, against what ONNX Runtime computes."""

import pytest

import latpred
from latpred.errors import ModelError
from latpred.formats.options import InputOptions
from latpred.graph.operators import macs_of
from latpred.loading.models import load_model
from tests.onnx_models import parsed

FUNCTION = '<domain: "acme", opset_import: ["": 17, "acme": 1]>'
BRANCH = """g (float[1, 4] x, bool c) => (float[1, 4] y) {
    y = If<then_branch = t () => (float[1, 4] a) { a = Relu(x) },
           else_branch = e () => (float[1, 4] b) { b = MatMul(x, w) }>(c)
}"""
CALLS = f"""g (float[2, 4] x) => (float[N, M] y) {{
    a = acme.Block<along = 1>(x, w)
    y = acme.Twice(a)
}}
{FUNCTION} Block <along> (p, q) => (r) {{
    m = MatMul(p, q)
    r = Concat<axis: int = @along>(m, m)
}}
{FUNCTION} Turn (p) => (r) {{ r = Trilu(p) }}
{FUNCTION} Twice (p) => (r) {{ m = acme.Turn(p) r = acme.Turn(m) }}"""
SCAN = """g (float[3, 5, 4] x, float[3, 4] h) => (float[3, 4] last, float[3, 5, 4] all) {
    last, all = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
        body = b (float[3, 4] s, float[3, 4] item) => (float[3, 4] next, float[3, 4] out) {
            m = MatMul(s, w)
            next = Add(m, item)
            out = Tanh(next)
        }>(h, x)
}"""


def loop(count="5", condition="Identity(c)"):
    return f"""g (float[1, 4] x) => (float[1, 4] y, float[N, 1, 4] all) {{
        n = Constant<value = int64 {{{count}}}>()
        go = Constant<value = bool {{1}}>()
        two = Constant<value = int64 {{2}}>()
        y, all = Loop<body = b (int64 i, bool c, float[1, 4] h)
                             => (bool more, float[1, 4] next, float[1, 4] out) {{
            next = MatMul(h, w)
            out = Relu(next)
            top = ReduceMax<keepdims = 0>(out)
            more = {condition}
        }}>(n, go, x)
    }}"""


def read(text, **values):
    return load_model(parsed(text, w=(4, 4)), InputOptions(values=values)).graph


def count(graph, op):
    return sum(layer.op == op for layer in graph.layers)


@pytest.mark.parametrize(
    ("text", "products"),
    [(CALLS, 1), (SCAN, 5), (loop(), 5), (loop(str(2**63 - 1), "Less(i, two)"), 3)],
    ids=["functions", "scan", "for", "while"],
)
def test_what_constants_decide_is_inlined_exactly(text, products, runner, frozen_profile):
    model = load_model(parsed(text, w=(4, 4)))
    graph = model.graph
    assert [t.shape for t in graph.outputs] == [x.shape for x in runner.compute(model, 60)]
    assert count(graph, "MatMul") == products and not graph.warnings
    prediction = latpred.predict(model.original, "local")
    named = [*prediction.eliminated, *(x for kernel in prediction.kernels for x in kernel.layers)]
    assert len(named) == len(set(named)) == len(graph.layers) + len(graph.folded)
    assert {node.output[0] for node in model.original.graph.node} <= set(named)


def test_a_functions_layers_are_named_for_its_call():
    assert [layer.name for layer in read(CALLS).layers] == ["a/m", "a/r", "y/m/r", "y/r/r"]


def test_the_rounds_of_a_loop_share_its_weights():
    model = parsed(loop(), w=(4, 4))
    model.graph.node[-1].attribute[0].g.initializer.append(model.graph.initializer.pop())
    layers = load_model(model).graph.layers
    assert len({layer.weights for layer in layers if layer.op == "MatMul"}) == 1


@pytest.mark.parametrize(("value", "taken"), [(1, "a"), (0, "b")])
def test_a_value_chooses_the_branch(value, taken):
    graph = read(BRANCH, c=value)
    assert [layer.name for layer in graph.layers] == [taken] and not graph.warnings


def test_an_open_branch_is_taken_at_its_worst():
    graph = read(BRANCH)
    assert sum(map(macs_of, graph.layers)) == 16
    (warning,) = graph.warnings
    assert "else branch is assumed" in warning and "--value c=N" in warning


def test_a_branch_that_cannot_run_is_not_assumed():
    graph = load_model(parsed(BRANCH, w=(9, 4))).graph
    assert count(graph, "Relu") == 1 and "only one that suits" in graph.warnings[0]


def test_branches_may_use_the_same_names():
    choice = "If<then_branch = t () => (float[2] z) {{ z = Relu({0}) }}, "
    choice += "else_branch = e () => (float[2] z) {{ z = Neg({0}) }}>(c)"
    body = f"a = {choice.format('x')} b = {choice.format('a')} z = Abs(b)"
    graph = read(f"g (float[2] x, bool c) => (float[2] z) {{ {body} }}", c=1)
    assert [layer.name for layer in graph.layers] == ["a/then/z", "b/then/z", "z"]


@pytest.mark.parametrize(("limit", "rounds"), [(7, 7), (2**63 - 1, 1)])
def test_a_loop_that_data_ends_states_its_rounds(limit, rounds):
    graph = read(loop(limit, "Cast<to = 9>(top)"))
    assert count(graph, "MatMul") == rounds
    assert f"{rounds} round(s)" in graph.warnings[0]


def test_a_loop_of_no_rounds_passes_its_input_on():
    graph = read(loop("0"))
    assert graph.outputs[0] is graph.inputs[0] and not graph.layers


def calls(levels, each):
    bodies = [
        f"{FUNCTION} F{level} (t0) => (t{each}) {{ "
        + " ".join(f"t{i + 1} = acme.F{level + 1}(t{i})" for i in range(each))
        + " }"
        for level in range(levels)
    ]
    return "g (float[2] x) => (float[2] y) { y = acme.F0(x) } " + " ".join(bodies)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (loop("1000000000"), "rounds of 'y'"),
        (calls(20, 10), "limit of 200000 layers"),
        (calls(40, 1), "nested past"),
        (calls(1, 1).replace("acme.F1", "acme.F0"), "calls itself"),
    ],
    ids=["rounds", "calls", "depth", "recursion"],
)
def test_a_small_file_that_expands_without_end_is_refused(text, message):
    with pytest.raises(ModelError, match=message):
        read(text)
