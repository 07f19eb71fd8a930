"""The HTML report, in a real browser."""

import json
import shutil

import onnx
import pytest
from selenium import webdriver

import latpred
from tests.command import latpred as run
from tests.conftest import FROZEN, require
from tests.onnx_models import parsed, with_modules

MARKUP = "<img src=x onerror=alert(1)>\"'{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    require(program and driver, "chromium or chromium-driver is not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in ("headless", "no-sandbox", "disable-gpu", "host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


def found(browser, selector):
    return browser.find_elements("css selector", selector)


def test_the_page_compares_devices_and_shows_what_fused(frozen_profile, browser, tmp_path):
    page, model = tmp_path / "my report.html", "zoo:squeezenet"
    assert not run(
        "predict", model, "--device", "local", "--device", "pi4", "--report", page
    ).returncode
    here, pi = (latpred.predict(model, device) for device in ("local", "pi4"))
    browser.get(page.as_uri())
    shown = [float(cell.text) for cell in found(browser, "#overview td:nth-child(4)")]
    assert shown == pytest.approx([here.latency_ms, pi.latency_ms], rel=0.01)
    short, long = (bar.rect["width"] for bar in found(browser, "#overview .bar"))
    assert short == pytest.approx(long * here.latency_ms / pi.latency_ms, abs=2)
    assert "estimate" in found(browser, "#overview td:nth-child(2)")[1].text
    assert [item.text for item in found(browser, "#p1 .warnings li")] == list(pi.warnings)
    shares = [float(cell.text[:-1]) for cell in found(browser, "#p0 .types td:nth-child(4)")]
    assert sum(shares) == pytest.approx(100, abs=1)
    found(browser, "#p0 .kernels th")[0].click()
    fused = found(browser, "#p0 .kernels .layers")[0].text.split(", ")
    assert fused == list(here.kernels[0].layers) and len(fused) == 2
    assert not found(browser, ".modules") and found(browser, "#p0 .roofline circle")


def texts(browser, selector):
    return [element.text for element in found(browser, selector) if element.is_displayed()]


def test_two_models_are_compared_with_each_other_and_sort_by_number(browser, tmp_path):
    slow, fast = latpred.predict_many(["zoo:alexnet", "zoo:lenet"], "pi4")
    latpred.write_report([slow, fast], tmp_path / "r.html")
    browser.get((tmp_path / "r.html").as_uri())
    ratios = [f"×{slow.latency_ms / fast.latency_ms:.2f}", "×1.00"]
    assert texts(browser, "#overview td:nth-child(6)") == ratios
    found(browser, "#overview th")[3].click()
    assert texts(browser, "#overview td:nth-child(6)") == ratios[::-1]
    (heading,) = (x for x in found(browser, "#p0 .kernels th") if x.text == "MACs")
    for is_falling in (True, False):
        heading.find_element("tag name", "button").send_keys("\n")
        cells = found(browser, "#p0 .kernels td:nth-child(6)")
        shown = [int(cell.get_attribute("data-value")) for cell in cells]
        assert shown == sorted((x.macs for x in slow.kernels), reverse=is_falling)


def test_modules_open_level_by_level_and_the_charts_show_each_kernel(browser, tmp_path):
    model = with_modules("a/x/one", "a/x/two", "a/y", "b", "c", "d", "e")
    result = latpred.predict(model, "amd-epyc")
    latpred.write_report(result, tmp_path / "r.html")
    browser.get((tmp_path / "r.html").as_uri())
    for names in (["a"], ["a", "a.x", "a.y"], ["a", "a.x", "a.x.one", "a.x.two", "a.y"]):
        shown = [text.split()[0] for text in texts(browser, ".modules .name")]
        assert shown[: shown.index("b")] == names
        found(browser, ".modules summary")[len(names) > 1].click()
    inside_ms = sum(x.latency_ms for x in result.kernels[:-1] if (x.module or "").startswith("a."))
    assert float(texts(browser, ".modules .time")[0]) == pytest.approx(inside_ms, rel=0.01)
    for selector, field in ((".times", "latency_ms"), (".sizes", "live_bytes")):
        heights = [float(x.get_dom_attribute("height")) for x in found(browser, f"{selector} rect")]
        values = [getattr(kernel, field) for kernel in result.kernels]
        assert heights == pytest.approx([x * max(heights) / max(values) for x in values], abs=0.2)
    # The input lives throughout, beside one convolution's input and output.
    assert max(values) == 3 * 4 * 32 * 56 * 56
    roof = found(browser, ".roof")[0].get_dom_attribute("points").split()[-1]
    tops = [float(dot.get_dom_attribute("cy")) for dot in found(browser, ".roofline circle")]
    assert len(tops) == 7 and min(tops) == float(roof.split(",")[1])


def test_names_stay_text_and_nothing_else_is_loaded(frozen_profile, browser, tmp_path):
    model = parsed("g (float[9999] x) => (float[9999] y) { z = acme.Blur(x) y = acme.Blur(z) }")
    for number, node in enumerate(model.graph.node):
        node.name, node.op_type = f"/{MARKUP}{number}/{MARKUP}", MARKUP
    onnx.save(model, path := tmp_path / f"{MARKUP}.onnx")
    latpred.write_report(latpred.predict(path, "local"), tmp_path / "r.html")
    browser.get((tmp_path / "r.html").as_uri())
    assert not found(browser, "img, link, [onerror], [src]") and len(found(browser, "script")) == 1
    assert not browser.execute_script("return performance.getEntriesByType('resource')")
    for selector in ("h2", ".warnings", ".types .name", ".layers", ".modules", ".legend", "svg"):
        assert any(MARKUP in element.text for element in found(browser, selector))
    assert MARKUP in browser.title


def test_a_plans_page_and_a_sweeps_show_their_figures_and_keep_names_as_text(browser, tmp_path):
    text = (FROZEN / "problem-1.json").read_text().replace('"cloud"', json.dumps(MARKUP))
    page, problem = tmp_path / "plan.html", json.loads(text)
    plan = latpred.partition(problem=problem, report=page)
    browser.get(page.as_uri())
    hosts = [cell.text for cell in found(browser, "#stages td:nth-child(2)")]
    assert hosts == [stage.host for stage in plan.stages] == ["phone", MARKUP, "phone"]
    assert "7.25 ms" in found(browser, "#findings")[0].text
    (chart,) = found(browser, "img")
    assert chart.get_property("naturalWidth") > 500 and not found(browser, "script, [onerror]")

    sweep = latpred.sweep(problem=problem, over=[0.01, 100], report=page)
    browser.get(page.as_uri())
    shown = [float(cell.text) for cell in found(browser, "#points td:nth-child(2)")]
    assert shown == pytest.approx([point.value for point in sweep.points], rel=0.01)
    assert "Break-even at" in found(browser, "#findings")[0].text
    assert len(found(browser, "img")) == 1
