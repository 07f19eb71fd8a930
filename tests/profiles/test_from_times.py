"""Profiles from whole models' times, and the shipped ones that are made so."""

import json
import re
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import latpred
from latpred.files import shipped
from latpred.predictors.rates import RATE_GROUPS, RATE_TERMS
from latpred.predictors.rates_fit import Prior, fit_logs, most_informative
from latpred.profiles.target import RUNTIMES, Target
from tests.command import json_from, latpred_process
from tests.command import latpred as run
from tests.conftest import FROZEN

TIMED = [f"zoo:{x}" for x in ("resnet18", "mobilenet_v1", "mobilenet_v3_small", "squeezenet")]
TIMED += ["zoo:shufflenet_v2", "zoo:resnet18,width=0.5"]
UNSEEN = "zoo:mobilenet_v2"
PHONES = ("pixel4", "galaxy-s10", "mi8se", "galaxy-a03s", "iphone-xs", "iphone-7")


def true_ms(model):
    """A made-up device, three times slower than a shipped GPU."""
    return 3 * latpred.predict(model, "mi8se", provider="gpu").latency_ms


def times_file(folder, rows):
    lines = "".join(f'"{model}",{ms}\n' for model, ms in rows)
    (folder / "times.csv").write_text(f"model,latency_ms\n{lines}")
    return folder / "times.csv"


def test_times_alone_give_a_profile_that_starts_from_the_most_similar_device(tmp_path):
    file = times_file(tmp_path, [(x, true_ms(x)) for x in TIMED])
    result = run("profile", "--device", "npu", "--from-times", file, "--statistic", "p90")
    assert "It started from mi8se (litert, gpu" in result.stdout and "left out" in result.stdout
    for statistic in ("best", "mean"):
        predicted = latpred.predict(UNSEEN, "npu", statistic=statistic)
        assert predicted.latency_ms == pytest.approx(true_ms(UNSEEN), rel=0.03)
        assert (predicted.statistic, predicted.best_ms, predicted.measured) == ("p90", None, False)
        assert any("gives the 90th percentile" in text for text in predicted.warnings)
    assert predicted.latency_ms == pytest.approx(sum(x.latency_ms for x in predicted.kernels))
    latpred.import_profile(latpred.export_profile("npu", tmp_path), "copy")
    assert latpred.predict(UNSEEN, "copy").latency_ms == predicted.latency_ms
    other = latpred.profile("other", from_times=file, like="amd-epyc", runtime="openvino")
    assert other.like.startswith("amd-epyc (openvino") and other.statistic == "mean"
    assert json.loads((other.path / "profile.json").read_text())["handling"] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:2], r"at least 3.*zoo:resnet18, zoo:mobilenet_v1"),
        (lambda rows: [*rows, ("zoo:resnet,depth=18", 5)], r"zoo:resnet18 .* and zoo:resnet,depth"),
        (
            lambda rows: [*rows, (UNSEEN, 1000 * true_ms(UNSEEN))],
            r"seconds: zoo:mobilenet_v2 [^;]*$",
        ),
        (lambda rows: [rows[0], (rows[1][0], 9000), rows[2]], r"seconds: zoo:mobilenet_v1 [^;]*$"),
        (lambda rows: [(x, ms / 1000) for x, ms in rows], "look like seconds"),
    ],
    ids=["few", "duplicate", "wild", "wild among three", "seconds"],
)
def test_bad_rows_are_named_and_change_nothing(tmp_path, change, message):
    rows = [(x, true_ms(x)) for x in TIMED]
    made = latpred.profile(
        "npu", from_times=times_file(tmp_path, rows), like="mi8se", provider="gpu"
    )
    before = (made.path / "profile.json").read_bytes()
    with pytest.raises(latpred.UsageError, match=message):
        latpred.profile(
            "npu", from_times=times_file(tmp_path, change(rows)), like="mi8se", provider="gpu"
        )
    assert (made.path / "profile.json").read_bytes() == before


def test_a_measured_profile_is_not_replaced_by_an_estimate(frozen_profile, tmp_path):
    file = times_file(tmp_path, [(x, true_ms(x)) for x in TIMED[:3]])
    with pytest.raises(latpred.UsageError, match="would be lost"):
        latpred.profile("local", from_times=file, runtime="onnxruntime", threads=1)
    assert latpred.predict(UNSEEN, "local").measured


