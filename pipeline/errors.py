"""The two ways in which a job ends early, and wording that their messages share."""

import difflib
from collections.abc import Collection, Iterable

_MAX_LISTED = 8
# What NumPy, onnx.reference and our kernels raise for values that an operator cannot take.
KERNEL_ERRORS = (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError)


class UserError(Exception):
    """Bad input or usage. The message names the cause and the fix."""


class RunFailed(Exception):
    """The input was fine, but the machine or the cluster could not finish the run."""


def layer_failed(layer: str, error: Exception) -> UserError:
    return UserError(
        f"Layer {layer!r} cannot be computed: {str(error).rstrip('.')}.\n"
        "Check that the inputs' shapes and values are ones that the model supports."
    )


def listing(names: Collection[str]) -> str:
    shown = ", ".join(repr(name) for name, _ in zip(names, range(_MAX_LISTED), strict=False))
    hidden = len(names) - _MAX_LISTED
    return f"{shown} and {hidden} more" if hidden > 0 else shown or "none"


def did_you_mean(name: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(names), n=3)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""


def dims(shape: Iterable[object]) -> str:
    """A shape in the notation of Paddle-Lite's tables."""
    return "{" + ",".join(map(str, shape)) + "}"
