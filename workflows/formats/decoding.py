"""Turns whatever a decoder raises on a user's file into a message that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager

from tensortap.pipeline.errors import RunFailed, UserError


@contextmanager
def decoding(where: object, kind: str) -> Iterator[None]:
    """`kind` is what the file should be, as in "an image"."""
    try:
        yield
    except (RunFailed, UserError):
        raise
    except (ConnectionError, TimeoutError) as error:
        raise RunFailed(f"{where} cannot be reached: {error}") from None
    except Exception as error:  # each codec and format has errors of its own
        if isinstance(error, OSError) and error.filename:
            raise UserError(f"{where} cannot be read: {error.strerror}.") from None
        reason = str(error).rstrip(".") or type(error).__name__
        raise UserError(
            f"{where} cannot be read as {kind}, and may be damaged: {reason}."
        ) from None