def test_an_estimate_of_the_users_ranks_below_a_measured_profile(frozen_profile, shared, tmp_path):
    file = times_file(tmp_path, [(x, true_ms(x)) for x in TIMED[:3]])
    latpred.profile("local", from_times=file, like="mi8se", threads=1)
    assert latpred.predict(shared / "models/third-party/resnet8.tflite", "local").measured
    with pytest.raises(latpred.ProfileError, match="is an estimate, with no measurements"):
        latpred.profile("local", runtime="litert", refresh=True)


def test_what_the_times_do_not_show_is_not_stated_with_confidence(tmp_path):
    family = [f"zoo:mobilenet_v1,width={x}" for x in (0.5, 0.75, 1)]
    file = times_file(tmp_path, [(x, 1000 * true_ms(x)) for x in family])
    made = latpred.profile("npu", from_times=file, like="mi8se", provider="cpu")
    assert "cpu" in made.like and "too few families" in made.warnings[-1]
    for model, group in (("zoo:resnet18", "3x3"), (f"{family[0]},precision=int8", "8 bits")):
        first, *others = latpred.predict(model, "npu", threads=2).warnings
        assert group in first and "interval is wider" in first
        assert others[0].endswith("--from-times FILE.csv") and "times longer" in others[1]


def test_a_second_run_replaces_the_first_whatever_it_is_most_like(tmp_path):
    file = times_file(tmp_path, [(x, true_ms(x)) for x in TIMED[:3]])
    first = latpred.profile("npu", from_times=file, runtime="openvino")
    assert latpred.profile("npu", from_times=file).path == first.path


@pytest.mark.parametrize("damage", ["rates", "measured"])
def test_an_import_with_an_impossible_fit_is_refused(tmp_path, damage):
    with zipfile.ZipFile(latpred.export_profile("pixel4", tmp_path)) as sound:
        record, predictors = json.loads(sound.read("profile.json")), sound.read("predictors.npz")
    if damage == "rates":
        record["fit"]["rates"]["factors"] = dict.fromkeys(RATE_GROUPS, (0,) * len(RATE_TERMS))
    with zipfile.ZipFile(tmp_path / "bad.latpred", "w") as bad:
        bad.writestr("profile.json", json.dumps(record | {"measured": damage == "measured"}))
        bad.writestr("predictors.npz", predictors)
    with pytest.raises(latpred.ProfileError, match="cannot be imported"):
        latpred.import_profile(tmp_path / "bad.latpred")


@pytest.mark.parametrize("seed", range(3))
def test_the_fit_recovers_rates_despite_a_wild_time(seed):
    random, prior = np.random.default_rng(seed), Prior.of_measured()
    sums = np.zeros((120, len(RATE_GROUPS) * len(RATE_TERMS)))
    sums[:, :: len(RATE_TERMS)][:, :8] = random.lognormal(0, 1.5, (120, 8))
    known_ms = sums @ np.exp(prior.logs + random.normal(2, 0.5, len(prior.logs)))
    given_ms = known_ms[:60] * np.r_[4, np.ones(59)]
    predicted = sums[60:] @ np.exp(fit_logs(sums[:60], given_ms, prior))
    assert predicted == pytest.approx(known_ms[60:], rel=0.05)


