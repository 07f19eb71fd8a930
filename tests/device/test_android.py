"""A phone, through a stand-in for adb. Nothing here has run on a real one."""

import os

import pytest

import latpred
from latpred.device.android.benchmark_model import model_flags, parse_output
from latpred.device.connection import Route, connect
from latpred.device.runner import Effort
from latpred.errors import DeviceError, MeasurementError, UsageError
from latpred.formats.options import InputOptions
from latpred.loading.models import load_model
from latpred.profiler.probes.graphs import declared
from latpred.profiles.target import Target
from tests.command import error_from
from tests.stand_in_phone import UNAUTHORISED, StandInPhone


@pytest.fixture
def phone(tmp_path_factory, monkeypatch):
    made = StandInPhone(tmp_path_factory.mktemp("phone"))
    monkeypatch.setenv("PATH", f"{made.root / 'path'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("latpred.device.android.adb._RETRY_PAUSES_S", (0.01,))
    made.route = {"adb": made.serial, "benchmark_model": made.program}
    yield made
    made.stop()


def test_a_phone_is_profiled_remembered_and_left_clean(phone, no_time_for_fitting, monkeypatch):
    monkeypatch.setitem(declared(), "heads", {"image": ["Conv"]})
    monkeypatch.setitem(declared()["chains"], "followers", ["Relu"])
    made = latpred.profile("pixel", **phone.route, budget="8s")
    assert (made.runtime, made.cpu, made.measured) == ("litert", "Stand-in phone", True)
    assert made.conditions["hottest_c"] == 31.2
    small, large = latpred.predict_many(["zoo:lenet", "zoo:resnet18"], "pixel")
    assert 0 < small.latency_ms < large.latency_ms
    assert latpred.evaluate(["zoo:lenet"], "pixel", duration=0.1).models[0].measured_ms > 0
    assert not any((phone.root / "tmp").iterdir())


def test_runs_stay_on_one_kind_of_core_and_survive_an_outage(phone):
    assert all(check.status != "failed" for check in latpred.doctor("pixel", **phone.route))
    with connect(Target("pixel", "litert", threads=2)) as runner:
        (phone.root / "outage").touch()
        assert min(runner.time(load_model("zoo:lenet"), Effort(2, 0, 0), 30).whole_ms) > 0
        (phone.root / "state").write_text("error: device offline")
        with pytest.raises(DeviceError, match=r"offline.*same command to resume"):
            runner.health()
    assert (phone.root / "mask").read_text() == "3\n"
    assert phone.runs[-1]["num_threads"] == "2"


@pytest.mark.parametrize("is_newer", [False, True])
def test_a_gpu_that_takes_nothing_is_an_error_and_not_a_cpu_profile(phone, is_newer):
    phone.is_newer = is_newer
    with pytest.raises(DeviceError, match="GPU delegate did not take"):
        latpred.profile("pixel", **phone.route, provider="gpu")
    phone.has_gpu = True
    measured = latpred.measure("zoo:lenet", "pixel", provider="gpu", duration=0.1)
    assert "gpu" in measured.target and phone.runs[-1]["use_gpu"] == "true"


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("state", {}, "accept the prompt"),
        ("full", {}, "storage .* is full"),
        ("none", {"adb": "other"}, "not connected"),
        ("none", {"benchmark_model": None}, "add --benchmark-model"),
        ("none", {"benchmark_model": "for another cpu"}, "Android build"),
        ("none", {"runtime": "openvino"}, "Use --runtime litert"),
        ("none", {"provider": "npu"}, "no provider 'npu'"),
    ],
)
def test_each_fault_has_its_remedy(phone, file, options, message, tmp_path):
    (phone.root / file).write_text(UNAUTHORISED)
    if options.get("benchmark_model"):
        options = {"benchmark_model": tmp_path / options["benchmark_model"]}
        options["benchmark_model"].write_bytes(b"\x7fELF\0\0")
    with pytest.raises(DeviceError, match=message):
        latpred.profile("pixel", **phone.route | options)


def test_a_missing_adb_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "no `adb` program" in error_from("profile", "--device", "pixel", "--adb", "abc")


