"""Owning a store, and replacing its run. See "Replacing a run" in docs/store.md.

A writer owns a store while `.tensortap/TOKEN/owner` exists, and a later writer removes that folder.
A change is staged in the folder, the ownership is checked, and the change is then moved out of it.
So a writer that is superseded even after its check has nothing left to move.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tensortap.ops.tensors import Shape
from tensortap.pipeline.errors import RunFailed, UserError
from tensortap.pipeline.store.atomic import DISK_FULL, superseded, writing
from tensortap.pipeline.store.locations import (
    copy_objects,
    delete_objects,
    exists,
    is_file,
    is_url,
    make_folder,
    move_file,
    names_in,
    objects_in,
    remove,
    write_bytes,
)
from tensortap.pipeline.store.reader import (
    FORMAT_VERSION,
    JOBS,
    MARK,
    SHARDS,
    TENSORS,
    Kind,
    find_mark,
    holds_results,
    is_store,
    read_attributes,
)
from tensortap.pipeline.store.zarr_writer import METADATA, ArrayWriter, group_metadata

_WORK, _DRAFT = ".tensortap", ".draft"
_LEFTOVER = re.compile(r"[0-9a-f]{32}\.(partial|sign)")  # of a killed run of release 0.1


def check_writable(location: str, overwrite: bool) -> None:
    """Refuse, before any work, a place whose contents must not be replaced."""
    names = [name for name in names_in(location) if name != _WORK and not _LEFTOVER.fullmatch(name)]
    if METADATA in names and is_store(location):
        if not overwrite:
            raise UserError(f"{location} already holds a run. Pass --overwrite to replace it.")
    elif names or is_file(location):
        raise UserError(f"{location} exists and is not a tensortap store. Choose another place.")
    if not is_url(location):
        path = Path(location)
        nearest = next(folder for folder in (path, *path.parents) if folder.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise UserError(f"{location} cannot be written: {nearest} is not a writable folder.")


def leave_sign(location: str) -> str | None:
    """On a worker: write a file into a claimed store, and return its place if that worked."""
    sign = f"{location}/{_WORK}/{uuid.uuid4().hex}.sign"
    with suppress(OSError, RunFailed, UserError):
        if is_store(location):
            write_bytes(sign, b"")
            return sign
    return None


def drafts_of(location: str) -> list[str]:
    """The unfinished batches that are to replace a store's run."""
    names = set(names_in(f"{location}/{_WORK}")) - {_draft_in_use(location)}
    return [at for name in sorted(names) if is_store(at := f"{location}/{_WORK}/{name}")]


def write_summary(location: str, kind: Kind, summary: dict[str, Any], overwrite: bool) -> None:
    """Store a finished result that has no arrays."""
    with StoreWriter.replacing(location, kind, overwrite) as writer:
        writer.publish({"summary": summary})


