"""The user's profiles and those that ship, and which of them a command means."""

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

from latpred.errors import DeviceError, ProfileError, suggest
from latpred.files import shipped
from latpred.formats.table import Format
from latpred.profiles.calibration import CALIBRATION_FILE, load_calibration
from latpred.profiles.load_file import LOAD_FILE, read_load_model
from latpred.profiles.profile import Profile
from latpred.profiles.profile_files import (
    PREDICTORS_FILE,
    RECORD_FILE,
    holds_estimate,
    load_profile,
)
from latpred.profiles.target import (
    ALL_RUNTIMES,
    RUNTIMES,
    UNKNOWN_THREADS,
    Target,
    TargetQuery,
    profiles_folder,
    registered_devices,
    runtimes_reading,
)

_REINSTALL = "Install latpred again."
_FOLDER_NAME = re.compile(rf"({'|'.join(ALL_RUNTIMES)})-(.+)-([1-9][0-9]*|{UNKNOWN_THREADS})")


@dataclass(frozen=True)
class Entry:
    """A shipped profile's calibration is still the user's, and lies in the target's folder."""

    target: Target
    folder: Path
    stands_for: Target | None = None  # what was asked for, where this is only the nearest

    @cached_property
    def is_estimate(self) -> bool:
        if self.target.threads is None:
            return True
        return _holds_estimate(self.folder, _version(self.folder, RECORD_FILE))

    @property
    def is_shipped(self) -> bool:
        return self.folder != self.target.folder


def _version(folder: Path, name: str) -> tuple[int, ...] | None:
    """It changes with the file. None if there is none."""
    try:
        found = os.stat(f"{folder}/{name}")  # noqa: PTH116  (pathlib takes several times as long)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


@lru_cache(maxsize=256)
def _holds_estimate(folder: Path, file_version: object) -> bool:
    return holds_estimate(folder)


def target_of(folder: Path) -> Target | None:
    """The target that a folder's path names, if any."""
    name = _FOLDER_NAME.fullmatch(folder.name)
    threads = int(name[3]) if name and name[3] != UNKNOWN_THREADS else None
    return Target(folder.parent.name, name[1], name[2], threads) if name else None


def _entries_in(root: Path, device: str | None) -> list[Entry]:
    found = [x.parts[-2:] for x in root.glob("*/*")] if device is None else _inside(root, device)
    return [
        Entry(target, folder)
        for folder, target in (_located(root, *names) for names in found)
        if target and (_version(folder, RECORD_FILE) or _version(folder, PREDICTORS_FILE))
    ]


def _inside(root: Path, device: str) -> list[tuple[str, ...]]:
    try:
        return [(device, name) for name in os.listdir(f"{root}/{device}")]  # noqa: PTH208
    except OSError:
        return []


@lru_cache(maxsize=256)  # every prediction looks for its profile, and paths are slow to join
def _located(root: Path, device: str, name: str) -> tuple[Path, Target | None]:
    return (folder := root / device / name), target_of(folder)


def entries(device: str | None = None) -> list[Entry]:
    """By device. The user's own profile takes the place of a shipped one."""
    if not (own := _entries_in(profiles_folder(), device)):
        return list(_shipped_with(device))
    taken = {
        replace(x.target, threads=threads) for x in own for threads in (x.target.threads, None)
    }
    found = own + [x for x in _shipped_with(device) if x.target not in taken]
    return found if len(found) == 1 else sorted(found, key=_order)


@lru_cache(maxsize=64)  # what ships does not change while a program runs
def _shipped_with(device: str | None) -> tuple[Entry, ...]:
    return tuple(sorted(_entries_in(shipped("profiles"), device), key=_order))


def _order(entry: Entry) -> tuple[object, ...]:
    return entry.target.device, _rank(entry, None)


def shipped_entries() -> list[Entry]:
    return sorted(_entries_in(shipped("profiles"), None), key=lambda entry: entry.folder)


def _rank(entry: Entry, model_format: Format | None) -> tuple[object, ...]:
    """Measured first, shipped estimates last; then the model's runtime, and the fewest threads."""
    target = entry.target
    suited = runtimes_reading(model_format)
    if suited:  # next come those that take the model's graph without lowering
        suited += runtimes_reading(RUNTIMES[suited[0]].format)
    fit = (target.runtime not in suited, target.runtime not in suited[:1])
    order = list(ALL_RUNTIMES).index(target.runtime)
    return (
        entry.is_estimate and 1 + entry.is_shipped,
        fit,
        target.threads or 0,
        target.provider != "cpu",
        order,
        target.provider,
    )


