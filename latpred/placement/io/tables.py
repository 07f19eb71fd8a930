"""The tables of a user's file. Keys and names may be in any letter case."""

import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from latpred.errors import ClusterError, cause_of, suggest
from latpred.files import decode_text

# Figures are kept to a range in which every time and sum stays finite.
SMALLEST, LARGEST = 1e-9, 1e12
MAX_BYTES = 1_000_000
MAX_HOSTS = 64
_MAX_LINE = 2_000  # the parser's time grows with the square of a dotted key's length


def read_toml(path: Path, what: str, needs: str) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ClusterError(
            f"Cannot open the {what} file: {error.strerror}. Check the path."
        ) from error
    text = decode_text(data)
    if len(data) > MAX_BYTES or any(len(line) > _MAX_LINE for line in text.split("\n")):
        raise ClusterError(
            f"A {what} file is at most 1 MB, in lines of at most {_MAX_LINE} characters. "
            "Check that this is the right file."
        )
    if not text.strip():
        raise ClusterError(f"The {what} file is empty. It needs {needs}.")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, tomllib.TOMLDecodeError) else cause_of(error)
        raise ClusterError(
            f"The {what} file is not valid TOML: {cause}. "
            'Write text in straight quotes and numbers with a point, as in source = "camera".'
        ) from None


def expecting(remedy: str) -> WrapValidator:
    """Gives a type's errors a message that says what to write."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            if error.errors()[0]["type"] == "value_error":  # an entry's own, which says more
                raise
            found = "is missing" if value is None else f"cannot be {value!r:.40}"
            raise ValueError(f"{found}. {remedy}") from None

    return WrapValidator(validate)


def readable_up_to(newest: int) -> AfterValidator:
    """Checks a file's `format`."""

    def validate(version: float) -> float:
        if version > newest:
            raise ValueError(f"is {version:g}, newer than this latpred reads. Upgrade latpred.")
        return version

    return AfterValidator(validate)


def listed(value: Any) -> Any:
    """Lets one value stand for a list of it."""
    return value if isinstance(value, list) else [value]


Positive = Annotated[
    float,
    Field(ge=SMALLEST, le=LARGEST, allow_inf_nan=False),
    expecting(f"Give a positive number up to {LARGEST:g}, without quotes."),
]
NonNegative = Annotated[
    float,
    Field(ge=0, le=LARGEST, allow_inf_nan=False),
    expecting(f"Give zero or a positive number up to {LARGEST:g}, without quotes."),
]
Text = Annotated[str, expecting("Give a name in quotes.")]
Name = Annotated[str, Field(min_length=1), expecting("Give a name in quotes.")]
Names = Annotated[list[str], BeforeValidator(listed), expecting("Give a list of names in quotes.")]
Flag = Annotated[bool, expecting("Give true or false, without quotes.")]
Entries = Annotated[list[Any], Field(min_length=1), expecting("Give a list of one or more tables.")]


class Table(BaseModel):
    """The base of each table's model."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def read(cls, given: Any, where: str) -> Self:
        """Validate one table. A null counts as left out.

        Raises:
            ClusterError: It names the key, the cause and the remedy.
        """
        keys, required = _keys_of(cls)
        if not isinstance(given, dict):
            raise ClusterError(f"{where} must be a table with keys from: {', '.join(keys)}.")
        values = {str(key).strip().lower(): value for key, value in given.items()}
        if len(values) < len(given):
            raise ClusterError(f"{where} gives a key twice, in different case. Keep one.")
        values = {key: x for key, x in values.items() if x is not None or key not in keys}
        try:
            # A missing key goes to its type as None, so that the message has the type's remedy.
            return cls.model_validate(dict.fromkeys(required) | values)
        except ValidationError as error:
            first = min(error.errors(), key=lambda x: x["type"] != "extra_forbidden")
        key, *entry = map(str, first["loc"])
        if first["type"] == "extra_forbidden":
            raise ClusterError(f"Unknown key '{key}' in {where}. {suggest(key, keys)}")
        subject = f"'{entry[0]}' in '{key}' of" if entry else f"'{key}' in"
        raise ClusterError(f"{subject} {where} {first['msg'].removeprefix('Value error, ')}")


@cache
def _keys_of(table: type[Table]) -> tuple[list[str], list[str]]:
    """All of them, and those that are required."""
    fields = {field.alias or name: field for name, field in table.model_fields.items()}
    return list(fields), [key for key, field in fields.items() if field.is_required()]


class HostNames:
    def __init__(self, names: Iterable[str]) -> None:
        given = list(names)
        self._names = {name.strip().casefold(): name for name in given}
        if len(self._names) < len(given):
            raise ClusterError("Two hosts have names that differ only in case. Rename one.")
        if len(given) > MAX_HOSTS:
            raise ClusterError(f"There are more than {MAX_HOSTS} hosts. Leave out the slowest.")

    def find(self, given: str, where: str) -> str:
        if (key := str(given).strip().casefold()) not in self._names:
            raise ClusterError(
                f"Unknown host '{given}' in {where}. {suggest(key, self._names.values())}"
            )
        return self._names[key]
