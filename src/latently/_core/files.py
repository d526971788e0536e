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
    target = Path(os.path.realpath(path))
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
    finally:
        partial.unlink(missing_ok=True)


def check_destination(path: Path, *inputs: Path) -> None:
    """Raise ValueError, before any long work, unless `path` is safe to write."""
    try:
        folder = Path(os.path.realpath(path)).parent
        if path.is_dir():
            raise ValueError(f"{path}: is a folder; name a file in it")
        if not folder.is_dir():
            raise ValueError(f"{path}: there is no folder {folder}")
        if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
            raise ValueError(f"{path}: is the input file; choose another name")
        if path.exists() and not path.is_file():
            raise ValueError(f"{path}: is not an ordinary file")
        if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise ValueError(f"{path}: cannot be written: permission denied")
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from error
