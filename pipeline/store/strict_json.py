"""Results to and from strict JSON, in which NaN and infinity are "nan", "inf" and "-inf".

A dataclass is an object with its fields as keys, in order. Any tuple, named or not, is an array.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

import numpy as np

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T")
# For a field in which an integer must come back as one: a float cannot hold every int64.
Number: TypeAlias = int | float

_PIECE = 1000
_UNCHANGED = frozenset({str, int, bool, type(None)})


@overload
def to_json(value: "DataclassInstance") -> dict[str, Any]: ...
@overload
def to_json(value: object) -> Any: ...
def to_json(value: Any) -> Any:
    """A copy that `json.dumps` takes with `allow_nan=False`."""
    if type(value) is float:
        return value if math.isfinite(value) else str(value)
    if isinstance(value, (tuple, list)):
        return [item if type(item) in _UNCHANGED else to_json(item) for item in value]
    if type(value) in _UNCHANGED:
        return value
    if isinstance(value, dict):
        return {to_json(key): to_json(item) for key, item in value.items()}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, np.generic):
        return to_json(value.item())
    if isinstance(value, np.dtype):
        return value.name
    return {
        name: item if type(item := getattr(value, name)) in _UNCHANGED else to_json(item)
        for name in _field_names(value.__class__)
    }


def json_pieces(fields: Mapping[str, Any]) -> Iterator[str]:
    """The text of an object, with no copy of a long list ever held whole."""
    for at, (key, value) in enumerate(fields.items()):
        yield f"{', ' if at else '{'}{json.dumps(key)}: "
        if not (isinstance(value, list) and value):
            yield json.dumps(to_json(value), allow_nan=False)
            continue
        for start in range(0, len(value), _PIECE):
            text = json.dumps(to_json(value[start : start + _PIECE]), allow_nan=False)
            yield f"{', ' if start else '['}{text[1:-1]}"
        yield "]"
    yield "}"


def from_json(kind: type[T], stored: object) -> T:
    """Raises `ValueError` where it does not fit the annotations.

    Keys that `kind` lacks are ignored, and a field with a default may be missing.
    """
    import msgspec  # most commands read no result

    return msgspec.convert(stored, kind, strict=False, dec_hook=_numpy_value)


def fields_of(record: Any) -> dict[str, Any]:
    """A dataclass's values by name, as they are. `dataclasses.asdict` would copy each."""
    return {name: getattr(record, name) for name in _field_names(record.__class__)}


@functools.cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def _numpy_value(kind: type, stored: Any) -> object:
    return np.float64(float(stored)) if kind is np.floating else np.dtype(stored)
