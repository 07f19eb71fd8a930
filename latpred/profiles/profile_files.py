"""A profile's folder: `profile.json` and `predictors.npz`, which hold data and nothing to run.

The two files change together. New predictors are written under another name, then the JSON that
holds their checksum, and only then do they take their own name. A kill at any point leaves a pair.
"""

import hashlib
import io
import json
import re
import zipfile
import zlib
from dataclasses import fields
from functools import cache, lru_cache
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from latpred.errors import ProfileError, cause_of
from latpred.files import read_versioned_json, read_within, shipped, write_atomically
from latpred.fusion.kernel_type import KernelType
from latpred.graph.structure import Array
from latpred.predictors.columns import FEATURES, TERMS, term_column
from latpred.predictors.kernel_model import KernelModel
from latpred.predictors.layer_model import LAYER_TERMS, LayerModel
from latpred.predictors.lookup_table import LookupTable
from latpred.profiles import forest_arrays
from latpred.profiles.profile import FIRST_METHODS, Profile, ProfileRecord

FORMAT = 2
RECORD_FILE, PREDICTORS_FILE, _NEXT_FILE = "profile.json", "predictors.npz", "predictors.next.npz"
MAX_RECORD_BYTES, MAX_PREDICTOR_BYTES = 20_000_000, 200_000_000
_PACKINGS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_NUMBER_TYPES = ("uint8", "int32", "int64", "float32", "float64")
_LARGEST_NUMBER = 1e9  # beyond any real profile, and small enough that no prediction overflows
_BASE_KEY, _BASE_FOLDER = "predictors_in", re.compile(r"bases/[a-z]+")
_MOST_PATTERNS, _LONGEST_PATTERN = 100, 12
# Predictors of format 1 are known by having no more terms, also when a later format holds them.
_FORMAT_1_TERMS = term_column("parted_bytes")


@cache
def _record_adapter() -> TypeAdapter[ProfileRecord]:
    return TypeAdapter(ProfileRecord)


def save_profile(profile: Profile, folder: Path) -> None:
    """Write a profile's two files."""
    kernels, layers, packed = profile.kernel_model, profile.layer_model, io.BytesIO()
    by_type = {"kernel_largest": kernels.largest, "kernel_errors": kernels.errors}
    named: dict[str, Any] = {name: x for name, x in by_type.items() if x is not None}
    named |= forest_arrays.to_arrays(kernels.forests)
    if profile.lookup_table:
        named |= {f"lookup_{name}": array for name, array in vars(profile.lookup_table).items()}
    terms = _FORMAT_1_TERMS if kernels.is_format_1 else TERMS
    np.savez_compressed(
        packed,
        kernel_types=np.array(list(map(str, kernels.types))),
        kernel_coefficients=kernels.coefficients[:, :terms],
        layer_types=np.array(layers.types),
        layer_coefficients=layers.coefficients,
        **named,
    )
    checksum = hashlib.sha256(packed.getvalue()).hexdigest()
    write_pair(folder, _record_bytes(profile.record, checksum), packed.getvalue())


def save_record(record: ProfileRecord, checksum: str, folder: Path, base: str = "") -> None:
    """A new record for the predictors that are there, so that their calibration still holds.

    Shipped profiles share those of a `base`, which is a folder among them.
    """
    write_atomically(folder / RECORD_FILE, _record_bytes(record, checksum, base))


def _record_bytes(record: ProfileRecord, checksum: str, base: str = "") -> bytes:
    data = _record_adapter().dump_python(record, mode="json") | ({_BASE_KEY: base} if base else {})
    return json.dumps({"format": FORMAT, "predictors_sha256": checksum, **data}, indent=1).encode()


def write_pair(folder: Path, record: bytes, predictors: bytes) -> None:
    """Replace both files, so that a kill leaves either the old pair or the new."""
    _finish_interrupted_save(folder)
    write_atomically(folder / _NEXT_FILE, predictors)
    write_atomically(folder / RECORD_FILE, record)
    (folder / _NEXT_FILE).replace(folder / PREDICTORS_FILE)


def read_pair(folder: Path) -> tuple[bytes, bytes]:
    """The bytes of the record, and of the predictors that belong to it."""
    data = _read_json(folder)
    return json.dumps(data, indent=1).encode(), _matching_predictors(folder, data)[1]


def _finish_interrupted_save(folder: Path) -> None:
    try:
        if _matching_predictors(folder, _read_json(folder))[0] == _NEXT_FILE:
            (folder / _NEXT_FILE).replace(folder / PREDICTORS_FILE)
    except (OSError, ValueError, RecursionError):
        pass  # there is no sound profile to protect


def holds_estimate(folder: Path) -> bool:
    """Without loading it. A damaged one is reported when it is opened."""
    try:
        return _read_json(folder).get("measured") is False
    except (OSError, ValueError, RecursionError, ProfileError):
        return False


def check_replaceable(folder: Path) -> None:
    """Raise `ProfileError` if the folder holds a profile in a newer format."""
    try:
        _read_json(folder)
    except (OSError, ValueError, RecursionError):
        return  # missing or damaged, which a new profile mends


def load_profile(folder: Path, remedy: str) -> Profile:
    """Read and check a profile. Raises `ProfileError` if it is damaged."""
    try:
        data = _read_json(folder)
        record = _record_adapter().validate_python(data)
        _check_record(record)
        kernels, layers, lookup = _predictors(_matching_predictors(folder, data)[1])
        return Profile(record, kernels, layers, data["predictors_sha256"], lookup_table=lookup)
    except ValidationError as error:
        cause = f"in {RECORD_FILE}, {cause_of(error)}"
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}"
    except (ValueError, KeyError, TypeError, EOFError, RecursionError, MemoryError) as error:
        cause = cause_of(error)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, AttributeError):
        cause = f"{PREDICTORS_FILE} cannot be unpacked"
    raise ProfileError(f"The profile in {folder} is damaged ({cause}). {remedy}")


