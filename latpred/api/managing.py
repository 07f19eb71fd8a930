"""Listing, sharing and removing profiles."""

import dataclasses
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from latpred.device import registry
from latpred.errors import ProfileError, UsageError
from latpred.fusion.listing import Rule, list_rules
from latpred.profiles import library
from latpred.profiles.profile import Profile, ProfileSummary, summary_of
from latpred.profiles.sharing import export_archive, import_archive
from latpred.profiles.target import TargetQuery, profiles_folder


def devices(on_damaged: Callable[[ProfileError], None] | None = None) -> list[ProfileSummary]:
    """List your profiles, and those that ship.

    Args:
        on_damaged: Gets the error of each profile that cannot be read. Without it, that is raised.
    """
    summaries = []
    for entry in library.entries():
        try:
            summaries.append(summary_of(library.open_profile(entry), entry.folder))
        except ProfileError as error:
            if on_damaged is None:
                raise
            on_damaged(error)
    return summaries


def _exact_profile(query: TargetQuery) -> Profile:
    """Never the nearest: another runtime's rules say nothing of this one's."""
    entry = library.best_entry(library.matching_entries(query), None)
    return library.open_profile(entry, calibrated=False)


def describe_choice(
    device: str, runtime: str | None, provider: str | None, threads: int | None
) -> tuple[str, list[str]]:
    """The label and the caveats of the profile that `rules` and `export_profile` take."""
    profile = _exact_profile(TargetQuery.parse(device, runtime, provider, threads))
    return profile.label, profile.caveats()


def rules(
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
) -> list[Rule]:
    """List the fusion rules that were detected on a device, each with its evidence.

    A rule from timing has an estimated `confidence` too.

    Args:
        device: The device's name. `local` is this machine.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
    """
    record = _exact_profile(TargetQuery.parse(device, runtime, provider, threads)).record
    note = "" if record.measured else "borrowed from another machine for this estimate: "
    return [dataclasses.replace(x, evidence=note + x.evidence) for x in list_rules(record.rules)]


def export_profile(
    device: str,
    path: str | os.PathLike[str] | None = None,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
) -> Path:
    """Write a profile and its calibration as one file, and return its path.

    Args:
        device: The device's name. `local` is this machine.
        path: The file, or a folder for it. The default is the working folder.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
    """
    query = TargetQuery.parse(device, runtime, provider, threads)
    entry = library.best_entry(library.matching_entries(query), None)
    file = Path(os.path.expanduser(path or "."))  # noqa: PTH111  (pathlib raises on `~nobody`)
    if file.is_dir() or os.fspath(path or "").endswith(("/", os.sep)):
        file /= f"{'-'.join(entry.target.relative_folder.parts)}.latpred"
    export_archive(entry, file)
    return file


def import_profile(
    path: str | os.PathLike[str], device: str | None = None, *, replace: bool = False
) -> ProfileSummary:
    """Store a profile that `export_profile` wrote.

    Args:
        path: The exported file.
        device: The name to give the device here. The default is its own.
        replace: Whether to replace a profile of the same target.
    """
    entry = import_archive(Path(os.path.expanduser(path)), device, replace)  # noqa: PTH111
    return summary_of(library.open_profile(entry), entry.folder)


def remove_device(
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
) -> list[Path]:
    """Delete the matching profiles and their measurements, and return the removed paths.

    Without `runtime`, `provider` and `threads`, the device's address is forgotten too.

    Args:
        device: The device's name. `local` is this machine.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
    """
    query = TargetQuery.parse(device, runtime, provider, threads)
    parent = profiles_folder() / query.device
    folders = [x for x in parent.glob("*") if (t := library.target_of(x)) and query.matches(t)]
    whole = query == TargetQuery(query.device)
    with registry.exclusive_use(query.device):
        removed = [*folders, *(registry.forget(query.device) if whole else ())]
        for folder in folders:
            folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
    if not removed:
        shipped = library.matching_entries(query)[0].target
        raise UsageError(
            f"The profile of {shipped} ships with latpred, and cannot be removed. One of your own "
            f"takes its place: {shipped.profile_command}"
        )
    return removed
