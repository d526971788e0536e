"""Writing files so that a failure loses nothing."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    target = _real(path)
    # Not from tempfile, whose files only their owner may read.
    partial = target.with_name(f".latently-{secrets.token_hex(8)}")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a crash could leave the new name on an empty file
        partial.replace(target)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def check_destination(path: Path, *inputs: Path) -> None:
    """Raise ValueError, before any long work, unless `path` is safe to write."""
    try:
        target = _real(path)
        if target.is_dir():
            raise ValueError(f"{path}: is a folder; name a file in it")
        if not target.parent.is_dir():
            raise ValueError(f"{path}: there is no folder {target.parent}")
        is_there = target.exists()
        if is_there and any(other.exists() and target.samefile(other) for other in inputs):
            raise ValueError(f"{path}: is the input file; choose another name")
        if is_there and not target.is_file():
            raise ValueError(f"{path}: is not an ordinary file")
        if not os.access(target.parent, os.W_OK) or (is_there and not os.access(target, os.W_OK)):
            raise ValueError(f"{path}: cannot be written: permission denied")
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from error


def _real(path: Path) -> Path:
    """The file that is written: `a/../b` is `b`, even where there is no folder `a`."""
    return Path(os.path.realpath(path))
