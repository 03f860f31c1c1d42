"""Where stores and datasets lie: an absolute path, or an s3:// URL. Both use `/` on every system.

A location is never a pattern. fsspec's `rm`, `glob`, `cat` and `copy` read one as such, so only
its calls for a single file are used, with S3's own for listing.
"""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensortap.pipeline.errors import RunFailed, UserError
from tensortap.pipeline.store.atomic import remove_local, write_file

if TYPE_CHECKING:
    from zarr.storage import FsspecStore

# Other processes write to the same store, so no listing may be remembered.
_S3_OPTIONS = {"use_listings_cache": False, "config_kwargs": {"retries": {"max_attempts": 2}}}
_MAX_REQUESTS = 32  # in flight


def is_url(location: str) -> bool:
    return "://" in location


def located(place: str | os.PathLike[str]) -> str:
    """A form of `place` that means the same on a worker with another working folder."""
    scheme, separator, rest = os.fspath(place).partition("://")
    if not separator:
        return Path(place).expanduser().absolute().as_posix()
    if scheme.lower() != "s3" or not rest.strip("/") or "?versionId=" in rest:
        raise UserError(f"{place} is not a path, or a URL of the form s3://BUCKET/KEY.")
    import fsspec  # slow to import, and most runs need no URL

    try:
        fsspec.get_filesystem_class("s3")
    except ImportError:
        raise UserError(f"{place} needs s3fs. Install tensortap with its s3 extra.") from None
    return f"s3://{rest.strip('/')}"


def filesystem(location: str) -> Any:
    import fsspec

    return fsspec.filesystem("s3", **_S3_OPTIONS) if is_url(location) else fsspec.filesystem("file")


def zarr_store(location: str) -> "FsspecStore | Path":
    """What zarr's functions take as their store."""
    import fsspec
    from zarr.storage import FsspecStore

    if not is_url(location):
        return Path(location)
    s3 = fsspec.filesystem("s3", asynchronous=True, **_S3_OPTIONS)
    return FsspecStore(s3, path=location.removeprefix("s3://"))  # `from_url` would split at "::"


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
        return bool((filesystem(location) if is_url(location) else os.path).exists(location))


def is_file(location: str) -> bool:
    with reaching(location):
        return bool((filesystem(location) if is_url(location) else os.path).isfile(location))


def names_in(folder: str) -> list[str]:
    """Empty for a folder that does not exist."""
    if is_url(folder):
        return [name.rstrip("/") for name in objects_in(folder, delimiter="/")]
    with suppress(FileNotFoundError, NotADirectoryError):
        return [path.name for path in Path(folder).iterdir()]
    return []


def objects_in(folder: str, delimiter: str = "") -> dict[str, Any]:
    """On S3: what the listing says of each object, by its path inside the folder."""
    bucket, _, prefix = f"{folder.removeprefix('s3://')}/".partition("/")
    request, found = {"Bucket": bucket, "Prefix": prefix, "Delimiter": delimiter}, {}
    while True:
        try:
            with reaching(folder):
                page = filesystem(folder).call_s3("list_objects_v2", **request)
        except FileNotFoundError:
            raise UserError(f"{folder} cannot be used: there is no bucket {bucket!r}.") from None
        for entry in page.get("Contents", []) + page.get("CommonPrefixes", []):
            if name := (entry.get("Key") or entry["Prefix"]).removeprefix(prefix):
                found[name] = entry
        if not page.get("IsTruncated"):
            return found
        request["ContinuationToken"] = page["NextContinuationToken"]


def read_bytes(location: str) -> bytes:
    if not is_url(location):
        return Path(location).read_bytes()
    with reaching(location):
        return bytes(filesystem(location).cat_file(location))


def make_folder(location: str, parents: bool = False) -> None:
    if not is_url(location):
        Path(location).mkdir(parents=parents, exist_ok=True)


def write_bytes(location: str, content: bytes | memoryview) -> None:
    """Into a folder that exists. A reader finds all of it or none."""
    if not is_url(location):
        return write_file(Path(location), content)
    with reaching(location):
        filesystem(location).pipe_file(location, bytes(content))


def move_file(source: str, target: str) -> None:
    if not is_url(source):
        Path(source).replace(target)
        return
    copy_objects([source], [target])
    delete_objects([source])


def remove(location: str) -> None:
    """A file, or a folder with all that it holds."""
    if not is_url(location):
        return remove_local(Path(location))
    delete_objects([f"{location}/{name}" for name in objects_in(location)] or [location])


def copy_objects(sources: list[str], targets: list[str]) -> None:
    """Inside the server, many at once. Given two lists, fsspec expands no pattern."""
    if sources:
        with reaching(targets[0]):
            filesystem(targets[0]).copy(sources, targets, on_error="raise")


def delete_objects(urls: Sequence[str]) -> None:
    """A request for each: some servers deny a bulk delete to keys that are limited to a prefix."""
    if urls:
        with reaching(urls[0]), ThreadPoolExecutor(_MAX_REQUESTS) as pool:
            list(pool.map(filesystem(urls[0]).rm_file, urls))
