"""Profile this machine from nothing, and ship the result under the name of its CPU."""

import argparse
import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import latpred
from latpred.files import shipped
from latpred.profiles.profile_files import load_profile, save_profile
from latpred.profiles.target import RUNTIMES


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=RUNTIMES)
    runtime = parser.parse_args().runtime
    with tempfile.TemporaryDirectory() as home:
        os.environ["LATPRED_HOME"] = home
        print(ship(latpred.profile("local", runtime=runtime, progress=True).path))


if __name__ == "__main__":
    main()
