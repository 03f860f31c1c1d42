"""Reads a preload file, as the Ascend Vision SDK's MxInitFromConfig does.

A fault in the file's structure is a UserError. A fault in one entry is a ValueError, and only
skips that entry.
"""

import json
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any, get_args

from tensortap.ops.tensors import Shape, TensorType
from tensortap.ops.vision.operators import VISION_OPS
from tensortap.ops.vision.pixels import TypeName, named_type
from tensortap.pipeline.engine.trials import Trial
from tensortap.pipeline.errors import UserError, did_you_mean, listing

_MAX_FILE_BYTES = 4 << 20
_MAX_TEXT_LENGTH = 1024
_FORBIDDEN = re.compile(r"[^A-Za-z0-9 _+\-/,;.]")
_TENSOR_KEYS = ("input_shape", "input_type", "output_shape", "output_type")
_ATTRIBUTE_KEYS = ("attr_name", "attr_type", "attr_val")
# The attributes that a file may hold, as attr_name and attr_type. The others exist only in a call.
_FILE_ATTRIBUTES = {
    "AddWeighted": ("alpha;beta;gamma", "float;float;float"),
    "Compare": ("operation", "string"),
    "Multiply": ("scale", "double"),
    "Rescale": ("scale;bias", "float;float"),
    "ScaleAdd": ("scale", "float"),
    "Sort": ("axis;descending", "int;bool"),
    "SortIdx": ("axis;descending", "int;bool"),
    "ThresholdBinary": ("thresh;maxVal", "float;float"),
}


def read_operations(path: Path) -> dict[str, list[object]]:
    """Each operator's entries, still unchecked."""
    if path.suffix.lower() != ".json":
        raise UserError(f"{path} does not end in .json, as a preload file must. Rename it.")
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise ValueError(f"it is over {_MAX_FILE_BYTES >> 20} MiB")
        return _operations(json.loads(content, object_pairs_hook=_without_repeats))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    except (json.JSONDecodeError, RecursionError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    except ValueError as error:
        raise UserError(f"{path} is not a valid preload file: {error}.") from None


def parse_entry(op: str, entry: object) -> Trial:
    fields = _fields(entry, "it", _TENSOR_KEYS, _ATTRIBUTE_KEYS)
    for key, text in fields.items():
        if not isinstance(text, str) or len(text) > _MAX_TEXT_LENGTH:
            raise ValueError(f"{key} must be a string of at most {_MAX_TEXT_LENGTH} characters")
        if forbidden := _FORBIDDEN.search(text):
            raise ValueError(f"{key} may not contain {forbidden[0]!r}")
    inputs, outputs = _tensors(fields, "input"), _tensors(fields, "output")
    return Trial.checked(op, inputs, outputs, _attributes(op, fields))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"one object has the key {key!r} {count} times")
    return dict(pairs)


def _operations(root: object) -> dict[str, list[object]]:
    items = _fields(root, "its root", ["Operations"])["Operations"]
    if not isinstance(items, list):
        raise ValueError("'Operations' must be an array")
    operations: dict[str, list[object]] = {}
    for number, item in enumerate(items, 1):
        where = f"item {number} of 'Operations'"
        fields = _fields(item, where, ["name", "preload_list"], ["type"])
        name, entries = fields["name"], fields["preload_list"]
        if not (isinstance(name, str) and isinstance(entries, list)):
            raise ValueError(f"{where} needs a string as 'name' and an array as 'preload_list'")
        if name in operations:
            raise ValueError(f"{where} repeats {name!r}; join the two lists")
        operations[name] = entries
    return operations


def _fields(
    value: object, where: str, required: Collection[str], optional: Collection[str] = ()
) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{where} must be an object with {listing(required)}")
    allowed = [*required, *optional]
    for key in value:
        if key not in allowed:
            raise ValueError(f"{where} has the unknown key {key!r}; it takes {listing(allowed)}")
    if missing := [key for key in required if key not in value]:
        raise ValueError(f"{where} lacks {listing(missing)}")
    return value


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(";")]


def _tensors(fields: dict[str, str], side: str) -> tuple[TensorType, ...]:
    shapes, names = _items(fields[f"{side}_shape"]), _items(fields[f"{side}_type"])
    if len(shapes) != len(names):
        raise ValueError(f"{side}_shape has {len(shapes)} items, and {side}_type {len(names)}")
    for name in names:
        if name not in get_args(TypeName):
            hint = did_you_mean(name.lower(), get_args(TypeName))
            hint = " Write 'float'." if name == "float32" else hint
            raise ValueError(f"{side}_type {name!r} is not a type of the SDK.{hint}")
    pairs = zip(shapes, names, strict=True)
    return tuple(TensorType(_shape(shape, side), named_type(name)) for shape, name in pairs)


def _shape(text: str, side: str) -> Shape:
    lengths = text.split(",")
    if not all(length.strip().isdecimal() and int(length) for length in lengths):
        raise ValueError(f"{side}_shape {text!r} is not positive integers parted by commas")
    return tuple(map(int, lengths))


def _attributes(op: str, fields: dict[str, str]) -> dict[str, Any]:
    if not any(key in fields for key in _ATTRIBUTE_KEYS):
        return {}
    if op not in _FILE_ATTRIBUTES:
        raise ValueError("it takes no attributes in a preload file")
    names, kinds, values = (_items(fields.get(key, "")) for key in _ATTRIBUTE_KEYS)
    wanted_names, wanted_kinds = _FILE_ATTRIBUTES[op]
    if (names, kinds) != (_items(wanted_names), _items(wanted_kinds)):
        raise ValueError(f"attr_name must be {wanted_names!r}, and attr_type {wanted_kinds!r}")
    if len(values) != len(names):
        raise ValueError(f"attr_val must have a value for each of {wanted_names!r}")
    pairs = zip(names, values, strict=True)
    return {name: VISION_OPS[op].parse(name, value) for name, value in pairs}
