"""Reads one sample: an .npz, .npy or image file, or a row of a Zarr group, as `GROUP[ROW]`."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import RunFailed, UserError, listing
from tensortap.pipeline.ir.graph import Input
from tensortap.pipeline.ir.lods import levels_among
from tensortap.pipeline.store.locations import is_url, reaching, read_bytes, zarr_store
from tensortap.workflows.formats.decoding import decoding
from tensortap.workflows.formats.npy import load_arrays
from tensortap.workflows.inputs.preprocessing import image_input, is_image, takes_images
from tensortap.workflows.options.groups import Preprocessing

if TYPE_CHECKING:
    import zarr

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class SampleReader:
    inputs: Sequence[Input]
    images: Preprocessing
    optional: Sequence[Input] = ()  # taken only by name

    def read(self, location: str) -> dict[str, Array]:
        if match := re.fullmatch(r"(.+)\[([0-9]{1,18})\]", location, re.DOTALL):
            arrays = self._row(match[1], int(match[2]))
        elif is_image(location):
            arrays = self.image(location, None)
        else:
            content = load_arrays(_content(location), location)
            named = content if isinstance(content, dict) else {"": content}
            arrays = self._chosen(location, named)
        return {name: self._batched(name, array) for name, array in arrays.items()}

    def zarr_arrays(self, location: str) -> "dict[str, zarr.Array[Any]]":
        """The arrays of a Zarr group that are the model's inputs."""
        import zarr  # slow to import, and most runs read no Zarr

        with (
            decoding(location, "a Zarr group"),
            reaching(location),
            warnings.catch_warnings(action="ignore"),  # of stray files
        ):
            node = zarr.open(zarr_store(location), mode="r")
            if isinstance(node, zarr.Array):
                return self._chosen(location, {"": node})
            found = {x.name: node.get(x.name) for x in (*self.inputs, *self.optional)}
            named = {name: array for name, array in found.items() if isinstance(array, zarr.Array)}
            others = {} if all(x.name in named for x in self.inputs) else dict(node.arrays())
            return self._chosen(location, others | named)

    def _row(self, location: str, row: int) -> dict[str, Array]:
        arrays = self.zarr_arrays(location)
        if any(not array.ndim or row >= array.shape[0] for array in arrays.values()):
            raise UserError(f"{location} has no sample {row}.")
        with decoding(location, "a Zarr group"), reaching(location):
            return {name: np.asarray(array[row]) for name, array in arrays.items()}

    def image(self, location: str, name: str | None) -> dict[str, Array]:
        fitting = [x for x in self.inputs if (x.name == name if name else takes_images(x))]
        if len(fitting) != 1:
            raise UserError(
                f"{location} is an image, which needs one input of four axes with 1, 3 or 4 "
                f"channels. The model's inputs are {listing([x.name for x in self.inputs])}. "
                "Save the inputs by name with numpy.savez."
            )
        return {fitting[0].name: image_input(self.images, _content(location), location, fitting[0])}

    def _chosen(self, location: str, arrays: Mapping[str, T]) -> dict[str, T]:
        """Arrays beside a full set of inputs, such as labels, are left out."""
        names = [wanted.name for wanted in self.inputs]
        offsets = {level for name in names for level in levels_among(name, names)}
        needed = [name for name in names if name not in offsets]
        names += [wanted.name for wanted in self.optional]
        if not arrays:
            raise UserError(f"{location} holds no arrays.")
        if all(name in arrays for name in needed):
            return {name: arrays[name] for name in names if name in arrays}
        if len(arrays) == len(needed) == 1 and not any(x.name in arrays for x in self.optional):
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
        dims = next(x.dims for x in (*self.inputs, *self.optional) if x.name == name)
        if dims and array.ndim == len(dims) - 1 and (dims[0] == 1 or not isinstance(dims[0], int)):
            return array[None]
        return array


def _content(location: str) -> bytes:
    """An object store's other errors are the network's, and say nothing of the sample."""
    try:
        return read_bytes(location)
    except FileNotFoundError:
        raise UserError(f"{location} does not exist.") from None
    except OSError as error:
        fault = RunFailed if is_url(location) else UserError
        raise fault(f"{location} cannot be read: {error.strerror or error}.") from None
