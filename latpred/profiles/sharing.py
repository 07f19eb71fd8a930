"""A profile as one file. What is imported is untrusted: no name in it ever becomes a path."""

import io
import re
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

from latpred.errors import LatpredError, ProfileError, UsageError, cause_of
from latpred.files import make_state_folder, read_within, write_atomically
from latpred.profiles.calibration import (
    CALIBRATION_FILE,
    MAX_CALIBRATION_BYTES,
    Calibration,
    calibration_bytes,
    load_calibration,
    save_calibration,
)
from latpred.profiles.library import Entry, folder_in_use, open_profile
from latpred.profiles.load_file import (
    LOAD_FILE,
    MAX_LOAD_BYTES,
    check_load_replaceable,
    load_model_bytes,
    read_load_model,
)
from latpred.profiles.profile_files import (
    MAX_RECORD_BYTES,
    PREDICTORS_FILE,
    RECORD_FILE,
    check_replaceable,
    load_profile,
    read_pair,
    write_pair,
)
from latpred.profiles.target import Target, TargetQuery
from latpred.scratch import ScratchFolder

MAX_ARCHIVE_BYTES = 50_000_000
_MOST_BYTES = {
    RECORD_FILE: MAX_RECORD_BYTES,
    PREDICTORS_FILE: MAX_ARCHIVE_BYTES,
    CALIBRATION_FILE: MAX_CALIBRATION_BYTES,
    LOAD_FILE: MAX_LOAD_BYTES,
}
_REMEDY = "Export it again with `latpred devices export`."
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError)


def export_archive(entry: Entry, path: Path) -> None:
    if path.exists() and not _may_overwrite(path):
        raise UsageError(f"{path} exists, and is not an exported profile. Choose another name.")
    calibration = open_profile(entry).current_calibration
    packed, pair = io.BytesIO(), read_pair(folder_in_use(entry))
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in zip((RECORD_FILE, PREDICTORS_FILE), pair, strict=True):
            archive.writestr(name, data)
        if calibration is not None:
            archive.writestr(CALIBRATION_FILE, calibration_bytes(_without_folders(calibration)))
        if (load_model := open_profile(entry).current_load_model) is not None:
            archive.writestr(LOAD_FILE, load_model_bytes(load_model))
    write_atomically(path, packed.getvalue())


def _may_overwrite(path: Path) -> bool:
    """A slip in the arguments must not cost a model, nor put a file in a device node's place."""
    if not path.is_file():
        return False
    if path.suffix == ".latpred" or not path.stat().st_size:
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return RECORD_FILE in archive.namelist()
    except _DAMAGE:
        return False


def _without_folders(calibration: Calibration) -> Calibration:
    """Where the user keeps their models is nobody else's business."""
    examples = (replace(x, model=re.split(r"[/\\]", x.model)[-1]) for x in calibration.examples)
    return replace(calibration, examples=tuple(examples))


def import_archive(path: Path, name: str | None, replace_existing: bool) -> Entry:
    files = _unpack(path)
    target, calibration = _checked(files, path)
    if name is not None:
        target = replace(target, device=TargetQuery.parse(name).device)
    # A shipped profile's calibration lies there alone.
    for file, what in ((RECORD_FILE, "profile"), (CALIBRATION_FILE, "calibration")):
        if (target.folder / file).exists() and not replace_existing:
            raise UsageError(
                f"There is already a {what} for {target}. Import this one under another name with "
                "--device NAME, or add --replace."
            )
    check_replaceable(target.folder)
    check_load_replaceable(target.folder)
    make_state_folder(target.folder)
    write_pair(target.folder, files[RECORD_FILE], files[PREDICTORS_FILE])
    if calibration is not None:
        save_calibration(calibration, target.folder)
    else:
        (target.folder / CALIBRATION_FILE).unlink(missing_ok=True)
    if LOAD_FILE in files:
        write_atomically(target.folder / LOAD_FILE, files[LOAD_FILE])
    else:
        (target.folder / LOAD_FILE).unlink(missing_ok=True)
    return Entry(target, target.folder)


def _unpack(path: Path) -> dict[str, bytes]:
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Name one that `latpred devices export` wrote.")
    try:
        with zipfile.ZipFile(io.BytesIO(read_within(path, MAX_ARCHIVE_BYTES))) as archive:
            names = archive.namelist()
            if not {RECORD_FILE, PREDICTORS_FILE} <= set(names) <= _MOST_BYTES.keys():
                raise ValueError("it does not hold a profile's files, and only those")
            return {name: _member(archive, name) for name in set(names)}
    except (*_DAMAGE, OSError) as error:
        cause = cause_of(error, "it cannot be unpacked")
        raise ProfileError(f"{path} is not an exported profile ({cause}). {_REMEDY}") from None


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Other methods of compression unpack a whole block at once, however large."""
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is packed in an unknown way")
    if entry.file_size > _MOST_BYTES[name]:
        raise ValueError(f"{name} is past the limit of {_MOST_BYTES[name] // 10**6} MB")
    with archive.open(entry) as member:
        return member.read(entry.file_size)


def _checked(files: dict[str, bytes], path: Path) -> tuple[Target, Calibration | None]:
    with ScratchFolder() as scratch:
        for name, data in files.items():
            (Path(scratch) / name).write_bytes(data)
        try:
            given = load_profile(Path(scratch), _REMEDY).record.target
            read_load_model(Path(scratch))
            target = TargetQuery.parse(**vars(given)).with_defaults()
            return replace(target, threads=given.threads), load_calibration(Path(scratch))
        except LatpredError as error:
            cause = str(error).replace(scratch, path.name)
            raise ProfileError(f"{path} cannot be imported: {cause}") from None
