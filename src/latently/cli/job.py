"""What every command does around its model: read the table, and pick columns and rows from it."""

import functools
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from latently._core.arrays import Array
from latently._core.column_types import as_numbers
from latently._core.columns import Columns
from latently._core.errors import ColumnError, listing
from latently._core.files import check_destination
from latently._core.sequences import read_sequences
from latently._core.text import printable, text_table
from latently.cli.messages import note
from latently.cli.options import Given, Reading
from latently.cli.reading import Source, read_table
from latently.cli.results import check_figure
from latently.cli.writing import check_table_format

# The options that give a column a part other than that of being modelled.
ROLES = ("target", "labels", "weight", "sequence", "time", "controls")

_MOST_LABELS = 5
_INPUTS = ("file", "model", "future")
OUTPUTS = ("save", "save_draws", "output", "plot")
_ON_A_GAP = "is missing, but this model needs it. Pass --drop-incomplete to leave out such rows"
_OR_FILL = ", or fill them with a mixture and `latently impute`"


@dataclass(frozen=True)
class Job:
    """A command's options, its table, and the rows of that which are used, under their numbers."""

    options: Given
    source: Source
    frame: pd.DataFrame

    @classmethod
    def open(cls, options: Given) -> "Job":
        """The job of a `fit`, whose options say how to read each column."""
        as_text = _spellings(options, "categorical", "labels", "sequence")
        numbers = _spellings(options, "numeric", "weight", "controls")
        ignored, wanted = _spellings(options, "ignore"), _spellings(options, "columns", *ROLES)
        job = cls.read(
            options,
            counts_rows="time" in options and not (options["time"] or options["sequence"]),
            as_text=lambda name: name in as_text,
            as_numbers=lambda name: name in numbers,
            unused=lambda name: name in ignored or bool(options["columns"] and name not in wanted),
        )
        if "categorical" in options and (codes := job._declared_codes()):
            return cls.open({**options, "categorical": [*_values(options, "categorical"), *codes]})
        note(*job.source.notes)
        return job

    def _declared_codes(self) -> list[str]:
        """The columns to model that read as numbers, but that Parquet holds as categories."""
        kinds = zip(self.frame, self.source.cells.schema.types, strict=True)
        names = [name for name, kind in kinds if pa.types.is_dictionary(kind)]
        names = [name for name in names if self.frame[name].dtype.kind in "if"]
        return [name for name in names if name in self.data and name not in self.named("numeric")]

    @classmethod
    def read(cls, options: Given, counts_rows: bool, **told: Callable[[str], Any]) -> "Job":
        """Check the destinations before any long work, then read the table.

        If the result `counts_rows`, as in a series without times, a blank one cannot be let pass.
        """
        _check_destinations(options)
        arguments = {name: options[name] for name in Reading.__annotations__}
        arguments |= told | {"missing": _spellings(options, "missing")}
        arguments["blank_rows"] = options["blank_rows"] or ("refuse" if counts_rows else "skip")
        source = read_table(options["file"], **arguments)
        return cls(options, source, source.frame)

    @property
    def unchosen(self) -> list[str]:
        """Those of the columns to model that are there only by default."""
        chosen = {n for option in ("columns", "numeric", "categorical") for n in self.named(option)}
        return [name for name in self.data if name not in chosen]

    def named(self, option: str) -> list[str]:
        """The columns that an option names, which must exist. A name may itself hold a comma."""
        present = self.frame.columns
        names = [
            name
            for value in _values(self.options, option)
            for name in ([value] if value in present else map(str.strip, value.split(",")))
        ]
        for name in names:
            if name not in present:
                is_below = name in map(str, self.frame[:1].to_numpy(object).ravel())
                raise ValueError(
                    f"--{option} names the unknown column {name!r}. "
                    f"The columns are {listing(present, 30)}."
                    + " If the names are in the row below these, pass --skip-rows."
                    * is_below
                )
        return list(dict.fromkeys(names))

    def column(self, option: str) -> Any:
        """The one column that an option names, or None."""
        names = self.named(option)
        if len(names) > 1:
            raise ValueError(f"--{option} takes one column; got {listing(names)}.")
        return self.frame[names[0]] if names else None

    def target(self) -> pd.Series:
        """The `--target` column. Parquet's booleans stay so, or a model would predict text."""
        column = self.column("target")
        stored = self.source.cells.schema.types[self.frame.columns.get_loc(column.name)]
        if pa.types.is_boolean(stored):
            return column.eq("true").astype("boolean").mask(column.isna())
        return column

    def weights(self) -> Array | None:
        """The numbers in the `--weight` column."""
        column = self.column("weight")
        return None if column is None else self.numbers(column.name)

    def numbers(self, name: str) -> Array:
        """A column's numbers, with 0 and 1 for false and true."""
        with self.locating_errors():
            return as_numbers(name, Columns(self.frame[name])[name])

    @functools.cached_property
    def data(self) -> pd.DataFrame:
        """The columns to model: those chosen, less those that are ignored or have a role."""
        chosen = self.named("columns") or self.frame.columns.tolist()
        left_out = {name for option in ("ignore", *ROLES) for name in self.named(option)}
        kept = [name for name in chosen if name not in left_out]
        if not kept:
            raise ValueError("No column is left to model.")
        return self.frame[kept]

    def types(self) -> dict[str, list[str]]:
        """The settings `categorical` and `numeric`, for those columns that are modelled."""
        data = self.data
        return {o: [n for n in self.named(o) if n in data] for o in ("categorical", "numeric")}

    def order(self) -> dict[str, str]:
        """The arguments that name the `--sequence` and `--time` columns."""
        found = {"sequence_ids": self.column("sequence"), "times": self.column("time")}
        return {argument: column.name for argument, column in found.items() if column is not None}

    def sequences(self) -> pd.DataFrame:
        """`data`, with the columns that arrange and drive its sequences."""
        others = [*self.order().values(), *self.named("controls")]
        return self.frame[[*self.data, *dict.fromkeys(others)]]

    def complete(self, names: list[str]) -> "Job":
        """The job without the rows that have gaps in these columns, if the user asked for that."""
        if not self.options.get("drop_incomplete"):
            return self
        self._refuse_empty(names)
        if (frame := self.frame.dropna(subset=names)).empty:
            raise ValueError("Every row has a gap, so --drop-incomplete leaves none.")
        return replace(self, frame=frame)

    def _refuse_empty(self, names: list[str]) -> None:
        """No choice of rows would mend a column that is all gaps."""
        is_empty = self.frame[names].isna().all()
        if is_empty.any():
            name = is_empty.idxmax()
            has_role = name in _spellings(self.options, *ROLES)
            raise ColumnError(name, "has no values", () if has_role else ("ignore",))

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Within this, an error has its row's number in the file, and one of a gap has advice."""
        try:
            yield
        except ColumnError as error:
            if error.column in _spellings(self.options, *ROLES):
                error.settings = tuple(name for name in error.settings if name != "ignore")
            if error.row is not None:
                error.row = self.frame.index[error.row]
                if error.column in self.frame and pd.isna(self.frame.at[error.row, error.column]):
                    self._refuse_empty([str(error.column)])
                    is_target = error.column == self.options.get("target")
                    error.settings, error.problem = (), _ON_A_GAP + _OR_FILL * (not is_target)
            raise

    def for_all_rows(self, columns: Mapping[str, Array]) -> Mapping[str, Array]:
        """Values for the rows that are used, with gaps for the file's other rows."""
        if len(self.frame) == len(self.source.frame):
            return columns
        spread = {}
        for name, values in columns.items():
            kind = np.float64 if values.dtype.kind == "f" else object
            spread[name] = np.full(len(self.source.frame), None, kind)
            spread[name][self.frame.index] = values
        return spread

    def column_types(self, model: Any) -> dict[Hashable, str]:
        """How each of the file's columns was treated."""
        types = dict.fromkeys(self.frame.columns, "ignored") | dict.fromkeys(self.data, "numeric")
        types |= {name: kind for name, kind in model.column_types_.items() if name in types}
        return types | {name: role for role in ROLES for name in self.named(role)}

    def describe_rows(self) -> str:
        """The file's name and length."""
        n_rows, n_used = len(self.source.frame), len(self.frame)
        used = "all used" if n_used == n_rows else f"of which the {n_used:,} complete ones are used"
        return f"{printable(self.source.path.name)}: {n_rows:,} rows, {used}"

    def describe_columns(self, model: Any) -> str:
        """That, and `column_types` as text, with each column's gaps and labels."""
        rows = [["column", "treated as", "missing", "labels"]]
        gaps = self.source.frame.isna().sum().to_dict()
        for name, kind in self.column_types(model).items():
            known = getattr(model, "classes_", []) if kind == "target" else []
            labels = [str(label) for label in model.categories_.get(name, known)]
            more = [f"and {len(labels) - _MOST_LABELS} more"] * (len(labels) > _MOST_LABELS)
            n_missing = "" if kind == "ignored" else str(gaps[name])
            rows.append([str(name), kind, n_missing, ", ".join(labels[:_MOST_LABELS] + more)])
        return f"{self.describe_rows()}{self._skipped_steps(model)}\n\n{text_table(rows, left=4)}"

    def _skipped_steps(self, model: Any) -> str:
        if not (hasattr(model, "_timing") and model._timing.had_times):
            return ""
        ids, times = map(self.order().get, ("sequence_ids", "times"))
        count = read_sequences(self.frame, ids, times).arrangement.n_steps - len(self.frame)
        return f"; --time skips {count:,} step(s), which count as missing" if count else ""


def _check_destinations(options: Given) -> None:
    inputs = [options[name] for name in _INPUTS if options.get(name)]
    takers: dict[str, str] = {}
    for name in filter(options.get, OUTPUTS):
        option = f"--{name.replace('_', '-')}"
        if (other := takers.setdefault(os.path.realpath(options[name]), option)) != option:
            raise ValueError(f"{other} and {option} need files of their own.")
    for table in filter(None, map(options.get, ("output", "save_draws"))):
        check_table_format(table)
        check_destination(table, *inputs)
    if plot := options.get("plot"):
        check_figure(plot, *inputs)
    if save := options.get("save"):
        from latently.io.files import format_of

        if "edges" in options:  # a network, which has other formats too
            format_of(save)
        elif save.suffix.lower() != ".ltm":
            raise ValueError(f"{save}: the name must end in .ltm")
        check_destination(save, *inputs)


def _values(options: Given, option: str) -> list[str]:
    given = options.get(option)
    return [given] if isinstance(given, str) else list(given or ())


def _spellings(options: Given, *names: str) -> set[str]:
    """Whatever these options could be naming, before the file's columns are known."""
    values = [value for option in names for value in _values(options, option)]
    return {*values, *(part.strip() for value in values for part in value.split(","))}
