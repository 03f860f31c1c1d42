"""A job's settings, checked the same way whether flags, Python or a jobs file gave them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tensortap.ops.tensors import Shape
from tensortap.pipeline.errors import UserError, did_you_mean
from tensortap.workflows.inputs.given import ImageOptions
from tensortap.workflows.inputs.preprocessing import Preprocessing
from tensortap.workflows.options import checked_blocks, parse_size


class Options(ImageOptions, total=False):
    """The flags of `tensortap batch` that shape a job. None is the default."""

    target: str | None
    precision: str | None
    overflow: str | None
    keep_fp32: str | Iterable[str] | None
    shapes: Mapping[str, Sequence[int]] | None
    fill: str | None
    seed: int | None
    plugins: str | Iterable[str] | None
    blocks: int | None
    memory_limit: int | str | None


KEYS = ("model", "dataset", *Options.__annotations__)


@dataclass(frozen=True, slots=True)
class Settings:
    model: str
    dataset: str
    target: str = "host"
    precision: str | None = None
    overflow: str = "inf"
    keep_fp32: tuple[str, ...] = ()
    images: Preprocessing = field(default_factory=Preprocessing)
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    fill: str = "ones"
    seed: int = 0
    plugins: tuple[str, ...] = ()
    blocks: int | None = None
    memory_limit: int | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        values = {key: value for key, value in given.items() if value is not None}
        for key in given:
            if key not in KEYS:
                raise UserError(f"There is no option {key!r}.{did_you_mean(key, KEYS)}")
        for key in ("model", "dataset"):
            if key not in values:
                raise UserError(f"No {key} is given.")
        flags = {key: values.pop(key, None) for key in ImageOptions.__annotations__}
        images = Preprocessing.of(**flags)
        return cls(images=images, **{key: _checked(key, value) for key, value in values.items()})

    def profile_arguments(self) -> list[str]:
        """The `tensortap profile` command that runs a sample as this job does, from any folder."""
        default = Settings(self.model, self.dataset)
        arguments = ["tensortap", "profile", anchored(self.model)]
        for key in ("target", "precision", "overflow", "fill", "seed", "blocks", "memory_limit"):
            if getattr(self, key) != getattr(default, key):
                arguments += [f"--{key.replace('_', '-')}", str(getattr(self, key))]
        shapes = (f"{name}={','.join(map(str, shape))}" for name, shape in self.shapes.items())
        repeated = {"keep-fp32": self.keep_fp32, "shape": shapes}
        repeated |= {"plugin": map(anchored, self.plugins)}
        arguments += [f"--{flag}={value}" for flag, values in repeated.items() for value in values]
        return arguments


def anchored(name: str, folder: Path = Path()) -> str:
    """The absolute path, where `name` is that of a file or folder under `folder`."""
    path = folder / os.path.expanduser(name)  # noqa: PTH111, since Path raises for an unknown user
    return str(path.absolute()) if os.path.exists(path) else name  # noqa: PTH110, or for a long name


def _checked(key: str, value: Any) -> Any:
    match key, value:
        case "model" | "dataset", str() | os.PathLike() if os.fspath(value):
            return os.fspath(value)
        case "target" | "precision" | "overflow" | "fill", str():
            return value.strip().lower()
        case "keep_fp32" | "plugins", str():
            return (value,)
        case "keep_fp32" | "plugins", Iterable():
            return tuple(map(str, value))
        case "seed", int() if _is_count(value):
            return value
        case "blocks", int() if _is_count(value):
            return checked_blocks(value)
        case "memory_limit", int() | str():
            return parse_size(value)
        case "shapes", Mapping() if all(map(_is_shape, value.values())):
            return {name: tuple(shape) for name, shape in value.items()}
    raise UserError(f"{value!r} is not a value that {key} takes.")


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _is_shape(value: object) -> bool:
    return isinstance(value, list | tuple) and all(map(_is_count, value))
