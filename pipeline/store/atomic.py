"""Every local file that we write appears whole or not at all, even if the writer is killed."""

import ctypes
import errno
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensortap.pipeline.errors import RunFailed

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def writing(place: str | Path, keeps_old: bool = False) -> Iterator[None]:
    """Calls a full disk one, and names the user's path in place of a draft's."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        both = ". It cannot hold both the old and the new, so the old is kept" if keeps_old else ""
        raise OSError(error.errno, f"The disk is full{both}", str(place)) from None


def superseded(place: str | Path) -> RunFailed:
    return RunFailed(
        f"{place} was removed or replaced by another run, or a worker cannot see it. "
        "Give each run a place of its own."
    )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, as a file or a folder, which then takes the place of `path`.

    Files written beside the draft, such as a model's external data, are published with it.
    Earlier drafts of `path` are removed, so of two writers the later one wins.
    """
    prefix = f".tensortap-{zlib.crc32(os.fsencode(path.name)):08x}-"
    target = path.resolve() if path.is_symlink() else path
    folder = target.with_name(prefix + uuid.uuid4().hex)
    draft, old = folder / path.name, folder / folder.name
    with writing(path, keeps_old=path.exists()):
        for earlier in list(folder.parent.glob(f"{prefix}*")):
            with suppress(FileNotFoundError, PermissionError):
                remove_local(earlier.rename(folder))  # at once, so that no half of it is published
        folder.mkdir()
        try:
            yield draft
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            if companions := [file for file in folder.iterdir() if file != draft]:
                with suppress(FileNotFoundError):
                    target.rename(old)  # it must never be read with the new companions
                for file in companions:
                    file.replace(path.with_name(file.name))
            if target.is_dir():
                _swap_folders(draft, target, old)
            else:
                draft.replace(target)
        except Exception as error:
            if not folder.exists():
                raise superseded(path) from error
            if old.exists() and not target.exists():
                old.rename(target)
            raise
        finally:
            remove_local(folder)


def write_file(path: Path, content: bytes | memoryview) -> None:
    """The short way, for the many files inside a draft. It makes no folder."""
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def remove_local(path: Path) -> None:
    """A file or a folder, which others may still be writing to or removing."""
    while path.is_dir() and not path.is_symlink():
        try:
            shutil.rmtree(path)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
                raise
    with suppress(FileNotFoundError, NotADirectoryError):
        path.unlink()


def _swap_folders(draft: Path, target: Path, old: Path) -> None:
    """In one step where the file system can, which Python has no call for."""
    exchange = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    arguments = _AT_FDCWD, bytes(draft), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE
    if exchange is None or exchange(*arguments) != 0:
        target.rename(old)
        draft.rename(target)