@pytest.mark.parametrize("serial", ["-H", "a b", "a;b", "$(id)", ""])
def test_a_serial_number_is_never_an_option_or_shell_text(serial):
    with pytest.raises(UsageError, match="not a serial number"):
        latpred.profile("pixel", adb=serial)


@pytest.mark.parametrize(
    ("result", "times_ms"),
    [
        ("INFO: count=50 first=9 curr=8 min=5000 max=9000 avg=6123.5 std=1 p5=1", (5, 6.1235, 9)),
        ("count=2 first=1 curr=1 min=1200000 max=1300000 avg=1.25e+06 std=5", (1200, 1250, 1300)),
        ("INFO: count=1 curr=633430", (633.43,) * 3),
        ("INFO: count=9 curr=12(all same)", (0.012,) * 3),
    ],
)
def test_the_result_is_the_second_line_in_any_of_its_forms(result, times_ms):
    timing = parse_output(f"INFO: STARTING!\nINFO: count=1 curr=99999999\n\n{result}\n", "cpu")
    assert tuple(vars(timing).values()) == pytest.approx(times_ms)


def test_a_warm_up_alone_is_no_result():
    with pytest.raises(MeasurementError, match="out of memory"):
        parse_output("INFO: count=1 curr=5\nERROR: out of memory", "cpu")


def connected(phone):
    return connect(Target("pixel", "litert"), Route(**phone.route).address_for("pixel", "litert"))


def test_an_error_on_the_phones_other_stream_is_shown(phone):
    phone.program.write_text("#!/bin/sh\necho 'CANNOT LINK EXECUTABLE' >&2\n")
    with pytest.raises(DeviceError, match="CANNOT LINK"):
        latpred.profile("pixel", **phone.route)


@pytest.mark.parametrize(
    ("refused", "where"), [("4", "core mask 8"), ("4 8 2 3 c e f", "any core")]
)
def test_a_phone_that_refuses_its_best_core_runs_on_others_and_says_so(phone, refused, where):
    (phone.root / "refused").write_text(refused.replace(" ", "\n"))
    with connected(phone) as runner:
        assert runner.platform.cpu == f"Stand-in phone (on {where})"


@pytest.mark.parametrize(
    ("threads", "mask", "where"), [(1, "4", ""), (2, "3", " (on core mask 3)"), (3, "e", "")]
)
def test_a_phone_mixes_kinds_of_core_only_if_none_has_enough(phone, threads, mask, where):
    latpred.doctor("pixel", **phone.route)
    with connect(Target("pixel", "litert", threads=threads)) as runner:
        assert runner.platform.cpu == f"Stand-in phone{where}"
        assert bool(runner.setup.core_warnings()) == (threads == 3)
        assert runner.setup.governor == ("schedutil" if threads == 2 else "walt")
    assert (phone.root / "mask").read_text() == f"{mask}\n"


def test_a_batch_whose_answer_is_lost_runs_again(phone):
    (phone.root / "lost").touch()
    with connected(phone) as runner:
        turns = runner.time_each([load_model("zoo:lenet").graph], 2, Effort(1, 0, 0), 30)
    assert len(turns.times_ms[0]) == 2


def test_the_newer_program_times_a_files_own_shapes_and_is_refused_for_others(phone, shared):
    path, phone.is_newer = shared / "models" / "third-party" / "resnet8.tflite", True
    resized = load_model(path, InputOptions({"input_1": (2, 32, 32, 3)}))
    with connected(phone) as runner:
        assert runner.time(load_model(path), Effort(1, 0, 0), 30).mean_ms > 0
        with pytest.raises(MeasurementError, match=r"fixed shapes.*ignores --input_layer"):
            runner.time(resized, Effort(1, 0, 0), 30)


def test_input_shapes_are_given_only_where_they_differ_from_the_files(shared):
    path = shared / "models" / "third-party" / "resnet8.tflite"
    assert model_flags(load_model(path)) == []
    resized = load_model(path, InputOptions({"input_1": (2, 32, 32, 3)}))
    assert model_flags(resized) == ["--input_layer=input_1", "--input_layer_shape=2,32,32,3"]
