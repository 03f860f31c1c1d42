"""From a value as a flag, a keyword or a jobs file gives it to the value that a group holds.

A check raises ValueError with what it wanted. Signatures show the type of its `value`.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from tensortap.pipeline.errors import UserError
from tensortap.workflows.options.paths import Place

_MAX_SIDE = 16384
_FILE_SUFFIXES = (".csv", ".html", ".json", ".log", ".npy", ".npz", ".onnx", ".txt")


def anything(value: Any) -> Any:
    return value


def switch(value: bool) -> bool:
    if value not in (True, False):
        raise ValueError("true or false")
    return bool(value)


def text(value: Place) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a name or a path")
    return os.fspath(value)


def word(value: str) -> str:
    return text(value).strip().lower()


def one_of(*choices: str) -> Callable[[str], str]:
    def check(value: str) -> str:
        if word(value) not in choices:
            raise ValueError(" or ".join(choices))
        return word(value)

    return check


def names(value: str | Iterable[str]) -> tuple[str, ...]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        return (text(value),)
    return tuple(map(str, value))


def at_least(minimum: int) -> Callable[[int], int]:
    def check(value: int) -> int:
        if not _is_integer(value) or value < minimum:
            raise ValueError(f"a whole number of at least {minimum}")
        return int(value)

    return check


def block_count(value: int) -> int:
    from tensortap.pipeline.planner.stages import MAX_BLOCKS  # imports NumPy

    if not (_is_integer(value) and 1 <= value <= MAX_BLOCKS):
        raise ValueError(f"a whole number from 1 to {MAX_BLOCKS}")
    return int(value)


def byte_count(value: int | str) -> int:
    from dask.utils import parse_bytes

    try:
        count = parse_bytes(str(value))
    except (OverflowError, ValueError):
        count = 0
    if count < 1:
        raise ValueError("a size such as 500MB or 2GiB")
    return count


def shapes(value: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]] | None:
    if not isinstance(value, Mapping) or not all(
        _is_list(shape) and all(map(_is_integer, shape)) for shape in value.values()
    ):
        raise ValueError("a list of dimensions under each input's name")
    return {name: tuple(map(int, shape)) for name, shape in value.items()} or None


def dimensions(value: Mapping[str, int]) -> dict[str, int] | None:
    if not isinstance(value, Mapping) or not all(_is_integer(n) and n >= 0 for n in value.values()):
        raise ValueError("a length under each dimension's name")
    return {name: int(length) for name, length in value.items()} or None


def numbers(value: str | float | Sequence[float]) -> tuple[float, ...]:
    try:
        found = tuple(float(Fraction(x) if "/" in x else x) for x in _items(value, ",;"))
    except (ArithmeticError, ValueError):
        found = ()
    if not found or not all(map(math.isfinite, found)):
        raise ValueError("a number, or numbers as in 0.485,0.456,0.406")
    return found


def finite(value: float) -> float:
    if not math.isfinite(number := value if isinstance(value, Real) else float(str(value))):
        raise ValueError("a finite number of decibels, such as 30")
    return number


def _up_to(limit: float, wanted: str) -> Callable[[float], float]:
    def check(value: float) -> float:
        with suppress(ValueError):
            if 0 <= (number := float(str(value))) <= limit:
                return number
        raise ValueError(wanted)

    return check


seconds = _up_to(math.inf, "a number of seconds, such as 60")
share = _up_to(1, "a share from 0 to 1, such as 0.9")
growth = _up_to(math.inf, "a share of the work, such as 0.25")


def positive_numbers(value: str | float | Sequence[float]) -> tuple[float, ...]:
    if min(found := numbers(value)) <= 0:
        raise ValueError("above 0")
    return found


def factor(value: str | float) -> float:
    first, *others = positive_numbers(value)
    if others:
        raise ValueError("one number")
    return first


def image_size(value: str | int | Sequence[int]) -> tuple[int, int]:
    sides = _items(value, ",x*\N{MULTIPLICATION SIGN}")
    lengths = [int(side) if re.fullmatch("[0-9]{1,5}", side) else 0 for side in sides]
    if len(lengths) not in (1, 2) or not all(0 < length <= _MAX_SIDE for length in lengths):
        raise ValueError(f"HEIGHTxWIDTH, as in 48x192, with sides up to {_MAX_SIDE}")
    return lengths[0], lengths[-1]


def parse_shapes(arguments: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """Takes commas or x between dimensions, and brackets, as other tools print them."""
    parsed = {}
    for argument in arguments:
        name, _, typed = argument.rpartition("=")
        lengths = typed.lower().strip("[](){} ,").replace("x", ",").split(",") if typed else []
        if not name or not all(length.strip().isdecimal() for length in lengths):
            raise UserError(f"--shape {argument!r} is not of the form NAME=1,3,224,224.")
        if name in parsed:
            raise UserError(f"--shape is given twice for {name!r}.")
        parsed[name] = tuple(map(int, lengths))
    return parsed


def parse_dimensions(arguments: Iterable[str]) -> dict[str, int]:
    parsed: dict[str, int] = {}
    for argument in arguments:
        name, _, length = map(str.strip, argument.rpartition("="))
        if not (name and length.isdecimal()):
            raise UserError(f"--dim {argument!r} is not of the form NAME=16.")
        if parsed.setdefault(name, int(length)) != int(length):
            raise UserError(f"--dim is given twice for {name!r}.")
    return parsed


def parse_store(store: str) -> str:
    if store.lower().endswith(_FILE_SUFFIXES) and not Path(store).exists():
        raise UserError(
            f"-o makes a Zarr store, which is a folder, and {store} is named as a file. Give "
            "-o RUN.zarr. For a file, redirect the output, or run `tensortap report` on the store."
        )
    return store


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def _items(given: Any, separators: str) -> list[str]:
    if isinstance(given, str):
        return re.split(f"[{separators}\\s]+", given.lower().strip("[](){} ,"))
    return [str(item) for item in (given if _is_list(given) else [given])]
