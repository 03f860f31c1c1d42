"""Users' own operators: the public decorator, and finding the modules that use it."""

import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from numpy.typing import DTypeLike

from tensortap.ops.kernels import rules
from tensortap.ops.kernels.registry import op
from tensortap.ops.tensors import FLOAT32, Array, DType, TensorType
from tensortap.pipeline.errors import UserError

ENTRY_POINT_GROUP = "tensortap.plugins"

Function = TypeVar("Function", bound=Callable[..., Any])
ShapeRule = Callable[..., Sequence[int]]


def register_op(
    name: str,
    *,
    domain: str,
    since: int = 1,
    elementwise: bool = False,
    shape: ShapeRule | None = None,
    dtypes: Sequence[DTypeLike] = (),
) -> Callable[[Function], Function]:
    """Register a NumPy function as the operator `name` of `domain`, from opset `since` on.

    The function takes the node's inputs by position and its attributes as keyword-only parameters.
    An `elementwise` operator broadcasts its inputs, and runs in blocks. Any other runs whole, and
    `shape`, a function of the inputs' shapes and the attributes, lets the layers after it split.
    `dtypes` has one entry for each output; by default there is one, of the first input's type.
    """

    def register(function: Function) -> Function:
        kernel = UsersFunction(function)
        types = functools.partial(_types, _broadcast_shape if elementwise else shape, tuple(dtypes))
        blocks = rules.elementwise if elementwise else None
        op(name, domain=domain, since=since, blocks=blocks, outputs=len(dtypes) or 1, types=types)(
            kernel
        )
        return function

    return register


def load_plugin(module: str) -> None:
    """Import a module, or a .py file. A file is sent to the workers with the tasks that use it."""
    file = Path(module if module.endswith(".py") else f"{module}.py")
    try:
        if file.is_file():
            _load_file(file.resolve())
        else:
            importlib.import_module(module)
    except Exception as error:  # it is the user's code
        raise UserError(f"The plugin {module} cannot be loaded: {_described(error)}") from error


@functools.cache
def load_installed_plugins() -> None:
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        load_plugin(entry_point.module)


def _load_file(file: Path) -> None:
    spec = importlib.util.spec_from_file_location(f"tensortap_plugin_{file.stem}", file)
    assert spec and spec.loader, "a .py file always has a loader"
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    cloudpickle.register_pickle_by_value(module)


@dataclass(frozen=True, slots=True)
class UsersFunction:
    """Keeps a function from changing its inputs, and from owning the arrays that get rounded."""

    function: Callable[..., Any]

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, *inputs: Array | None, **attributes: Any) -> tuple[Array, ...]:
        try:
            result = self.function(
                *(None if x is None else _frozen(x) for x in inputs), **attributes
            )
        except Exception as error:
            raise ValueError(f"{self.function.__name__} raised {_described(error)}") from error
        return tuple(map(_frozen, result if isinstance(result, tuple | list) else [result]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (cloudpickle.dumps(self.function),)


def _unpickled(function: bytes) -> UsersFunction:
    return UsersFunction(cloudpickle.loads(function))


def _frozen(x: Array) -> Array:
    view = np.asarray(x).view()
    view.flags.writeable = False
    return view


def _broadcast_shape(*shapes: Sequence[int] | None, **_: object) -> Sequence[int]:
    return np.broadcast_shapes(*(shape for shape in shapes if shape is not None))


def _types(
    shape: ShapeRule | None,
    dtypes: Sequence[DTypeLike],
    *inputs: TensorType | DType | Array | None,
    **attributes: object,
) -> tuple[TensorType | DType, ...]:
    given = (x if isinstance(x, np.dtype) else x.dtype for x in inputs if x is not None)
    outputs = tuple(np.dtype(dtype) for dtype in dtypes) or (next(given, FLOAT32),)
    if shape is None or any(isinstance(x, np.dtype) for x in inputs):
        return outputs
    lengths = tuple(
        map(int, shape(*(None if x is None else x.shape for x in inputs), **attributes))
    )
    return tuple(TensorType(lengths, dtype) for dtype in outputs)


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
