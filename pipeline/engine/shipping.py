"""Packs a value for workers, with the weights from the files that they cannot see."""

import io
import threading
from collections.abc import Collection
from typing import Any

import cloudpickle
import distributed

from tensortap.pipeline.ir.sources import FileSource, FileStamp, MemorySource, read_whole

_unpacking = threading.Lock()


class Parcel(distributed.WorkerPlugin):
    """To a task it is a `Shared` value. `files` are those that the weights in it lie in.

    As a plugin, the scheduler hands it to each worker, also to one that joins or restarts later.
    """

    def __init__(self, value: object, unseen: Collection[FileStamp] = ()) -> None:
        with io.BytesIO() as content:
            packer = _Packer(content, unseen)
            packer.dump(value)
            self._content, self.files = content.getvalue(), packer.files

    @property
    def value(self) -> Any:
        with _unpacking:
            if self._content:
                self._value, self._content = cloudpickle.loads(self._content), b""
            return self._value

    def __getstate__(self) -> dict[str, bytes]:
        return {"_content": self._content or cloudpickle.dumps(self.value)}


def unpack(name: str) -> Any:
    """In a task: the value of the worker's parcel of that name."""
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
