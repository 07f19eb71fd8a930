import json
from dataclasses import replace

import onnx
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import latpred
from latpred.cli.app import app
from latpred.profiles.limits import GateLimits
from latpred.report.comparison_tables import change_rows
from tests.onnx_models import parsed

DEVICE = "amd-epyc"


def network(kernel=3, extra=0, activation="relu"):
    b = latpred.GraphBuilder("net")
    x = b.conv(b.input((1, 3, 56, 56)), 32, 3, activation="relu")
    x = b.conv(x, 64, kernel, activation=activation)
    for _ in range(extra):
        x = b.add(x, b.conv(b.depthwise(x, 5, activation="relu6"), 64))
    return b.build(b.dense(b.global_average_pool(b.conv(x, 96, 3, 2)), 10))


def run(*arguments, device=DEVICE):
    return CliRunner().invoke(app, ["compare", *map(str, arguments), "--device", device])


def assert_adds_up(result):
    deltas = [x.new_ms - x.old_ms for x in result.changes]
    assert sum(deltas) == pytest.approx(result.new_ms - result.old_ms)
    assert deltas == sorted(deltas, key=abs, reverse=True)


def test_a_model_does_not_differ_from_itself():
    result = latpred.compare(graph := network(), graph, DEVICE, max_slowdown="0%")
    assert (result.ratio, result.changes, result.within_limits) == (1, (), True)


@pytest.mark.parametrize("runtime", ["onnxruntime", "litert"])
@pytest.mark.parametrize(
    ("old", "new", "kind", "count", "text"),
    [
        ({}, {"kernel": 5}, "changed", 1, "kernel 3×3 → 5×5"),
        ({}, {"extra": 2}, "added", 8, "2 Conv.depthwise"),
        ({"extra": 1}, {}, "removed", 4, "output 1×64×56×56"),
        ({}, {"activation": "elu"}, "changed", 1, "Conv+Relu → "),
    ],
)
def test_the_edit_comes_first_as_one_change(old, new, kind, count, text, runtime):
    result = latpred.compare(network(**old), network(**new), DEVICE, runtime=runtime)
    (edit,) = [x for x in result.changes if x.kind not in ("shifted", "rest")]
    assert edit is result.changes[0] and (edit.kind, len(edit.layers)) == (kind, count)
    assert text in edit.description
    assert_adds_up(result)


@pytest.mark.parametrize(
    ("new", "options"),
    [
        ("zoo:mobilenet_v2,precision=int8", {}),
        ("zoo:resnet18", {"method": "flops"}),
        ("zoo:mobilenet_v2,width=0.5", {"precision": "int8", "statistic": "mean"}),
    ],
)
def test_many_changes_add_up_too(new, options):
    result = latpred.compare("zoo:mobilenet_v2", new, DEVICE, **options)
    assert result.new_ms == latpred.predict(new, DEVICE, **options).latency_ms
    assert len(result.changes) > 5
    assert_adds_up(result)


def test_the_table_gathers_equal_and_small_changes_and_still_adds_up():
    result = latpred.compare("zoo:resnet50", "zoo:resnet50,resolution=160", DEVICE)
    rows = change_rows(result)
    assert len(rows) <= 14 < len(result.changes) and rows[0][1].endswith(" alike")
    assert sum(float(x[-1]) for x in rows) == pytest.approx(result.new_ms - result.old_ms, abs=0.1)


def test_a_language_model_is_compared_for_its_prompt_and_for_a_token():
    config = {"model_type": "llama", "hidden_size": 128, "num_attention_heads": 2}
    config |= {"num_hidden_layers": 2, "vocab_size": 1000, "intermediate_size": 256}
    wider = config | {"intermediate_size": 2048}
    result = latpred.compare(config, wider, DEVICE, max_slowdown=0.1, max_memory="1gb")
    for step in (result, result.token_step):
        assert step.ratio > 1.1 and "2048" in step.changes[0].description
        assert_adds_up(step)
    assert [x.status for x in result.limits] == ["missed", "missed", "met"]
    assert GateLimits.parse(memory="1mb").check(result.new)[0].status == "missed"
    with pytest.raises(latpred.UsageError, match="is a language model, and net is not"):
        latpred.compare(config, network(), DEVICE)


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        ("--max-slowdown 10%", 3, "past --max-slowdown 10%"),
        ("--max-slowdown 900% --max-latency 1s", 0, "within --max-latency 1000ms"),
        ("--max-latency 0.001", 3, "past --max-latency 0.001ms"),
    ],
)
def test_a_missed_limit_gives_status_3_after_the_result(flags, status, text):
    result = run("zoo:lenet", "zoo:lenet,width=2", *flags.split(), "--json")
    data = json.loads(result.stdout)
    assert (result.exit_code, data["within_limits"]) == (status, not status)
    assert text in result.stderr
    assert data["ratio"] == data["new_ms"] / data["old_ms"] > 1
    assert data["changes"][0].keys() >= {"module", "layers", "old_ms", "new_ms"}


def test_a_limit_that_cannot_be_judged_is_an_error(frozen_profile):
    result = run("zoo:lenet", "zoo:lenet", "--max-memory", "9gb", device="local")
    assert result.exit_code == 1 and "has not measured memory" in result.stderr


def test_a_lower_bound_can_miss_a_limit_but_not_meet_one():
    exact = replace(latpred.predict("zoo:lenet", DEVICE), latency_ms=10)
    bound, slower = replace(exact, is_lower_bound=True), replace(exact, latency_ms=20)
    assert [GateLimits(ms).check(bound)[0].status for ms in (9, 11)] == ["missed", "unknown"]
    pairs = (exact, bound), (bound, exact), (bound, slower), (exact, replace(bound, latency_ms=20))
    found = [GateLimits(slowdown_percent=10).check_slowdown(*pair)[0].status for pair in pairs]
    assert found == ["unknown", "met", "unknown", "missed"]


def test_names_stay_text_in_markdown_and_on_the_terminal(tmp_path):
    name = "`<b>|\\|\x1b[1m\n# @a [x](y)"
    old, new, page = tmp_path / "*old*.onnx", tmp_path / "`<i>.onnx", tmp_path / "pr.md"
    for path, body in ((old, "y = Relu(x)"), (new, "z = Relu(x) y = Softmax(z)")):
        model = parsed(f"g (float[64, 64] x) => (float[64, 64] y) {{ {body} }}")
        model.graph.node[-1].name = name
        onnx.save(model, path)
    result = run(old, new, "--markdown", page, "--max-slowdown", "1%")
    assert result.exit_code == 3 and "\x1b" not in result.stdout and "Softmax" in result.stdout
    html = MarkdownIt().enable("table").render(page.read_text())
    assert "<td><code>`&lt;b&gt;|" in html and "[x](y)</code></td>" in html and "Missed" in html
    assert not any(tag in html for tag in ("<b>", "<i>", "<em>", "<a ", "<h1>"))
