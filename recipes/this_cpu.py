"""Profile this machine from nothing, and ship the result under the name of its CPU.

First copy a released profile that it replaces to profiles/earlier, for users' calibrations of it.
With --base, ship it as the predictors that the profiles from published times share.
"""

import argparse
import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import latpred
from latpred.files import shipped
from latpred.predictors.forest import Forests
from latpred.profiles.profile_files import load_profile, save_profile
from latpred.profiles.target import RUNTIMES

_BASE_TREES = 8


def ship(made: Path) -> Path:
    """Copy a profile among the shipped ones, and return its new folder.

    Args:
        made: The profile's folder.
    """
    profile = load_profile(made, "Profile this machine again.")
    words = re.findall(
        r"[a-z0-9]+", re.sub(r"\(r\)|\(tm\)|@.*", "", profile.record.platform.cpu.lower())
    )
    target = replace(profile.record.target, device="-".join(words)[:64])
    folder = shipped("profiles") / target.relative_folder
    folder.mkdir(parents=True, exist_ok=True)
    save_profile(replace(profile, record=replace(profile.record, target=target)), folder)
    return folder


def ship_as_base(made: Path) -> Path:
    """With fewer trees, since rates cannot use their full accuracy."""
    profile = load_profile(made, "Profile this machine again.")
    record = replace(profile.record, slowdown=None, memory=None, handling=None, timed_kernels={})
    record = replace(record, target=replace(record.target, device="base"), warnings=())
    kernels = replace(profile.kernel_model, forests=_thinned(profile.kernel_model.forests))
    folder = shipped("profiles/bases") / record.target.runtime
    folder.mkdir(parents=True, exist_ok=True)
    save_profile(replace(profile, record=record, kernel_model=kernels), folder)
    return folder


def _thinned(forests: Forests) -> Forests:
    sizes = np.diff(np.append(forests.roots, len(forests.number)))
    kept = np.repeat(np.arange(forests.roots.size) % forests.roots.shape[1] < _BASE_TREES, sizes)
    places = (np.cumsum(kept) - 1).astype(np.int32)
    children = places[forests.left[kept]], places[forests.right[kept]]
    roots = places[forests.roots[:, :_BASE_TREES]]
    return Forests(roots, forests.feature[kept], *children, forests.number[kept])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=RUNTIMES)
    parser.add_argument("--base", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["LATPRED_HOME"] = home
        made = latpred.profile("local", runtime=arguments.runtime, progress=True).path
        print((ship_as_base if arguments.base else ship)(made))


if __name__ == "__main__":
    main()
