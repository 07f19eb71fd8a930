"""`predict` says where the time goes, and whether it keeps its limits."""

import json

import onnx
import pytest

import latpred
from latpred.profiles.prediction import KernelTime, without_kernels
from latpred.report.breakdown import count_text, module_tree, outline
from latpred.report.kernel_charts import KernelCharts
from latpred.report.kernel_tables import show_kernels
from tests.command import latpred as run
from tests.onnx_models import with_modules


def kernels_of(times_ms):
    return [KernelTime("Conv", ("x",), ms, module=name) for name, ms in times_ms.items()]


def outlined(times_ms):
    parts = outline(module_tree(kernels_of(times_ms)), merge_repeats=True)
    return {part.name: part.latency_ms for part in parts}


def test_only_a_module_with_most_of_the_time_is_opened():
    times_ms = {"net.a.x": 1, "net.a.y": 1, "net.b.x": 3, "net.b.y": 3, "net.b": 1, None: 1}
    assert outlined(times_ms) == {
        "net.a": 2,
        "net.b.x": 3,
        "net.b.y": 3,
        "net.b (itself)": 1,
        "(no module)": 1,
    }
    assert outlined({"Net/v1.0/a": 1, "Net/v1.0/b": 1}) == {"Net/v1.0/a": 1, "Net/v1.0/b": 1}


def test_numbered_blocks_are_added_up_only_if_they_are_alike():
    alike = {f"layers.{n}.{part}": ms for n in range(4) for part, ms in (("attn", 1), ("mlp", 2))}
    assert outlined(alike) == {"layers.*.attn": 4, "layers.*.mlp": 8}
    unlike = {f"layers.{n}": 2 + n for n in range(4)}
    assert outlined(unlike) == unlike


def test_a_few_stray_names_make_no_tree_and_a_deep_name_no_deep_one():
    assert module_tree(kernels_of({"a": 1, "b": 1, None: 5})) is None
    assert len(outlined({"a." * 5000 + "x": 1, "b": 1})) == 2


def test_counts_have_three_digits():
    counts = 0, 999, 999_900, 12_340_000, 1.816e9
    assert list(map(count_text, counts)) == ["0", "999", "1.00M", "12.3M", "1.82G"]


@pytest.mark.parametrize("options", [{}, {"method": "layer"}, {"precision": "int8"}])
@pytest.mark.parametrize("device", ["amd-epyc", "pixel4"])
def test_each_kernel_has_its_module(device, options):
    result = latpred.predict(with_modules("stem", "body/body.0"), device, **options)
    convolutions = [x for x in result.to_dict()["kernels"] if x["type"].startswith("Conv")]
    assert [x["module"] for x in convolutions] == ["stem", "body.0"]
    assert result.kernels[-1].module is None


def test_the_terminal_shows_the_slowest_layers_and_then_modules_or_types(frozen_profile, capsys):
    show_kernels(latpred.predict(with_modules(*"abcdefghi"), "local"), False)
    layers, modules, types = capsys.readouterr().out.split("\n\n")
    assert layers.count("1×32×56×56") == 5 and "3.21M" in layers
    shares = [float(row.split()[-1][:-1]) for row in modules.splitlines()[2:]]
    assert sum(shares) == pytest.approx(100, abs=0.5) and len(shares) == 7
    assert modules.startswith("Time by module") and types.startswith("By kernel type: Conv")

    result = latpred.predict("zoo:lenet", "local")
    show_kernels(result, False)
    layers, types = capsys.readouterr().out.split("\n\n")
    slowest = max(result.kernels, key=lambda x: x.latency_ms)
    assert layers.splitlines()[2].split()[:2] == [slowest.layers[0], slowest.type]
    assert types.startswith("Time by kernel type")


def test_long_names_keep_what_tells_them_apart(capsys):
    names = [f"{'wrapper.' * 9}block_{n}.depthwise_convolution" for n in range(3)]
    show_kernels(latpred.predict(with_modules(*names), "pi4"), False)
    layers = capsys.readouterr().out.split("\n\n")[0]
    assert all(f"block_{n}.depthwise" in layers for n in range(3)) and names[0] not in layers


def test_a_chart_of_very_many_kernels_keeps_the_slowest():
    bars = KernelCharts(kernels_of({f"m{n}": 1 + 7 * (n == 1234) for n in range(5000)})).time()
    highest = max(bars.marks, key=lambda mark: mark.y)
    assert len(bars.marks) <= 600 and highest.text.startswith("m1234:") and highest.y == 1


def test_a_missed_limit_gives_status_3_after_the_answers(tmp_path):
    onnx.save(with_modules("a"), small := tmp_path / "small.onnx")
    limits = "--max-latency", "5ms"
    result = run("predict", small, "zoo:vgg16", "--device", "amd-epyc", *limits, "--json")
    verdicts = [json.loads(line)["within_limits"] for line in result.stdout.splitlines()]
    assert (result.returncode, verdicts) == (3, [True, False])
    assert "limit missed: zoo:vgg16" in result.stderr
    assert latpred.predict(small, "amd-epyc", max_latency=5).within_limits
    (check,) = latpred.predict(small, "amd-epyc", max_memory="1gb").limits
    assert (check.limit, check.allowed) == ("peak_memory_bytes", 10**9)


def test_a_prediction_without_kernels_has_a_page(tmp_path):
    prediction = without_kernels(latpred.predict("zoo:resnet18", "amd-epyc"))
    latpred.write_report([prediction], path := tmp_path / "page.html")
    assert "zoo:resnet18" in path.read_text()
