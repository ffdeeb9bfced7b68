"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from fraudband.errors import FraudbandError
from fraudband.formats import check_version


@contextmanager
def whole_file(path: str | Path) -> Iterator[Path]:
    """A hidden name to write to, which takes the place of `path` if the block ends well."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FraudbandError(f"cannot write {path}: there is no folder {path.parent}")
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Those that a kill left behind. Only the folder's sole writer may call this."""
    for draft in list(folder.rglob(".*.part")):
        draft.unlink()


def write_whole(path: str | Path, content: bytes) -> None:
    with whole_file(path) as draft:
        draft.write_bytes(content)


_Record = TypeVar("_Record", bound=msgspec.Struct)
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]  # from any older format to the current one


def write_record(path: Path, record: msgspec.Struct) -> None:
    write_whole(path, msgspec.json.format(msgspec.json.encode(record)))


def read_record(
    path: Path, kind: type[_Record], version: int, upgrade: Upgrade | None = None
) -> _Record | None:
    """A JSON file with a `format` field; None if there is no such file."""
    if not path.is_file():
        return None
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if check_version(stored.get("format"), version, path) < version and upgrade:
            stored = upgrade(stored)
        return msgspec.convert(stored, kind, str_keys=True)
    except msgspec.DecodeError as error:
        raise FraudbandError(f"{path} is damaged ({error}); restore it") from None


@contextmanager
def sole_writer(folder: Path, command: str) -> Iterator[None]:
    """Make the folder, and refuse if the same command is already at work on it."""
    from filelock import FileLock, Timeout  # only writers pay for the import

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / f".{command}.lock").acquire(blocking=False)
    except Timeout:
        raise FraudbandError(f"another `fraudband {command}` is at work on {folder}") from None
    with lock:
        yield