@dataclass(frozen=True, slots=True)
class StoreWriter:
    """`own` is the writer's folder, and `draft` is where a run is built before it is published."""

    location: str
    kind: Kind
    own: str
    draft: str

    @classmethod
    def claim(cls, location: str, kind: Kind, draft_name: str | None = None) -> Self:
        """Take a store from any other writer, or make one. A draft that is named is resumed."""
        work, token = f"{location}/{_WORK}", uuid.uuid4().hex
        writer = cls(location, kind, f"{work}/{token}", f"{work}/{draft_name or token}{_DRAFT}")
        with writing(location):
            try:
                writer._take()
            except OSError as error:
                if error.errno not in DISK_FULL:
                    raise
                # What filled the disk may be an unfinished run, which has to go first.
                writer._remove_others(names_in(work))
                if not holds_results(find_mark(location)):
                    remove(f"{location}/{TENSORS}")
                writer._take()
        with writer.explaining_errors():
            writer._sweep()
            for name in filter(_LEFTOVER.fullmatch, names_in(location)):
                remove(f"{location}/{name}")
            if not is_store(location):
                writer.mark({})
        return writer

    @classmethod
    @contextmanager
    def replacing(cls, location: str, kind: Kind, overwrite: bool) -> Iterator[Self]:
        """For a run that cannot be resumed: unless it is published, nothing of it remains."""
        check_writable(location, overwrite)
        writer = cls.claim(location, kind)
        try:
            with writer.explaining_errors():
                if not holds_results(find_mark(location)):
                    writer.clear()
                yield writer
        finally:
            with suppress(OSError, RunFailed, UserError):  # the next writer removes what is left
                if _name(writer.draft) != _draft_in_use(location):
                    remove(writer.draft)
                writer.release()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.check_owner()
            store, in_draft, _ = self.location.partition(f"/{_WORK}/")
            with writing(store, keeps_old=bool(in_draft) or holds_results(find_mark(store))):
                raise

    @property
    def token(self) -> str:
        return _name(self.own)

    def check_owner(self) -> None:
        if not exists(f"{self.own}/owner"):
            remove(self.own)  # on S3, a staged file makes it anew
            raise superseded(self.location.partition(f"/{_WORK}/")[0])

    def begin_tensors(self) -> None:
        make_folder(self.draft)
        make_folder(f"{self.draft}/{TENSORS}")
        write_bytes(f"{self.draft}/{TENSORS}/{METADATA}", group_metadata({}))

    def array_writer(self, row: int, name: str, chunks: Shape | None = None) -> ArrayWriter:
        return ArrayWriter(
            self.draft, f"{TENSORS}/{row:05d}", {"name": name, "run": self.token}, chunks
        )

    def write_group(self, path: str, attributes: dict[str, Any]) -> None:
        """Make or replace a group of the store itself, in one step."""
        staged, group = f"{self.own}/{uuid.uuid4().hex}", f"{self.location}/{path}".rstrip("/")
        with self.explaining_errors():
            write_bytes(staged, group_metadata(attributes))
            self.check_owner()
            make_folder(group)
            move_file(staged, f"{group}/{METADATA}")

    def mark(self, content: dict[str, Any]) -> None:
        """Replace what the store says of itself. Without a `summary`, it is incomplete."""
        mark = {"format_version": FORMAT_VERSION, "kind": self.kind, **content}
        self.write_group("", read_attributes(self.location) | {MARK: mark})

    def clear(self) -> None:
        """Remove an unfinished run."""
        for folder in _folders_in(self.location):
            self._replace(folder, self.own)  # which holds none
        self.mark({})

    def publish(self, content: dict[str, Any]) -> None:
        """Make the draft the store's run. While its files move, readers are sent to the draft."""
        source, folders = self.draft, _folders_in(self.draft)
        if holds_results(find_mark(self.location)):
            if not is_url(source):  # a move would leave the draft, so links to it are moved
                source = self.own
                for folder in folders:
                    _link_tree(Path(self.draft, folder), Path(source, folder))
            self.mark(_read_from(f"{_WORK}/{_name(self.draft)}", self.kind, content))
            self._sweep()
        for folder in folders | _folders_in(self.location):
            self._replace(folder, source)
        self.mark(content)

    def finish(self) -> None:
        """Release a store whose run is complete, and leave no draft in it."""
        self._sweep()
        remove(self.draft)
        self.release()

    def release(self) -> None:
        """Give the store up, and remove it if it holds nothing."""
        is_empty = set(names_in(self.location)) <= {METADATA, _WORK}
        if is_empty and find_mark(self.location).keys() == {"format_version", "kind"}:
            with suppress(RunFailed):
                self.check_owner()
                move_file(f"{self.location}/{METADATA}", f"{self.own}/{METADATA}")
        remove(self.own)
        if not is_url(self.location):
            with suppress(OSError):  # unless they are empty
                Path(self.own).parent.rmdir()
                Path(self.location).rmdir()

    def _take(self) -> None:
        with suppress(FileNotFoundError):  # superseded already, as the first check will say
            make_folder(self.own, parents=True)
            write_bytes(f"{self.own}/owner", b"")

    def _sweep(self) -> None:
        names = names_in(f"{self.location}/{_WORK}")
        self.check_owner()  # after the listing, which therefore holds no writer that has won
        self._remove_others(names)

    def _remove_others(self, names: list[str]) -> None:
        """Writers first: only then is it settled which draft, if any, the store is read from."""
        others = set(names) - {self.token, _name(self.draft)}
        drafts = {name for name in others if name.endswith(_DRAFT)}
        for name in others - drafts:
            remove(f"{self.location}/{_WORK}/{name}/owner")
            remove(f"{self.location}/{_WORK}/{name}")
        for name in drafts and drafts - {_draft_in_use(self.location)}:
            remove(f"{self.location}/{_WORK}/{name}")

    def _replace(self, folder: str, root: str) -> None:
        """Put the folder that `root` holds, or nothing, in place of the store's."""
        source, target = f"{root}/{folder}", f"{self.location}/{folder}"
        if not is_url(target):
            has_new, has_old = exists(source), os.path.lexists(target)
            self.check_owner()
            if has_old:
                remove(str(Path(target).rename(f"{self.own}/removed")))
            if has_new:
                Path(source).rename(target)
            return
        new, old = objects_in(source), objects_in(target)
        self.check_owner()
        delete_objects([f"{target}/{name}" for name in old if name not in new])
        # Metadata first: it tells a reader of the old run that the chunks have changed.
        metadata = {name for name in new if _name(name) == METADATA}
        for names in (metadata, new.keys() - metadata):
            copy_objects([f"{source}/{n}" for n in names], [f"{target}/{n}" for n in names])


def _folders_in(location: str) -> set[str]:
    return {TENSORS, SHARDS, JOBS}.intersection(names_in(location))


def _name(location: str) -> str:
    return location.rpartition("/")[2]


def _draft_in_use(location: str) -> str:
    return _name(str(find_mark(location).get("draft")))


def _read_from(draft: str, kind: Kind, content: dict[str, Any]) -> dict[str, Any]:
    """A mark that finds its run's files in a draft."""

    def moved(entry: dict[str, Any]) -> dict[str, Any]:
        return entry | {"path": entry["path"] and f"{draft}/{entry['path']}"}

    if kind == "profile":
        summary = content["summary"]
        lods = {name: moved(entry) for name, entry in summary.get("lods", {}).items()}
        content = {
            "summary": summary | {"tensors": [*map(moved, summary["tensors"])], "lods": lods}
        }
    return content | {"draft": draft}


def _link_tree(source: Path, target: Path) -> None:
    if source.is_dir():
        target.mkdir()
        for entry in source.iterdir():
            _link_tree(entry, target / entry.name)
        return
    try:
        target.hardlink_to(source)
    except OSError:  # FAT and some network file systems have no hard links
        shutil.copyfile(source, target)
