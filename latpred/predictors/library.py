"""The user's stored profiles, and which of them a command means."""

import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from latpred.device.registry import registered_devices
from latpred.device.target import Target, TargetQuery, profiles_folder
from latpred.errors import DeviceError, ProfileError, suggest
from latpred.predictors.profile import Profile
from latpred.predictors.profile_files import PREDICTORS_FILE, RECORD_FILE, load_profile


def stored_targets() -> list[Target]:
    """By device, and with the fewest threads first."""
    targets = [
        Target(folder.parent.name, name[1], name[2], int(name[3]))
        for folder in profiles_folder().glob("*/*")
        if (name := re.fullmatch(r"(\w+)-(.+)-([1-9][0-9]*)", folder.name))
        and any((folder / file).exists() for file in (RECORD_FILE, PREDICTORS_FILE))
    ]
    return sorted(targets, key=lambda t: (t.device, t.threads, t.provider != "cpu", str(t)))


def choose_profile(query: TargetQuery) -> Profile:
    stored = stored_targets()
    for target in filter(query.matches, stored):
        return open_profile(target)
    known = sorted({*registered_devices(), *(target.device for target in stored)})
    if query.device not in known:
        raise DeviceError(
            f"Unknown device '{query.device}'. {suggest(query.device, known)} "
            "`latpred devices` lists the profiles."
        )
    others = ", ".join(str(target) for target in stored if target.device == query.device)
    cause = f"No profile matches; there is only {others}." if others else ""
    raise ProfileError(
        f"{cause or f'Device {query.device!r} has no profile yet.'} "
        f"Run: {query.with_defaults().profile_command}"
    )


def open_profile(target: Target) -> Profile:
    """Loaded once for as long as its files stay the same."""
    paths = [target.folder / name for name in (RECORD_FILE, PREDICTORS_FILE)]
    stats = [path.stat() for path in paths if path.exists()]
    return _load(target, target.folder, tuple((s.st_ino, s.st_size, s.st_mtime_ns) for s in stats))


@lru_cache(maxsize=8)
def _load(target: Target, folder: Path, file_versions: object) -> Profile:
    profile = load_profile(
        folder, f"Rebuild it from the stored measurements with: {target.profile_command}"
    )
    # A folder that was copied from another machine goes by its new name.
    return replace(profile, record=replace(profile.record, target=target))
