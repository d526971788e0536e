"""Parquet files as a series of frames, with the columns that pandas would give them."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

_UNNAMED_INDEX = r"__(index_level_\d+|null_dask_index)__"  # as pandas and Dask write it
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_WHOLE = r"-?(0|[1-9]\d{0,17})"  # 007 is a code

Files = list[tuple[str, dict[str, Any]]]  # each path, with the cells that its folders' names give


def find_files(paths: Iterable[str | os.PathLike[str]]) -> Files:
    """The files of these files, folders and patterns, in order."""
    files, tops = list[Path](), list[Path]()
    for path in map(Path, paths):
        if path.is_dir():
            top, found = path, list(path.rglob("*.parquet"))
        elif path.is_file():
            top, found = path.parent, [path]
        else:
            top = Path(*takewhile(lambda part: part == glob.escape(part), path.parts))
            found = list(map(Path, glob.glob(str(path))))
        if not found:
            raise FileNotFoundError(f"{path}: there is no Parquet file here")
        files += [file.absolute() for file in sorted(found, key=_natural_order)]
        tops.append(top.absolute())
    top = Path(os.path.commonpath(tops))
    return [(str(file), _folder_cells(file.parent.relative_to(top))) for file in files]


def _natural_order(path: Path) -> list[Any]:
    """So that part.2 comes before part.10, as it did when they were written."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", str(path)))]


def _folder_cells(folders: Path) -> dict[str, Any]:
    """A partitioned table keeps some of its columns only there, as in site=a/year=2024."""
    pairs = (map(unquote, name.split("=", 1)) for name in folders.parts if "=" in name)
    return {name: None if cell == _NO_VALUE else cell for name, cell in pairs}


def read_frames(files: Files, rows: int | None, usual_cells: int) -> Iterator[Any]:
    """Frames of about `rows` rows, however the files divide them. Columns are matched by name."""
    import pyarrow as pa
    from pyarrow import parquet

    try:
        schema, index = _common_schema(files)
        length, held = rows or max(usual_cells // len(schema), 1), schema.empty_table()
        for file, cells in files:
            with parquet.ParquetFile(file, buffer_size=2**16, pre_buffer=False) as source:
                for batch in source.iter_batches(length):
                    held = pa.concat_tables([held, _conformed(batch, cells, schema)])
                    if len(held) >= length:
                        yield _frame(held[:length], index)
                        held = held[length:]
        if len(held):
            yield _frame(held, index)
    except pa.ArrowException as error:
        raise ValueError(f"Cannot read Parquet: {error}") from None


def _common_schema(files: Files) -> tuple[Any, list[str]]:
    """All the files' columns, and those of them that are pandas' index."""
    import pyarrow as pa
    from pyarrow import parquet

    schemas = [parquet.read_schema(file) for file, _ in files]
    plain = [pa.schema(map(_plain, schema)) for schema in schemas]
    schema = pa.unify_schemas(plain, promote_options="permissive")
    schema = pa.schema(field for field in schema if not re.fullmatch(_UNNAMED_INDEX, field.name))
    for name in dict.fromkeys(name for _, cells in files for name in cells):
        if name not in schema.names:
            texts = [cells.get(name) or "0" for _, cells in files]
            schema = schema.append(pa.field(name, _type_of(set(texts))))
    index = (schemas[0].pandas_metadata or {}).get("index_columns", ())
    return schema, [name for name in index if name in schema.names]


def _type_of(texts: set[str]) -> str:
    if all(re.fullmatch(_WHOLE, text) for text in texts):
        return "int64"
    are_numbers = all(re.fullmatch(_WHOLE + r"(\.\d*[1-9]|\.0)?", text) for text in texts)
    return "float64" if are_numbers and len(set(map(float, texts))) == len(texts) else "string"


def _plain(field: Any) -> Any:
    """The field in a type that pandas holds without objects, and that no file's labels fix."""
    import pyarrow as pa

    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    kind = pa.float64() if pa.types.is_decimal(kind) else kind
    return pa.field(field.name, pa.timestamp("ms") if pa.types.is_date(kind) else kind)


def _conformed(batch: Any, cells: dict[str, Any], schema: Any) -> Any:
    import pyarrow as pa

    names = set(batch.schema.names)
    columns = [
        batch[name] if name in names else pa.repeat(cells.get(name), len(batch))
        for name in schema.names
    ]
    return pa.table(columns, schema.names).cast(schema)


def _frame(table: Any, index: list[str]) -> Any:
    return table.to_pandas().set_index(index) if index else table.to_pandas()
