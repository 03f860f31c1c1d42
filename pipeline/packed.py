"""A value that rides in the tasks of many runs, but is pickled once, and unpickled once a worker.

So the scheduler passes on only bytes, and a worker finds again what it has derived from the value.
"""

import threading
import uuid
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

import cachetools
import cloudpickle

T = TypeVar("T")

_KEPT_BYTES = 32 << 20  # as pickled


class Packed(Generic[T]):
    def __init__(self, value: T) -> None:
        self.value = value

    @cached_property
    def value(self) -> T:
        return cast("T", _unpacked(*self._sent)[0])

    @cached_property
    def _sent(self) -> tuple[str, bytes]:
        return uuid.uuid4().hex, cloudpickle.dumps(self.value)

    def __getstate__(self) -> dict[str, object]:
        return {"_sent": self._sent}


@cachetools.cached(
    cachetools.LRUCache(_KEPT_BYTES, getsizeof=lambda entry: entry[1]),
    key=lambda token, _: token,
    lock=threading.Lock(),
)
def _unpacked(token: str, content: bytes) -> tuple[Any, int]:
    return cloudpickle.loads(content), len(content)
