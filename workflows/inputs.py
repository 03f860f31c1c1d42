"""The inputs of one run, as every job takes them: arrays by name, or files."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

from numpy.typing import ArrayLike

from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.graph import Graph
from tensortap.workflows.arguments import Place, several
from tensortap.workflows.readers.preprocessing import Preprocessing
from tensortap.workflows.readers.samples import SampleReader

Inputs = Mapping[str, ArrayLike] | Place | Iterable[Place] | None


class ImageOptions(TypedDict, total=False):
    """The flags that turn an image into an input. None is the default."""

    size: str | int | Sequence[int] | None
    scale: str | float | None
    mean: str | float | Sequence[float] | None
    std: str | float | Sequence[float] | None
    channel_order: str | None


def given_arrays(
    graph: Graph, inputs: Inputs, sample: Place | None = None, images: ImageOptions | None = None
) -> Mapping[str, ArrayLike]:
    """Files are named as `-i` takes them, and `sample` as `--sample` does."""
    if unknown := (images or {}).keys() - ImageOptions.__annotations__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    reader = SampleReader(graph.inputs, Preprocessing.of(**images or {}))
    arrays = inputs if isinstance(inputs, Mapping) else {}
    try:
        files = [] if inputs is None or isinstance(inputs, Mapping) else several(inputs)
    except TypeError:
        names = listing([wanted.name for wanted in graph.inputs])
        raise UserError(f"Give arrays in a dict, under the inputs' names: {names}.") from None
    read = reader.read_arguments(files, None if sample is None else os.fspath(sample))
    if twice := arrays.keys() & read.keys():
        raise UserError(f"The input {min(twice)!r} is given twice.")
    return {**arrays, **read}