def _read_json(folder: Path) -> dict[str, Any]:
    return read_versioned_json(folder / RECORD_FILE, FORMAT, MAX_RECORD_BYTES, ProfileError)


def _matching_predictors(folder: Path, data: dict[str, Any]) -> tuple[str, bytes]:
    # In this order, because a save under way renames the first to the second.
    paths = [folder / _NEXT_FILE, folder / PREDICTORS_FILE]
    if _BASE_FOLDER.fullmatch(str(base := data.get(_BASE_KEY))):
        paths.append(shipped(f"profiles/{base}") / PREDICTORS_FILE)
    for path in paths:
        try:
            packed = read_within(path, MAX_PREDICTOR_BYTES)
        except FileNotFoundError:
            continue
        if hashlib.sha256(packed).hexdigest() == data.get("predictors_sha256"):
            return path.name, packed
    raise ValueError(f"{PREDICTORS_FILE} is missing, or is not the one that {RECORD_FILE} names")


def _unpack(packed: bytes) -> dict[str, Array]:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        if any(entry.compress_type not in _PACKINGS for entry in archive.infolist()):
            raise ValueError(f"{PREDICTORS_FILE} is packed in an unknown way")
        if sum(entry.file_size for entry in archive.infolist()) > MAX_PREDICTOR_BYTES:
            raise ValueError(f"{PREDICTORS_FILE} unpacks to over {MAX_PREDICTOR_BYTES // 10**6} MB")
    try:
        with np.load(io.BytesIO(packed), allow_pickle=False) as stored:
            arrays = dict(stored)
    except (TokenError, SyntaxError, OverflowError, IndexError):  # from NumPy's header parser
        raise ValueError(f"{PREDICTORS_FILE} has a broken header") from None
    if any(x.dtype.kind != "U" and x.dtype.name not in _NUMBER_TYPES for x in arrays.values()):
        raise ValueError(f"{PREDICTORS_FILE} holds numbers of an unknown type")
    return arrays


def _check_record(record: ProfileRecord) -> None:
    if not record.accuracy.keys() >= set(FIRST_METHODS):
        raise ValueError("a method has no accuracy")
    if record.fit and record.measured:
        raise ValueError("it is fitted to times, yet says that it was measured")
    numbers = [*vars(record.correction).values(), *vars(record.flops_line).values()]
    numbers += vars(record.flops_bytes_line or record.flops_line).values()
    numbers.append(record.drift_factor)
    if max(*numbers, *(x.interval_factor for x in record.accuracy.values())) > _LARGEST_NUMBER:
        raise ValueError("a number in it is impossibly large")
    patterns = record.rules.patterns
    if len(patterns) > _MOST_PATTERNS or any(len(x.layers) > _LONGEST_PATTERN for x in patterns):
        raise ValueError("its patterns are too many or too long")
    for pattern in patterns:
        read = {source for layer in pattern.layers for source in layer.inputs}
        in_order = all(max(x.inputs, default=i) < i for i, x in enumerate(pattern.layers))
        first = max(min({-1, *read}), -2 * _LONGEST_PATTERN)
        narrow = all(len(layer.inputs) <= 2 for layer in pattern.layers)
        if (
            not pattern.layers
            or not in_order
            or not narrow
            or read != set(range(first, len(pattern.layers) - 1))
        ):
            raise ValueError(f"the layers of pattern '{pattern.name}' are not connected")


@lru_cache(maxsize=2)  # many shipped profiles have the same
def _predictors(packed: bytes) -> tuple[KernelModel, LayerModel, LookupTable | None]:
    arrays = _unpack(packed)

    def table(prefix: str, terms: int) -> tuple[tuple[str, ...], Array]:
        types, coefficients = arrays[f"{prefix}_types"], arrays[f"{prefix}_coefficients"]
        if coefficients.ndim == 2 and 0 < coefficients.shape[1] < terms:
            coefficients = np.pad(coefficients, ((0, 0), (0, terms - coefficients.shape[1])))
        sound = coefficients.shape == (len(types) + 1, terms) and np.isfinite(coefficients).all()
        if not sound or not 0 <= coefficients.min() <= coefficients.max() <= _LARGEST_NUMBER:
            raise ValueError(f"the {prefix} coefficients are not valid")
        return tuple(map(str, types)), coefficients

    types, coefficients = table("kernel", TERMS)
    forests = forest_arrays.from_arrays(arrays)
    if not forests.is_sound(len(types), FEATURES):
        raise ValueError("the forests are not valid")
    largest = arrays.get("kernel_largest")
    if largest is not None and not (largest.shape == (len(types), 2) and (largest >= 0).all()):
        raise ValueError("the kernels' sizes are not valid")
    errors = arrays.get("kernel_errors")
    if errors is not None and not (errors.shape == (len(types),) and (abs(errors) <= 1).all()):
        raise ValueError("the kernels' errors are not valid")
    layer_model = LayerModel(*table("layer", LAYER_TERMS))
    lookup_table = None
    if "lookup_keys" in arrays:
        lookup_table = LookupTable(*(arrays[f"lookup_{x.name}"] for x in fields(LookupTable)))
        if not lookup_table.is_sound():
            raise ValueError("the lookup table is not valid")
    kernel_types = tuple(map(KernelType.parse, types))
    is_format_1 = arrays["kernel_coefficients"].shape[1] <= _FORMAT_1_TERMS
    kernel_model = KernelModel(kernel_types, coefficients, forests, largest, errors, is_format_1)
    return kernel_model, layer_model, lookup_table
