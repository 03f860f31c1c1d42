"""Packs a model for workers, with the weights from the files that they cannot see."""

import io
import threading
from collections.abc import Collection
from functools import cached_property
from typing import Any

import cloudpickle
import distributed

from tensortap.pipeline.sources import FileSource, FileStamp, MemorySource, read_whole

_unpacking = threading.Lock()


class Parcel(distributed.WorkerPlugin):
    """A value that the scheduler hands to each worker, also to one that joins or restarts later.

    `files` are those that its weights lie in.
    """

    def __init__(self, value: object, unseen: Collection[FileStamp] = ()) -> None:
        with io.BytesIO() as content:
            packer = _Packer(content, unseen)
            packer.dump(value)
            self._content, self.files = content.getvalue(), packer.files

    @cached_property
    def value(self) -> Any:
        value, self._content = cloudpickle.loads(self._content), b""
        return value


def unpack(name: str) -> Any:
    """In a task: the value of the worker's parcel of that name."""
    with _unpacking:
        parcel: Any = distributed.get_worker().plugins[name]
        return parcel.value


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Meets every weight, however deep in a recipe or a subgraph it lies."""

    def __init__(self, file: io.BytesIO, unseen: Collection[FileStamp]) -> None:
        super().__init__(file)
        self._unseen, self.files = unseen, set[FileStamp]()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, FileSource):
            self.files.add(value.file)
            if value.file in self._unseen:
                return MemorySource, (read_whole(value),)
        return super().reducer_override(value)