def matching_entries(query: TargetQuery) -> list[Entry]:
    """At least one, or else an error that says how to make one."""
    if matching := [entry for entry in entries(query.device) if query.selects(entry.target)]:
        return matching
    found = entries()
    known = sorted({*registered_devices(), *(entry.target.device for entry in found)})
    if query.device not in known:
        raise DeviceError(
            f"Unknown device '{query.device}'. {suggest(query.device, known)} "
            "`latpred devices` lists the profiles. To add a device of your own, run: "
            f"{query.with_defaults().profile_command} --host USER@HOST"
        )
    others = [entry.target for entry in found if entry.target.device == query.device]
    command = query.with_defaults().profile_command
    if not others:
        raise ProfileError(f"Device {query.device!r} has no profile yet. Run: {command}")
    raise ProfileError(
        f"No profile matches; there is only {', '.join(map(str, others))}. Ask for a runtime, "
        f"provider and number of threads that are listed, or run: {command}"
    )


def nearest_entries(query: TargetQuery) -> list[Entry]:
    """The matching ones. Of a device that has only estimates, else the nearest, marked as such."""
    found = entries(query.device)
    if matching := [entry for entry in found if query.selects(entry.target)]:
        return matching
    if query.trains or not all(x.is_estimate for x in found):
        return matching_entries(query)
    alike = [x for x in found if query.provider in (None, x.target.provider)]
    if not alike:
        return matching_entries(query)
    wanted = query.threads or 1
    nearest = min(
        alike, key=lambda x: (x.target.provider != "cpu", abs((x.target.threads or 1) - wanted))
    )
    own = {key: x for key, x in vars(nearest.target).items() if x and not getattr(query, key)}
    return [replace(nearest, stands_for=replace(query, **own).with_defaults())]


def best_entry(candidates: list[Entry], model_format: Format | None) -> Entry:
    """The profile that suits a model best."""
    if len(candidates) == 1:
        return candidates[0]
    return min(candidates, key=lambda entry: _rank(entry, model_format))


def choose_profile(
    query: TargetQuery, model_format: Format | None = None, calibrated: bool = True
) -> Profile:
    """Open the matching profile that suits a model best."""
    return open_profile(best_entry(nearest_entries(query), model_format), calibrated)


def open_profile(entry: Entry, calibrated: bool = True) -> Profile:
    """Loaded once for as long as its files stay the same."""
    own = [_version(entry.folder, name) for name in (RECORD_FILE, PREDICTORS_FILE, LOAD_FILE)]
    return _load(entry, calibrated, (*own, _version(entry.target.folder, CALIBRATION_FILE)))


def folder_in_use(entry: Entry) -> Path:
    """A calibration keeps its predictions, so the profile that it corrects still ships."""
    if entry.is_shipped and (calibration := load_calibration(entry.target.folder)):
        for folder in shipped("profiles").glob(f"earlier/{entry.target.device}-*"):
            if load_profile(folder, _REINSTALL).checksum == calibration.predictors_sha256:
                return folder
    return entry.folder


@lru_cache(maxsize=8)
def _load(entry: Entry, calibrated: bool, file_versions: object) -> Profile:
    target = entry.target
    remedy = f"Import it again, or rebuild it from its measurements with: {target.profile_command}"
    folder = folder_in_use(entry) if calibrated else entry.folder
    profile = load_profile(folder, _REINSTALL if entry.is_shipped else remedy)
    calibration = load_calibration(target.folder) if calibrated else None
    return replace(
        profile,
        record=replace(profile.record, target=target),  # one that was imported has a new name
        calibration=calibration,
        load_model=read_load_model(entry.folder),
        is_shipped=entry.is_shipped,
        stands_for=entry.stands_for,
    )


def own_profile(query: TargetQuery, model_format: Format | None, purpose: str) -> Profile:
    """One that the user made or imported, uncalibrated. `purpose` is a phrase for the error."""
    matching = [x for x in entries(query.device) if query.selects(x.target)]
    own = [x for x in matching if not x.is_shipped]
    if matching and not own and query.device not in registered_devices():
        raise ProfileError(
            f"The profile of {best_entry(matching, model_format).target} ships with latpred, so "
            f"there is no profile of yours {purpose}. Correct it with `latpred calibrate --csv`, "
            "or measure a machine of yours with `latpred profile --device local`."
        )
    if not own:
        target = query.with_defaults()
        raise ProfileError(
            f"There is no profile of yours for {target} {purpose}. Run: {target.profile_command}"
        )
    if (entry := best_entry(own, model_format)).is_estimate:
        raise ProfileError(
            f"The profile of {entry.target} is an estimate, with no measurements {purpose}. Give "
            "more times with --from-times FILE.csv, or measure the device with: "
            f"{entry.target.profile_command}"
        )
    return open_profile(entry, calibrated=False)
