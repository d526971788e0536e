"""What `predict`, `impute` and `forecast` do."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import get_tags

import latently as lt
from latently._core.errors import listing
from latently.cli import quality
from latently.cli.fitting import files_written
from latently.cli.job import Job
from latently.cli.matching import Match, as_known, as_written, read_for, truth_columns
from latently.cli.messages import note
from latently.cli.options import Given
from latently.cli.predictions import Added, predicted_columns, target_titles, variable_columns
from latently.cli.results import print_json, save_figure
from latently.cli.series import forecast_table, forecast_text, spelled, table_cells
from latently.cli.writing import with_gaps_filled, write_new_rows, write_rows
from latently.io.ltm.models import OUTPUT_CONFIG

_ABLE = {
    "impute": "a generative model, such as a mixture",
    "forecast": "a model of sequences, such as hmm or structural",
}


@dataclass(frozen=True)
class Applied:
    """A saved model, and the table that it is applied to."""

    model: Any
    match: Match
    options: Given

    @classmethod
    def open(cls, options: Given, ability: str | None = None) -> "Applied":
        """Load the model, which must have the method `ability`, and read the table for it."""
        path = options["model"]
        if path.suffix.lower() in (".csv", ".tsv", ".parquet"):
            raise ValueError(f"{path} is a table. Name the saved model first, and then the table.")
        model = lt.load(path)
        vars(model).pop(OUTPUT_CONFIG, None)  # as the columns are cut from arrays
        kind = type(model).__name__
        if "_schema" not in vars(model):
            raise ValueError(f"{path} holds a {kind} that has not been fitted.")
        if ability and not hasattr(model, ability):
            raise ValueError(f"{path} holds a {kind}, but {ability} needs {_ABLE[ability]}.")
        if options["handle_unknown"]:
            model.handle_unknown = options["handle_unknown"]
        return cls(model, read_for(model, options, keeps_every_row=ability == "impute"), options)

    def predict(self) -> None:
        """Add the model's columns to the rows, and score it where that can be done."""
        model = self.model
        match = self.match if get_tags(model).input_tags.allow_nan else self.match.complete()
        job, data, figures = match.job, match.data, {}
        with job.locating_errors():
            added, truths = self._predictions(match)
            if hasattr(model, "log_likelihood") and not hasattr(model, "classes_"):
                title = "log_probability" if "log_probability" in added else "log_likelihood"
                if title not in added:
                    added[title] = model.score_samples(data)
                figures["log_likelihood"] = added[title].sum()
        lines = [job.describe_rows(), *(f"log-likelihood {v:,.3f}" for v in figures.values())]
        if scores := quality.measure(added, truths):
            figures["quality"] = scores
            lines.append(quality.describe(scores, "on this file's rows with a true value"))
        if self.options["plot"]:
            self._draw(data, truths)
        added = dict(job.for_all_rows(added))
        if self._writes_table:
            write_rows(job.source, added, self.options["output"])
        self._report(job, figures, {"predictions": added}, lines)

    def _draw(self, data: Any, truths: Mapping[str, Any]) -> None:
        style, known = {}, [truth.dropna() for truth in truths.values() if truth.notna().any()]
        if hasattr(self.model, "target_names_") and len(known) == len(target_titles(self.model)):
            truth = known[0] if len(known) == 1 else pd.concat(known, axis=1, join="inner")
            data, style = data.loc[truth.index], {"y": truth}
        try:
            save_figure(lambda ax: lt.plot(self.model, data, ax=ax, **style), self.options["plot"])
        except TypeError as error:  # as for a model that has no figure
            raise ValueError(str(error)) from error

    def _predictions(self, match: Match) -> tuple[Added, dict[str, Any]]:
        """The columns to add, and any true values by the name of their target."""
        model, frame, target = self.model, match.job.frame, self.options["target"]
        if target and hasattr(model, "tables_"):
            vocabulary = model._current().vocabulary
            name = vocabulary.names[vocabulary.variable(target)]
            truths = {str(name): match.data[name]} if name in match.data else {}
            return variable_columns(model, match.data, name), truths
        if not hasattr(model, "target_names_"):
            if target:
                raise ValueError(f"A {type(model).__name__} has no use for --target.")
            return predicted_columns(model, match.data), {}
        match.job.column("target")
        pairs = zip(target_titles(model), truth_columns(model, self.options), strict=False)
        truths = {title: frame[name] for title, name in pairs if name in frame}
        if hasattr(model, "classes_"):
            truths = {t: as_known(match.job, own, model.classes_) for t, own in truths.items()}
            seen = {
                label for truth in truths.values() for label in truth.dropna().unique().tolist()
            }
            if new := sorted(seen - {*model.classes_}, key=str):
                note(f"the model has no class {listing(new)}, so those rows count as wrong")
        return predicted_columns(model, match.data), truths

    def impute(self) -> None:
        """Fill the gaps in place. Under a model of its logarithm, a column gets its median."""
        job, data, sources = self.match.job, self.match.data, self.match.sources
        filled, spreads = self.model.impute(data, return_std=True)
        columns = {
            source: as_written(filled[name], data[name], job.frame[source])
            for name, source in sources.items()
        }
        columns |= {source: np.exp(columns[source]) for source in self.match.logged}
        titles = {n: spelled(n) if s in self.match.logged else s for n, s in sources.items()}
        numbers = [name for name in sources if name not in self.model._schema.categories]
        added = {f"{titles[n]}_std": spreads[n].to_numpy() for n in numbers if self.options["std"]}
        counts = {source: int(job.frame[source].isna().sum()) for source in columns}
        source = with_gaps_filled(job.source, columns)
        if self._writes_table:
            write_rows(source, added, self.options["output"])
        lines = [job.describe_rows(), f"cells filled: {sum(counts.values()):,}"]
        cells = {name: source.frame[name].to_numpy() for name in columns} | added
        self._report(job, {"n_filled": counts}, {"filled": cells}, lines)

    def forecast(self) -> None:
        """Write the steps that follow each sequence."""
        options, job, data = self.options, self.match.job, self.match.data
        steps, level = options["steps"], options["level"]
        future = self._future()
        ahead = self.model.forecast(data, steps, **future)
        table = forecast_table(ahead, level, self.match.logged)
        if options["plot"]:
            save_figure(lambda ax: self._draw_forecast(ax, ahead, future), options["plot"])
        if self._writes_table:
            write_new_rows(job.source, table, options["output"])
        lines = [job.describe_rows(), forecast_text(table, level)] if options["output"] else []
        self._report(job, {"level": level, "forecast": table_cells(table)}, {}, lines)

    def _draw_forecast(self, ax: Any, ahead: Any, future: Mapping[str, Any]) -> None:
        if hasattr(ahead, "state_probs"):
            from latently.plotting.forecast import plot_forecast

            plot_forecast(ahead, ax, self.options["level"])
        else:
            style = {name: self.options[name] for name in ("steps", "level")}
            lt.plot(self.model, self.match.data, ax=ax, **style, **future)

    def _future(self) -> dict[str, Any]:
        """The argument that gives the controls ahead."""
        names, path = getattr(self.model, "_control_columns", ()), self.options["future"]
        if bool(names) != bool(path):
            raise ValueError(
                f"The model is driven by {', '.join(map(str, names))}. Give a row for each step "
                "ahead in a table, with --future."
                if names
                else "The model has no controls, so it has no use for --future."
            )
        if not path:
            return {}
        ids, times = self.model._timing.id_column, self.model._timing.time_column
        read = partial(
            Job.read,
            {**self.options, "file": path},
            as_text=lambda name: name == ids,
            as_numbers=lambda name: name in names,
            unused=lambda name: name not in (*names, ids, times),
        )
        future = read(counts_rows=False)
        if times not in future.frame:  # so nothing but their order places the rows
            future = read(counts_rows=True)
        return {"future_controls": future.frame}

    @property
    def _writes_table(self) -> bool:
        return bool(self.options["output"] or not self.options["json"])

    def _report(
        self, job: Job, figures: Mapping[str, Any], rows: Mapping[str, Any], lines: list[str]
    ) -> None:
        """Print JSON, with the `rows` unless a file has them; or the lines, clear of any table."""
        if self.options["json"]:
            heading = {"model": type(self.model).__name__, "n_rows": len(job.frame)}
            print_json({**heading, **figures, **({} if self.options["output"] else rows)})
        elif self.options["output"]:
            print("\n".join(lines + files_written(self.options)))
        else:
            note(*lines[len(job.frame) == len(job.source.frame) :])
