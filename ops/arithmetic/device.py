"""What an operator is told of the device, and how it is attached to the ordinary kernel."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from tensortap.ops.arithmetic.adders import Adder
from tensortap.ops.arithmetic.schemes import Arithmetic
from tensortap.ops.kernels.registry import KERNELS
from tensortap.ops.tensors import Shape

Function = TypeVar("Function", bound=Callable[..., Any])


class Device(NamedTuple):
    """`shapes` are those of the whole arguments, so that every block picks the same scheme."""

    arithmetic: Arithmetic
    shapes: tuple[Shape, ...]
    adder: Adder = Adder()


_TRAITS: list[tuple[str, int | None, dict[str, Any]]] = []


def attach_to_kernels() -> None:
    """Once every built-in kernel is registered, and before any of a user's is."""
    for name, since, trait in _TRAITS:
        kernels = KERNELS["", name]
        kernels[:] = [replace(k, **trait) if since in (None, k.since) else k for k in kernels]


def attached(trait: str, *names: str, since: int | None = None) -> Callable[[Function], Function]:
    """Sets a trait of these operators' kernels, or only of the one that begins at an opset."""

    def attach(function: Function) -> Function:
        _TRAITS.extend((name, since, {trait: function}) for name in names)
        return function

    return attach


def on_device(name: str, since: int | None = None) -> Callable[[Function], Function]:
    """It takes the device and the kernel's arguments. With None it leaves them to the kernel."""
    return attached("on_device", name, since=since)
