"""One side of a comparison, whatever kind of file it came from."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tensortap.ops.tensors import Array, Shape

# Reads a tensor afresh, as consecutive runs of its flattened values.
Values: TypeAlias = Callable[[], Iterator[Array]]

BYTES_AT_ONCE = 1 << 21


class MeanStd(NamedTuple):
    """The oldest logs print no `std`."""

    mean: float
    std: float | None


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """What a side holds of one tensor. Its values stay on disk until they are asked for.

    `name` is what the side calls it, and `own_name` what the model does, where that is known.
    `alias` is `<buffer>_reuse<N>`. `live` is its own step and that of its last reader.
    A `flat` tensor's values may lie in another order than its shape says. The result of a Q/DQ
    pair names the tensor that it `dequantizes`. No layer of a stored run reads a `returned` one.
    """

    name: str
    own_name: str | None
    shape: Shape
    dtype: str = "float32"
    statistics: MeanStd | None = None
    values: Values | None = None
    alias: str | None = None
    op: str | None = None
    layer: str | None = None
    live: tuple[int, int] | None = None
    output: bool = False
    unused: bool = False
    flat: bool = False
    dequantizes: str | None = None
    returned: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Side:
    """`precision` is None where the file does not say what the run computed in.

    A `device` side may reuse names, and one that is `open_ended` may have been cut short.
    A `lone` side is one array that the user has picked out.
    """

    label: str
    entries: tuple[Entry, ...]
    precision: str | None = None
    ordered: bool = True
    device: bool = False
    open_ended: bool = False
    lone: bool = False
    model: str | None = None

    @property
    def has_ops(self) -> bool:
        return any(entry.op for entry in self.entries)


def files_in(folder: Path, suffix: str) -> list[Path]:
    """In the order of their numbers, without the hidden files that macOS and editors leave."""

    def natural(file: Path) -> list[str | int]:
        parts = re.split("([0-9]+)", file.name)
        return [int(part) if at % 2 else part for at, part in enumerate(parts)]

    visible = (file for file in folder.iterdir() if not file.name.startswith("."))
    return sorted((f for f in visible if f.suffix.lower() == suffix and f.is_file()), key=natural)
