"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fraudband.errors import FraudbandError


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


def write_whole(path: str | Path, content: bytes) -> None:
    with whole_file(path) as draft:
        draft.write_bytes(content)
