"""The container: a zip file of one JSON manifest, and a NumPy file for each array."""

import functools
import io
import json
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import latently
from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently._core.errors import TooLargeError
from latently.io.text import FormatError

VERSION = 1
MOST_MANIFEST_BYTES = 2**27
ARRAY_KINDS = "biufcSUmM"  # of dtype: none that could hold an object

_MOST_IMPLIED = 2**24
_MOST_GATHERED = 2**20  # bytes of arrays whose file is put together in memory
_PIECE = 2**18  # bytes that stay in cache between the read, the checksum and the copy
_MAGIC = np.lib.format.MAGIC_LEN  # bytes; the next two give the length of an array's header
_FORMAT, _MANIFEST = "latently model", "model.json"
# What zipfile, json, NumPy or a model's own checks raise on content that is not as we wrote it.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    *(SyntaxError, tokenize.TokenError),  # an array's header is parsed before its checksum is known
)


class Refusal(FormatError):
    """A file that is not loaded, for a reason other than damage."""

    def __init__(self, problem: str) -> None:
        super().__init__(None, problem)


def write(file: BinaryIO, content: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Write the manifest and the arrays. The same content gives the same bytes."""
    heading = {"format": _FORMAT, "version": VERSION, "written_by": latently.__version__}
    # zipfile goes back to complete each member, which in a file costs more than a small array does.
    is_small = sum(array.nbytes for array in arrays.values()) <= _MOST_GATHERED
    gathered = io.BytesIO()
    with zipfile.ZipFile(gathered if is_small else file, "w") as archive:
        for name, array in arrays.items():
            _write_array(archive, zipfile.ZipInfo(name), array)
        heading["checksum"] = _checksum(content["model"], archive)
        manifest = json.dumps({**heading, **content}, allow_nan=False).encode()
        _check_manifest(len(manifest))
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
    file.write(gathered.getbuffer())


@contextmanager
def opened(path: Path) -> Iterator[tuple[dict[str, Any], Callable[[str], Array]]]:
    """The manifest, and a function that reads an array. A failure within counts as damage."""
    with path.open("rb") as file:
        if not zipfile.stringFileHeader.startswith(file.read(4)):  # type: ignore[attr-defined]
            raise Refusal("This is not a .ltm file, which is a zip archive.")
        try:
            with zipfile.ZipFile(file) as archive:
                _check_members(archive, path.stat().st_size)
                yield _read_manifest(archive), _Arrays(archive).take
        except (Refusal, TooLargeError):
            raise
        except _DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise Refusal(f"The file is damaged or cut short ({cause}).") from None


def check_implied(n_items: int) -> None:
    """Refuse a few bytes that stand for countless items, as a range does."""
    if n_items > _MOST_IMPLIED:
        raise TooLargeError(f"The file is too large: it implies over {_MOST_IMPLIED:,} items.")


def _check_manifest(n_bytes: int) -> None:
    if n_bytes > MOST_MANIFEST_BYTES:
        limit = f"{MOST_MANIFEST_BYTES >> 20} MiB"
        raise TooLargeError(f"The file is too large: beside its arrays, it may unpack to {limit}.")


def _check_members(archive: zipfile.ZipFile, n_bytes: int) -> None:
    """Refuse, before unpacking anything, a file that would swell or that memory cannot hold."""
    members = archive.infolist()
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise ValueError("it is packed by an unknown method")
    unpacked = sum(member.file_size for member in members)
    _check_manifest(unpacked - n_bytes)
    fits_in_memory(unpacked // 8, "The model", "Load it on a larger one.")


def _read_manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    if _MANIFEST not in archive.namelist():
        raise Refusal(f"This is not a .ltm file, or a damaged one: it has no {_MANIFEST}.")
    size = archive.getinfo(_MANIFEST).file_size
    _check_manifest(size)
    with archive.open(_MANIFEST) as part:
        manifest = json.loads(part.read(size))
    if manifest["format"] != _FORMAT:
        raise Refusal("This is not a .ltm file.")
    if manifest["version"] > VERSION:
        raise Refusal(
            f"The file is in version {manifest['version']} of the format, which is newer than the "
            f"version {VERSION} that latently {latently.__version__} reads. Upgrade latently."
        )
    if "checksum" in manifest and manifest["checksum"] != _checksum(manifest["model"], archive):
        raise Refusal("The file is damaged: it has been edited since it was saved.")
    return manifest


def _checksum(model: Any, archive: zipfile.ZipFile) -> int:
    """A zip tool renews each member's own checksum, so that alone would let an edit pass."""
    arrays = [m for m in archive.infolist() if m.filename.startswith("arrays/") and not m.is_dir()]
    return zlib.crc32(json.dumps([model, sorted([m.filename, m.CRC] for m in arrays)]).encode())


def _write_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo, array: Array) -> None:
    """As `np.save` would, but without a copy."""
    header = np.lib.format.header_data_from_array_1_0(array)
    member.file_size = array.nbytes  # from which zipfile sees whether it needs 64 bits
    with archive.open(member, "w") as part:
        np.lib.format.write_array_header_1_0(part, header)
        part.write(array.ravel("F" if header["fortran_order"] else "C").view(np.uint8).data)


class _Arrays:
    """A file's arrays, each of which is read once."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._unread = {member.filename: member for member in archive.infolist()}
        # Parsing a header costs more than reading a small array, and many are of one shape.
        self._layout = functools.cache(_layout)

    def take(self, name: str) -> Array:
        """As `np.load` would, but that allocates whatever the header claims."""
        member = self._unread.pop(name)
        with self._archive.open(member) as part:
            header = part.read(_MAGIC + 2)
            header += part.read(int.from_bytes(header[_MAGIC:], "little"))
            shape, is_by_column, dtype = self._layout(header)
            n_bytes = math.prod(shape) * dtype.itemsize
            if dtype.kind not in ARRAY_KINDS or len(header) + n_bytes != member.file_size:
                raise ValueError(f"{name} is not a plain array of the size that it claims")
            if not n_bytes:
                check_implied(math.prod(max(length, 1) for length in shape))
            array = np.empty(shape, dtype, "F" if is_by_column else "C")
            cells = array.ravel("K").view(np.uint8).data
            for start in range(0, n_bytes, _PIECE):
                cells[start : start + _PIECE] = part.read(_PIECE)
        return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def _layout(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    np.lib.format.read_magic(text := io.BytesIO(header))
    return np.lib.format.read_array_header_1_0(text)
