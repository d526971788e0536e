"""Files by their extension, gzipped or not."""

import contextlib
import gzip
import importlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import latently
from latently._core.errors import TooLargeError
from latently._core.files import replacing
from latently.io.text import FormatError, Passage

if TYPE_CHECKING:
    from latently.bayesnet.network import Network

MOST_BYTES = 2**27
_GZIP_MARK = b"\x1f\x8b"

# By extension, the module with the format's `read` and `write`. All but ours hold only networks.
_FORMATS = {
    ".ltm": "ltm",
    ".bif": "bif",
    ".xmlbif": "xmlbif",
    ".bifxml": "xmlbif",
    ".xml": "xmlbif",
    ".net": "hugin",
    ".xdsl": "xdsl",
    ".uai": "uai",
}


def load(path: str | os.PathLike[str], *, encoding: str | None = None, **supplied: Any) -> Any:
    """Read a model. The extension picks the format. No code in the file is ever run.

    `.ltm` holds any model. Networks are also read from `.bif`, `.xmlbif` (`.xml`, `.bifxml`),
    `.net`, `.xdsl` and `.uai`, which `.gz` may follow. The time is linear in the file's size. A bad
    file raises a `ValueError` that names the cause.

    Parameters
    ----------
    path : str or path
    encoding : str, optional
        Of a network's text. UTF-8 by default, or what a byte-order mark or an XML file declares.
    **supplied
        Your own code that the model held: a function under the name of its setting, as in `f=move`,
        and a class under its own name. Without them, the error lists what is needed.

    Examples
    --------
    >>> import tempfile, latently as lt
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     lt.save(lt.Poisson().fit([2, 4, 3]), f"{folder}/visits.ltm")
    ...     lt.load(f"{folder}/visits.ltm").rates_
    array([[3.]])
    """
    path = Path(path)
    reader = format_of(path)
    if _is_ours(path):
        with _naming(path):
            return reader.read(path, supplied)
    if supplied:
        raise TypeError(f"load got the unexpected argument {', '.join(supplied)}.")
    return latently.BayesianNetwork._from_network(load_network(path, encoding), {})


def load_network(path: Path, encoding: str | None) -> "Network":
    """The bare network in a file of any format but ours. This imports no estimator."""
    with _naming(path):
        return format_of(path).read(_read_bytes(path), encoding).build()


def load_evidence(path: str | os.PathLike[str]) -> dict[int, int]:
    """Read a UAI evidence file, as {variable: state} by their numbers."""
    from latently.io.uai import read_evidence

    with _naming(Path(path)):
        return read_evidence(Passage.decode(_read_bytes(Path(path)), None))


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model in the format that the extension names, as `load` lists them.

    Every number is written to full precision, and an existing file is replaced only by a complete
    one. `.ltm` keeps settings, parameters, column names and labels as they are. The networks'
    formats hold names and labels as text, and one that cannot hold them is refused.
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("save takes the model first, and then the path.")
    path = Path(path)
    writer = format_of(path, type(model))
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path}: there is no folder {path.parent}")
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise PermissionError(f"{path}: is not an ordinary file that may be written")
    with _naming(path), replacing(path) as file:
        if _is_ours(path):
            writer.write(model, file)
        else:
            content = "\n".join([*writer.write(model._current()), ""]).encode()
            _check_size(len(content))
            file.write(gzip.compress(content, 6, mtime=0) if _is_gzipped(path) else content)


def format_of(path: Path, holding: type | None = None) -> ModuleType:
    """The module for a file's format, which must be able to hold a model of that class."""
    extension = (path.with_suffix("") if _is_gzipped(path) else path).suffix.lower()
    if extension not in _FORMATS or (extension == ".ltm" and _is_gzipped(path)):
        ours, *others = _FORMATS
        raise ValueError(
            f"{path}: the name must end in {ours}, or for a network in {', '.join(others)}, "
            "or those and .gz"
        )
    module = importlib.import_module(f"latently.io.{_FORMATS[extension]}")
    if holding and not _is_ours(path) and not issubclass(holding, latently.BayesianNetwork):
        raise TypeError(
            f"{module.NAME} holds a BayesianNetwork; got {holding.__name__}. Save it as .ltm."
        )
    return module


def _is_ours(path: Path) -> bool:
    return path.suffix.lower() == ".ltm"


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _read_bytes(path: Path) -> bytes:
    content = bytearray()
    try:
        with path.open("rb") as raw:
            is_packed = _is_gzipped(path) or raw.peek(2).startswith(_GZIP_MARK)
            file = gzip.GzipFile(fileobj=raw) if is_packed else raw
            while len(content) <= MOST_BYTES and (piece := file.read(2**20)):
                content += piece
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(None, f"Not a sound gzip file ({error}).") from None
    _check_size(len(content))
    return bytes(content)


def _check_size(n_bytes: int) -> None:
    if n_bytes > MOST_BYTES:
        raise TooLargeError(f"A network file may hold {MOST_BYTES >> 20} MiB of text at most.")


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        place = "" if error.line is None else f", line {error.line}"
        kind = TooLargeError if isinstance(error.__cause__, TooLargeError) else ValueError
        raise kind(f"{path}{place}: {error.problem}") from None
    except TooLargeError as error:
        raise TooLargeError(f"{path}: {error}") from None