def test_the_most_informative_models_are_unlike_each_other():
    sums = np.zeros((6, len(RATE_GROUPS) * len(RATE_TERMS)))
    for row, group in enumerate((0, 0, 0, 8, 8, 15)):
        sums[row, group * len(RATE_TERMS)] = 1 + row
    chosen = most_informative(sums, sums, Prior.of_measured(), 3)
    assert sorted(sums[chosen].argmax(axis=1) // len(RATE_TERMS)) == [0, 8, 15]


@pytest.mark.parametrize("device", [*PHONES, "jetson-nano", "pi4"])
def test_a_shipped_estimate_names_its_source_and_knows_ordinary_operators(shared, device):
    predicted = latpred.predict(shared / "models/third-party/yolox_nano.onnx", device)
    assert not predicted.measured and re.search(
        "MIT licence|Apache-2.0", " ".join(predicted.warnings)
    )
    guessed_ms = sum(x.latency_ms for x in predicted.kernels if x.estimated)
    assert guessed_ms < 0.01 * predicted.latency_ms


def test_the_shipped_profiles_are_near_the_published_times(shared):
    """MobileNet v1 is in the zoo, and among the published networks."""
    rows = [x.split(",") for x in (shared / "published/phones/times.csv").read_text().split()]
    known = {tuple(x[2:4]): float(x[4]) for x in rows if x[:2] == ["mobilenet_w1", "pixel4"]}
    for setup, options, suffix in (
        (("1large", "float"), {}, ""),
        (("1large", "quant"), {}, ",precision=int8"),
        (("3med", "float"), {"threads": 3}, ""),
        (("gpu", "float"), {"provider": "gpu"}, ""),
    ):
        predicted = latpred.predict(f"zoo:mobilenet_v1{suffix}", "pixel4", **options)
        assert predicted.interval_ms[0] < known[setup] < predicted.interval_ms[1]
        assert predicted.mean_ms == pytest.approx(known[setup], rel=0.15)
    assert (
        "MIT License" in (notice := shipped("profiles/NOTICE").read_text()) and "Apache" in notice
    )


def test_a_transformer_on_a_profile_of_cnns_gets_a_warning_and_a_wider_interval():
    def width(prediction):
        return prediction.interval_ms[1] / prediction.latency_ms

    cnn, transformer = (latpred.predict(x, "pixel4") for x in (UNSEEN, "zoo:vit,layers=2"))
    assert "saw only CNNs" in transformer.warnings[0] and width(transformer) > 1.3 * width(cnn)
    assert not any(
        "CNNs, and this" in x for x in latpred.predict("zoo:vit", "jetson-nano").warnings
    )


@pytest.mark.parametrize("options", [{"threads": 4}, {"runtime": "onnxruntime"}])
def test_a_target_that_an_estimate_lacks_gets_the_nearest_with_a_label(options):
    nearest, (key, value) = latpred.predict(UNSEEN, "pi4", **options), next(iter(options.items()))
    assert nearest.latency_ms == latpred.predict(UNSEEN, "pi4").latency_ms
    assert "the nearest to pi4" in nearest.profile and str(value) in nearest.profile
    assert "real thing with: latpred profile --device pi4" in nearest.warnings[0]
    assert (f"--{key} {value}" in nearest.warnings[0]) == (key == "threads")
    for exact in (latpred.rules, latpred.export_profile):
        with pytest.raises(latpred.ProfileError, match="No profile matches"):
            exact("pi4", **options)


def test_the_list_of_devices_has_one_row_for_a_phones_cpu():
    result = latpred_process("devices")
    assert sum(line.split()[:1] == ["pixel4"] for line in result.stdout.splitlines()) == 2
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert "1–4" in result.stdout and "left out" in result.stdout and not result.stderr
    assert sum(x["name"] == "pixel4" for x in json_from("devices")["devices"]) == 5


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("pi4-1", Target("pi4", "litert", threads=None)),
        *((f"amd-epyc-1-{runtime}", Target("amd-epyc", runtime)) for runtime in RUNTIMES),
    ],
)
def test_a_calibration_of_a_released_profile_keeps_its_predictions(tmp_path, name, target):
    earlier, released = shipped(f"profiles/earlier/{name}"), replace(target, device="released")
    shutil.copytree(earlier, released.folder)
    checksum = json.loads((earlier / "profile.json").read_text())["predictors_sha256"]
    stored = json.loads(zipfile.Path(FROZEN / "export-1.latpred", "calibration.json").read_text())
    for folder in (released.folder, target.folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "calibration.json").write_text(
            json.dumps(stored | {"predictors_sha256": checksum})
        )
    which = {"device": target.device, "runtime": target.runtime}
    kept, then = latpred.predict(UNSEEN, **which), latpred.predict(UNSEEN, "released")
    assert "calibrated" in kept.profile
    assert (kept.latency_ms, kept.interval_ms) == (then.latency_ms, then.interval_ms)
    exported = latpred.export_profile(target.device, tmp_path, runtime=target.runtime)
    latpred.import_profile(exported, "copy")
    assert latpred.predict(UNSEEN, "copy").latency_ms == kept.latency_ms
    added = latpred.calibrate([], **which, csv=times_file(tmp_path, [(UNSEEN, kept.latency_ms)]))
    assert len(added.models) == len(stored["examples"]) + 1
