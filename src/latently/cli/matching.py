"""Reading a new table as a saved model read its first one."""

import functools
import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import pandas as pd

from latently._core.errors import listing
from latently.cli.cells import as_text
from latently.cli.job import Job
from latently.cli.messages import note
from latently.cli.options import Given
from latently.cli.order import check_order, spare_dates
from latently.cli.series import LOG, as_dates, logarithm

_TRUTHS = ("true", "false")
_DECIMAL = re.compile(r"-?\d+[.,]\d+")
_OTHER_MARK = str.maketrans(".,", ",.")
_MEANING = {"sequence": "one sequence", "time": "consecutive steps, in the file's order"}


@dataclass(frozen=True)
class Match:
    """A job's table under a model's names and labels."""

    job: Job
    data: pd.DataFrame
    sources: dict[Hashable, str]  # the file's column for each of the model's that has one
    logged: list[str]  # the file's columns whose logarithm the model is of

    def complete(self) -> "Match":
        """The same without gaps in the modelled columns."""
        job = self.job.complete(list(self.sources.values()))
        if job is self.job:
            return self
        return replace(self, job=job, data=self.data.loc[job.frame.index])


def read_for(model: Any, options: Given, keeps_every_row: bool) -> Match:
    """Read the table. Afterwards the model names the columns of ids and times that are in use."""
    labels, order = _labels(model), _order(model, options)
    present: list[str] = []
    if model._schema.library is None and not options["columns"]:  # matched by position
        names = Job.read(options, counts_rows=False, unused=lambda name: True).frame
        present = [name for name in names if name not in (*order.values(), options.get("target"))]
    sources = _sources(model, options, present)
    known = {sources[name]: labels[name] for name in sources if name in labels}
    if hasattr(model, "classes_"):
        known |= dict.fromkeys(truth_columns(model, options), model.classes_)
    text = {name for name, some in known.items() if not all(map(_is_number, some))}
    text |= {order["sequence"]} if "sequence" in order else set()
    used = {*sources.values(), *truth_columns(model, options), *map(str, _controls(model))}
    used |= {name.removeprefix(LOG) for name in sources.values()}
    dates = {sources[name] for name in getattr(model, "date_columns_", ())}
    read = functools.partial(
        Job.read,
        options,
        as_text=lambda name: name in text,
        labels=lambda name: list(map(str, known.get(name, ()))),
        as_numbers=lambda name: name in used and name not in dates,
        unused=lambda name: name not in used and name not in order.values(),
    )
    job = read(counts_rows=not order and (keeps_every_row or hasattr(model, "_timing")))
    if order and not any(name in job.frame for name in order.values()):
        job = read(counts_rows=True)  # as nothing else will place the rows
    note(*job.source.notes)
    return _matched(model, _arranged(model, job, order, used), sources, labels)


def truth_columns(model: Any, options: Given) -> list[str]:
    """The columns that would hold the true values of what is predicted."""
    named = [options["target"]] if options.get("target") else getattr(model, "target_names_", None)
    return [str(name) for name in named or ()]


def as_known(job: Job, column: pd.Series, labels: Collection[Any]) -> pd.Series:
    """One of the job's columns, with each cell that spells one of these labels as that label."""
    if column.dtype.kind in "ifM":
        return column
    exact = {str(label): label for label in labels}
    spellings = {_spelling(label): label for label in labels} | exact
    if len({*map(_spelling, exact)}) < len(exact):  # labels that differ in what reading removes
        written = as_text(job.source.cells[job.frame.columns.get_loc(column.name)]).to_pandas()
        column = column.mask(column.notna() & written.isin(exact), written)
    truths = {text.lower(): spellings[text] for text in spellings if text.lower() in _TRUTHS}

    def known(cell: str) -> Any:
        # pandas writes whole numbers beside a gap as 1.0, and we write the label +a as '+a.
        forms = [cell, cell.removesuffix(".0"), f"{cell}.0", cell.removeprefix("'")]
        if _DECIMAL.fullmatch(cell):  # the file may have the other decimal mark
            forms.append(cell.translate(_OTHER_MARK))
        found = (spellings[form] for form in forms if form in spellings)
        return next(found, truths.get(cell.lower(), cell))

    cells = {cell: known(cell) for cell in column.dropna().unique()}
    is_same = all(type(label) is str and label == cell for cell, label in cells.items())
    return column if is_same else column.astype(object).map(pd.Series(cells, dtype=object))


def as_written(filled: pd.Series, known: pd.Series, written: pd.Series) -> pd.Series:
    """The inverse of `as_known`, for labels that fill gaps: `TRUE` if that is how it is written."""
    if written.dtype.kind in "if":
        return filled
    is_first = written.notna() & ~written.duplicated()
    spellings = dict(zip(known[is_first], written[is_first], strict=True))
    return filled.astype(object).map(lambda label: spellings.get(label, label))


def _spelling(value: Any) -> str:
    return unicodedata.normalize("NFC", str(value)).strip()


def _is_number(label: Any) -> bool:
    return isinstance(label, Real) and not isinstance(label, bool)


