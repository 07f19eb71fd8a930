"""The HTML report, in a real browser."""

import json
import shutil

import onnx
import pytest
from selenium import webdriver

import latpred
from tests.command import latpred as run
from tests.conftest import FROZEN, require
from tests.onnx_models import parsed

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
    found(browser, "#p0 .kernels summary")[0].click()
    fused = found(browser, "#p0 .kernels .name")[0].text.split()
    assert fused == list(here.kernels[0].layers) and len(fused) == 2


def test_names_stay_text_and_nothing_else_is_loaded(frozen_profile, browser, tmp_path):
    model = parsed("g (float[1, 8] x) => (float[1, 8] y) { y = acme.Blur(x) }")
    model.graph.node[0].name = model.graph.node[0].op_type = MARKUP
    onnx.save(model, path := tmp_path / f"{MARKUP}.onnx")
    latpred.write_report(latpred.predict(path, "local"), tmp_path / "r.html")
    browser.get((tmp_path / "r.html").as_uri())
    found(browser, "summary")[0].click()
    assert not found(browser, "img, script, link, [onerror]")
    for selector in ("h2", ".warnings", ".types .name", ".kernels .name"):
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
