"""Where stores and datasets lie: an absolute path, or an s3:// URL."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fsspec

from tensortap.pipeline.errors import RunFailed, UserError

if TYPE_CHECKING:
    from zarr.storage import FsspecStore

# Other processes write to the same store, so no listing may be remembered.
_S3_OPTIONS = {"use_listings_cache": False, "config_kwargs": {"retries": {"max_attempts": 2}}}


def is_url(location: str) -> bool:
    return "://" in location


def located(place: str | os.PathLike[str]) -> str:
    """A form of `place` that means the same on a worker with another working folder."""
    scheme, separator, rest = os.fspath(place).partition("://")
    if not separator:
        return str(Path(place).expanduser().absolute())
    if scheme.lower() != "s3" or not rest.strip("/"):
        raise UserError(f"{place} is not a path, or a URL of the form s3://BUCKET/KEY.")
    try:
        fsspec.get_filesystem_class("s3")
    except ImportError:
        raise UserError(f"{place} needs s3fs. Install tensortap with its s3 extra.") from None
    return f"s3://{rest.strip('/')}"


def filesystem(location: str) -> Any:
    return fsspec.filesystem("s3", **_S3_OPTIONS) if is_url(location) else fsspec.filesystem("file")


def zarr_store(location: str) -> "FsspecStore | Path":
    """What zarr's functions take as their store."""
    from zarr.storage import FsspecStore

    return FsspecStore.from_url(location, _S3_OPTIONS) if is_url(location) else Path(location)


@contextmanager
def reaching(location: str) -> Iterator[None]:
    """Puts the errors of an object store's client, which are no OSErrors, in our own terms."""
    if not is_url(location):
        yield
        return
    from botocore import exceptions  # type: ignore[import-untyped]

    try:
        yield
    except (PermissionError, exceptions.NoCredentialsError, exceptions.ProfileNotFound) as error:
        raise UserError(
            f"Access to {location} is denied: {str(error).rstrip('.')}. "
            "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        ) from None
    except exceptions.ParamValidationError:
        raise UserError(f"{location} does not start with a valid bucket name.") from None
    except exceptions.BotoCoreError as error:
        raise RunFailed(f"{location} cannot be reached: {error}") from None


def exists(location: str) -> bool:
    with reaching(location):
        return bool(filesystem(location).exists(location))


def names_in(folder: str) -> list[str]:
    """Empty for a folder that does not exist."""
    with reaching(folder), suppress(FileNotFoundError, NotADirectoryError):
        return [path.rpartition("/")[2] for path in filesystem(folder).ls(folder, detail=False)]
    return []


def read_bytes(location: str) -> bytes:
    with reaching(location):
        return bytes(filesystem(location).cat_file(location))


def write_bytes(location: str, content: bytes | memoryview) -> None:
    """A reader finds all of it or none, even if the writer is killed."""
    if is_url(location):
        with reaching(location):
            filesystem(location).pipe_file(location, bytes(content))
        return
    path = Path(location)
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, location) from None


def remove(location: str) -> None:
    with reaching(location), suppress(FileNotFoundError):
        filesystem(location).rm(location, recursive=True)