def _labels(model: Any) -> Mapping[Hashable, Any]:
    return model.states_ if hasattr(model, "tables_") else model._schema.categories


def _controls(model: Any) -> tuple[Hashable, ...]:
    return getattr(model, "_control_columns", ())


def _order(model: Any, options: Given) -> dict[str, str]:
    """The columns of ids and of times: those that the options name, or else those of the fit."""
    given = {option: options[option] for option in _MEANING}
    if not hasattr(model, "_timing"):
        if any(given.values()):
            raise ValueError(f"A {type(model).__name__} takes neither --sequence nor --time.")
        return {}
    fitted = zip(given, (model._timing.id_column, model._timing.time_column), strict=True)
    return {o: str(given[o] or name) for o, name in fitted if given[o] or name is not None}


def _arranged(model: Any, job: Job, order: Mapping[str, str], used: set[str]) -> Job:
    for option, name in order.items():
        if name not in job.frame and not job.options[option]:
            note(f"there is no column {name!r}, so the rows are {_MEANING[option]}; see --{option}")
    present = {option: name for option, name in order.items() if name in job.frame}
    job = replace(job, options={**job.options, **present})
    if hasattr(model, "_timing"):
        used = used | {*order.values()}
        if model._timing.had_times and "time" not in order:  # which came as values, with no name
            if (dates := spare_dates(job, used)) is None:
                note(f"the fit had times, but these rows are {_MEANING['time']}; see --time")
            else:
                job = replace(job, options={**job.options, "time": dates.name})
        check_order(job, used, model._periods())
        found = job.order()
        ids, times = found.get("sequence_ids"), found.get("times")
        if model._timing.had_ids and "sequence" not in order:
            note("the fit had several sequences, but these rows are one; see --sequence")
        model._timing = replace(model._timing, id_column=ids, time_column=times)
    return job


def _sources(model: Any, options: Given, present: Sequence[str]) -> dict[Hashable, str]:
    """What the file should call each modelled column."""
    schema = model._schema
    given = [part.strip() for value in options["columns"] or () for part in value.split(",")]
    if schema.library is None:
        for names in (schema.places, schema.input_names):
            if len(given or present) == len(names):
                called = dict(zip(names, given or present, strict=True))
                return {name: called[name] for name in schema.places}
        raise ValueError(
            f"The model has no column names, so --columns must give its {len(schema.names)} "
            "columns in order."
        )
    own = {name: str(name).strip() for name in getattr(model, "tables_", schema.places)}
    # A name of the model's own stands for itself, wherever it comes. Others stand in by order.
    absent = [name for name in schema.places if given and own[name] not in given]
    others = [name for name in given if name not in own.values()]
    if absent and len(absent) != len(others):
        raise ValueError(f"--columns must give a column for each of {listing(schema.places)}.")
    return own | dict(zip(absent, others, strict=False))


def _note_unseen(source: str, cells: pd.Series, labels: Iterable[Any]) -> None:
    if len(unseen := cells[~cells.isin(list(labels))]):
        note(
            f"{len(unseen):,} cell(s) of {source!r} count as missing, since the model has no label "
            f"{listing(unseen.unique().tolist())}"
        )


def _matched(
    model: Any, job: Job, sources: Mapping[Hashable, str], labels: Mapping[Hashable, Any]
) -> Match:
    frame, changed, logged = job.frame, {}, []
    found: dict[Hashable, str] = {}
    dates = getattr(model, "date_columns_", ())
    for name, source in sources.items():
        if source in frame:
            found[name] = source
            if name in dates or name in labels:
                column = as_dates(frame[source]) if name in dates else frame[source]
                changed[name] = as_known(job, column, labels[name]) if name in labels else column
        elif source.startswith(LOG) and (source := source.removeprefix(LOG)) in frame:
            found[name], changed[name] = source, logarithm(frame[source])
            logged.append(source)
    absent = [sources[name] for name in sources if name not in found]
    absent += [str(name) for name in _controls(model) if str(name) not in frame]
    if absent and (not found or not hasattr(model, "tables_")):
        raise ValueError(
            f"{job.source.path} lacks the model's column(s) {listing(absent)}. "
            f"It has {listing(frame.columns, 30)}. Under other names, list them all in --columns."
        )
    unobserved = {*map(str, getattr(model, "hidden_", ())), job.options.get("target")}
    if absent := [name for name in absent if name not in unobserved]:
        note(f"there is no column for {listing(absent)}, which count(s) as unobserved")
    taken = found | {name: str(name) for name in (*job.order().values(), *_controls(model))}
    names = pd.Index(list(taken), tupleize_cols=False)
    data = frame[list(taken.values())].set_axis(names, axis="columns")
    for name, column in changed.items():
        data[name] = column
        if name in labels and getattr(model, "handle_unknown", None) == "missing":
            _note_unseen(found[name], column.dropna(), labels[name])
    model._schema = replace(model._schema, library="pandas")  # so that it goes by these names
    return Match(job, data, found, logged)
