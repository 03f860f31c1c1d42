"""Reads one sample: an .npz, .npy or image file, or a row of a Zarr group, as `GROUP[ROW]`."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import RunFailed, UserError, listing
from tensortap.pipeline.graph import Input
from tensortap.pipeline.locations import located, reaching, read_bytes, zarr_store
from tensortap.pipeline.lods import levels_among
from tensortap.workflows.readers.arrays import name_and_file, read_inputs
from tensortap.workflows.readers.numpy_files import parse_arrays
from tensortap.workflows.readers.preprocessing import Preprocessing, is_image, takes_images

if TYPE_CHECKING:
    import zarr

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class SampleReader:
    inputs: Sequence[Input]
    images: Preprocessing

    def read(self, location: str) -> dict[str, Array]:
        if match := re.fullmatch(r"(.+)\[([0-9]{1,18})\]", location, re.DOTALL):
            arrays = self._row(match[1], int(match[2]))
        elif is_image(location):
            arrays = self._image(location, None)
        else:
            content = parse_arrays(_opened(location), location)
            named = content if isinstance(content, dict) else {"": content}
            arrays = self._chosen(location, named)
        return {name: self._batched(name, array) for name, array in arrays.items()}

    def read_arguments(self, arguments: Iterable[str], sample: str | None) -> dict[str, Array]:
        """What `-i` and `--sample` name."""
        names = [wanted.name for wanted in self.inputs]
        arguments = list(arguments)
        parts = [read_inputs([typed for typed in arguments if not is_image(typed)], names)]
        for typed in filter(is_image, arguments):
            name, file = name_and_file(typed, names)
            parts.append(self._image(located(file), name))
        if sample is not None:
            parts.append(self.read(located(sample)))
        if self.images != Preprocessing() and not any(map(is_image, [*arguments, sample or ""])):
            raise UserError(f"{self.images.flags()[0]} is for images, and no input is one.")
        arrays: dict[str, Array] = {}
        for part in parts:
            if twice := arrays.keys() & part.keys():
                raise UserError(f"The input {min(twice)!r} is given twice.")
            arrays |= part
        return arrays

    def zarr_arrays(self, location: str) -> "dict[str, zarr.Array[Any]]":
        """The arrays of a Zarr group that are the model's inputs."""
        import zarr  # slow to import, and most runs read no Zarr

        with _decoding(location), warnings.catch_warnings(action="ignore"):  # of stray files
            node = zarr.open(zarr_store(location), mode="r")
            if isinstance(node, zarr.Array):
                return self._chosen(location, {"": node})
            found = {wanted.name: node.get(wanted.name) for wanted in self.inputs}
            named = {name: array for name, array in found.items() if isinstance(array, zarr.Array)}
            others = dict(node.arrays()) if len(named) < len(found) else {}
            return self._chosen(location, others | named)

    def _row(self, location: str, row: int) -> dict[str, Array]:
        arrays = self.zarr_arrays(location)
        if any(not array.ndim or row >= array.shape[0] for array in arrays.values()):
            raise UserError(f"{location} has no sample {row}.")
        with _decoding(location):
            return {name: np.asarray(array[row]) for name, array in arrays.items()}

    def _image(self, location: str, name: str | None) -> dict[str, Array]:
        fitting = [x for x in self.inputs if (x.name == name if name else takes_images(x))]
        if len(fitting) != 1:
            raise UserError(
                f"{location} is an image, which needs one input of four axes with 1, 3 or 4 "
                f"channels. The model's inputs are {listing([x.name for x in self.inputs])}. "
                "Save the inputs by name with numpy.savez."
            )
        return {fitting[0].name: self.images.read(_opened(location), location, fitting[0])}

    def _chosen(self, location: str, arrays: Mapping[str, T]) -> dict[str, T]:
        """Arrays beside a full set of inputs, such as labels, are left out."""
        names = [wanted.name for wanted in self.inputs]
        offsets = {level for name in names for level in levels_among(name, names)}
        needed = [name for name in names if name not in offsets]
        if not arrays:
            raise UserError(f"{location} holds no arrays.")
        if all(name in arrays for name in needed):
            return {name: arrays[name] for name in names if name in arrays}
        if len(arrays) == len(needed) == 1:
            return dict(zip(needed, arrays.values(), strict=True))
        if strange := [name for name in arrays if name not in names]:
            held = "an array with no name" if strange == [""] else listing(strange)
            raise UserError(
                f"{location} holds {held}, but the model's inputs are {listing(names)}. "
                "Save each array under its input's name."
            )
        return dict(arrays)

    def _batched(self, name: str, array: Array) -> Array:
        """A sample may be saved without its batch axis."""
        dims = next(wanted.dims for wanted in self.inputs if wanted.name == name)
        if dims and array.ndim == len(dims) - 1 and (dims[0] == 1 or not isinstance(dims[0], int)):
            return array[None]
        return array


def _opened(location: str) -> io.BytesIO:
    """Other errors are the machine's or the network's, and say nothing of the sample."""
    try:
        return io.BytesIO(read_bytes(location))
    except FileNotFoundError:
        raise UserError(f"{location} does not exist.") from None
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UserError(f"{location} cannot be read: {error.strerror}.") from None


@contextmanager
def _decoding(location: str) -> Iterator[None]:
    try:
        with reaching(location):
            yield
    except (RunFailed, UserError, ConnectionError, TimeoutError):
        raise
    except Exception as error:  # each codec raises errors of its own
        raise UserError(f"{location} is not a Zarr group, or is damaged: {error}") from None
