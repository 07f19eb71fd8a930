import hashlib
import json
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import latpred
from latpred.errors import DeviceError, ProfileError
from latpred.predictors.columns import FEATURES
from latpred.profiles import profile_files
from latpred.profiles.profile_files import load_profile, save_profile
from tests.conftest import FROZEN


def edit_record(folder, change):
    data = json.loads((folder / "profile.json").read_text())
    change(data)
    (folder / "profile.json").write_text(json.dumps(data))


def truncate(path):
    path.write_bytes(path.read_bytes()[:500])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: truncate(folder / "profile.json"), "not valid JSON"),
        (lambda folder: (folder / "profile.json").write_text("[]"), "no format number"),
        (lambda folder: (folder / "profile.json").write_text("[" * 10**5), "nested too"),
        (lambda folder: (folder / "profile.json").unlink(), "No such file"),
        (lambda folder: truncate(folder / "predictors.npz"), "not the one"),
        (lambda folder: (folder / "predictors.npz").unlink(), "missing"),
        (lambda folder: edit_record(folder, lambda data: data.pop("rules")), "rules"),
        (lambda folder: edit_record(folder, lambda data: data["accuracy"].clear()), "accuracy"),
        (
            lambda folder: edit_record(
                folder, lambda d: d["correction"].update(call_ms=float("inf"))
            ),
            "correction.call_ms",
        ),
    ],
)
def test_a_damaged_profile_says_how_to_rebuild_it(frozen_profile, damage, cause):
    damage(frozen_profile)
    with pytest.raises(ProfileError, match=f"damaged .*{cause}.* latpred profile --device local"):
        latpred.predict("zoo:lenet", "local")


def test_a_newer_profile_is_neither_read_nor_overwritten(frozen_profile):
    edit_record(frozen_profile, lambda data: data.update(format=99))
    with pytest.raises(ProfileError, match=r"format 99.*Upgrade"):
        latpred.predict("zoo:lenet", "local")
    with pytest.raises(ProfileError, match=r"format 99.*Upgrade"):
        latpred.profile("local", budget="10s")


def test_a_profile_saved_by_a_windows_editor_still_opens(frozen_profile):
    before, path = latpred.predict("zoo:lenet", "local"), frozen_profile / "profile.json"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert latpred.predict("zoo:lenet", "local") == before


def test_saved_forests_reach_the_same_leaves(frozen_profile):
    profile = load_profile(frozen_profile, "")
    save_profile(profile, frozen_profile)
    before, after = (x.kernel_model.forests for x in (profile, load_profile(frozen_profile, "")))
    random = np.random.default_rng(0)
    rows = (
        random.integers(len(before.roots), size=500),
        random.choice(before.number, (500, FEATURES)),
    )
    assert (before.leaves(*rows) == after.leaves(*rows)).all()


@pytest.mark.parametrize("name", ["left", "splits"])
def test_a_forest_with_a_loop_or_a_branch_out_of_its_tree_is_refused(frozen_profile, name):
    if name == "splits":
        save_profile(load_profile(frozen_profile, ""), frozen_profile)
    path = frozen_profile / "predictors.npz"
    with np.load(path) as stored:
        arrays = dict(stored)
    arrays[name][-1] = 1
    np.savez(path, **arrays)
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    edit_record(frozen_profile, lambda data: data.update(predictors_sha256=checksum))
    with pytest.raises(ProfileError, match="forests are not valid"):
        load_profile(frozen_profile, "")


@pytest.mark.parametrize("stops", [(0,), (1,), (2,), (2, 1), (2, 2)])
def test_a_save_that_stops_at_any_step_leaves_a_matching_pair(frozen_profile, monkeypatch, stops):
    rename, profile = Path.replace, deepcopy(load_profile(frozen_profile, ""))
    for number, stop in enumerate(stops, 1):
        steps = iter(range(9))

        def dying_rename(source, target, steps=steps, stop=stop):
            if next(steps) == stop:
                raise KeyboardInterrupt
            return rename(source, target)

        profile.layer_model.coefficients[0, 0] = number
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(profile_files.Path, "replace", dying_rename)
            save_profile(
                replace(profile, record=replace(profile.record, held_out=-number)), frozen_profile
            )
    found = load_profile(frozen_profile, "")
    is_new = found.record.held_out < 0
    assert is_new == (stops[0] == 2)
    assert (found.layer_model.coefficients[0, 0] == -found.record.held_out) == is_new


def test_the_profile_with_the_fewest_threads_is_chosen(frozen_profile):
    import shutil

    for threads in (10, 4):
        shutil.copytree(frozen_profile, frozen_profile.with_name(f"onnxruntime-cpu-{threads}"))
    shutil.rmtree(frozen_profile)
    assert "4 threads" in latpred.predict("zoo:lenet", "local").profile
    assert "10 threads" in latpred.predict("zoo:lenet", "local", threads=10).profile
    with pytest.raises(ProfileError, match="latpred profile --device local --threads 2"):
        latpred.predict("zoo:lenet", "local", threads=2)
    with pytest.raises(DeviceError, match="Did you mean 'local'"):
        latpred.predict("zoo:lenet", "locl")


def test_a_shipped_profile_cannot_be_refreshed_and_says_what_to_do_instead():
    with pytest.raises(latpred.ProfileError, match=r"ships with latpred.*latpred calibrate"):
        latpred.profile("amd-epyc", refresh=True)


@pytest.mark.parametrize("is_format_1", [True, False])
def test_predictors_keep_their_format_whichever_columns_they_use(tmp_path, is_format_1):
    old = load_profile(FROZEN / "profile-1", "")
    assert old.kernel_model.is_format_1
    kernels = replace(old.kernel_model, is_format_1=is_format_1)
    save_profile(replace(old, kernel_model=kernels), tmp_path)
    again = load_profile(tmp_path, "").kernel_model
    assert again.is_format_1 == is_format_1
    assert (again.coefficients == kernels.coefficients).all()
