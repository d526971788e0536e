"""What linear and logistic regression share: their features, scores and tables."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from latently._core.arrays import Array
from latently._core.centred import Centred
from latently._core.checks import probability
from latently._core.devices import as_float64, beside
from latently._core.projection import product
from latently._core.schema import Schema
from latently._core.supervised import SupervisedEstimator
from latently._core.text import resolved, text_table
from latently.linear.features import Features, feature_blocks
from latently.linear.unseen import unseen_variances

Names = Sequence[Hashable] | None


class LinearModel(SupervisedEstimator):
    """Scores are `features @ coef_.T + intercept_`."""

    _runs_on_devices = _fits_partitions = True

    fit_intercept: bool
    coef_: Array
    intercept_: Any
    has_intercept_: bool
    centre_: Array  # the features' means

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def coef_names_(self) -> list[str]:
        """The name of each coefficient, such as "age" or "city=Oslo"."""
        return self._design.names

    @property
    def _design(self) -> Features:
        self._require_fit()
        design = Features(self._schema)
        return design if design.width == self.coef_.shape[-1] else Features(self._schema, True)

    @property
    def _origin(self) -> Array:
        """The features at which the score is independent of the coefficients."""
        return self.centre_ if self.has_intercept_ else np.zeros_like(self.centre_)

    def _publish(self, schema: Schema, fitted: dict[str, Any]) -> None:
        super()._publish(schema, fitted | {"has_intercept_": bool(self.fit_intercept)})

    def _over_features(
        self, X: Any, function: Callable[[Any], Any], finish: Callable[[Any], Any] | None = None
    ) -> Any:
        """`_gather_checked` for a function of the features of X, which may be sparse."""
        table, design, usual = self._read_new(X, scan=False), self._design, self._usual
        stays_sparse = usual is None or not design.is_sparse
        blocks = feature_blocks(table, design, 2**19, stay_sparse=stays_sparse)
        return self._gather_checked(
            table, blocks, lambda rows: function(design.expand(rows, usual)), finish
        )

    def _over_uncertain_scores(
        self,
        X: Any,
        function: Callable[[Any, Any], Any],
        variances: Callable[[Centred], Any],
        of_which: Array,
        finish: Callable[[Any], Any] | None = None,
        results_per_row: int = 0,
    ) -> Any:
        """The same for a function of the scores, and the `variances` of centred features.

        Those are the variances of the features times `of_which`.
        """
        table, design, usual = self._read_new(X, scan=False), self._design, self._usual
        centre, coef = self._origin, np.atleast_2d(self.coef_).T
        levels = self.intercept_ + centre @ coef
        unseen = usual is not None and unseen_variances(design, usual, of_which, variances)

        def of_rows(rows: Any) -> Any:
            centred = design.centred(rows, centre, usual)
            own = variances(centred)
            return function(centred.times(coef, levels), own + unseen(rows) if unseen else own)

        cells = 2**18 if results_per_row else 2**16
        blocks = table.views(design.width - len(table.schema.names) + results_per_row, cells)
        return self._gather_checked(table, blocks, of_rows, finish)

    @property
    def _usual(self) -> Array | None:
        """The indicators of an unseen label, if those are let through."""
        return self.centre_ if getattr(self, "handle_unknown", None) == "missing" else None

    def _scores(self, X: Any, finish: Callable[[Any], Any] | None = None) -> Any:
        """`finish` of the scores (n, outputs)."""
        self._require_fit()
        coef = np.ascontiguousarray(np.atleast_2d(self.coef_).T)
        intercept = np.atleast_1d(self.intercept_)

        def of_features(features: Any) -> Any:
            if scipy.sparse.issparse(features):
                return features @ coef + intercept
            scores = product(as_float64(features), coef)
            scores += beside(features, intercept)
            return scores

        return self._over_features(X, of_features, finish)

    def coefficients(self, level: float = 0.95) -> Any:
        """A pandas frame with a row for each term, and for each output if there are several.

        Where the model has them, it gives each estimate's spread, and an interval at this level.
        """
        import pandas as pd

        self._require_fit()
        probability("level", level)
        terms = ["intercept"] * self.has_intercept_ + self.coef_names_
        estimates, outputs = self._by_term(self.intercept_, self.coef_), self._output_names()
        columns = {"estimate": estimates} | self._uncertainty(estimates, level)
        index = pd.Index(terms, name="term")
        if len(outputs) > 1:
            index = pd.MultiIndex.from_product([outputs, terms], names=["output", "term"])
        return pd.DataFrame({name: cells.ravel() for name, cells in columns.items()}, index)

    def summary(self) -> str:
        """A readable table of the coefficients, with 95% intervals where the model has them."""
        frame = self.coefficients()
        rows = [[*frame.index.names, *frame.columns]]
        n_terms, has_outputs = self.has_intercept_ + self.coef_.shape[-1], frame.index.nlevels > 1
        for row, (label, cells) in enumerate(zip(frame.index, frame.to_numpy(), strict=True)):
            labels = ["" if row % n_terms else str(label[0]), label[1]] if has_outputs else [label]
            spread = cells[1] if len(cells) > 1 else 0.0
            rows.append([*labels, *map(partial(_shown, spread), frame.columns, cells)])
        return "\n".join([text_table(rows, left=frame.index.nlevels), "", *self._remarks()])

    def _by_term(self, intercept: Any, coef: Array) -> Array:
        """Values for the intercept and the coefficients side by side, (outputs, terms)."""
        coef = np.atleast_2d(coef)
        return np.column_stack([np.ravel(intercept), coef]) if self.has_intercept_ else coef

    def _output_names(self) -> Sequence[Hashable]:
        raise NotImplementedError

    def _uncertainty(self, estimates: Array, level: float) -> dict[str, Array]:
        """More columns for the table of coefficients."""
        return {}

    def _remarks(self) -> list[str]:
        """Lines to go under that table."""
        raise NotImplementedError


def intervals(
    estimates: Array, errors: Array, level: float, *, dof: float | None, is_posterior: bool = False
) -> dict[str, Array]:
    """Columns of a coefficient table, from Student's law with `dof`, or else the normal one."""
    from scipy.special import stdtr, stdtrit

    with np.errstate(all="ignore"):
        ratios, law = estimates / errors, np.inf if dof is None else dof
        reach = errors * stdtrit(law, (1 + level) / 2)
    limits = {"lower": estimates - reach, "upper": estimates + reach}
    if is_posterior:
        return {"std": errors} | limits
    test = {"z" if dof is None else "t": ratios, "p": 2 * stdtr(law, -np.abs(ratios))}
    return {"std_error": errors} | test | limits


def listed(values: Any) -> str:
    """One number, or one for each output, for a summary."""
    return ", ".join(f"{value:.4g}" for value in np.ravel(values))


def _shown(spread: float, column: str, value: float) -> str:
    return "" if np.isnan(value) else f"{value:.3g}" if column in "tzp" else resolved(value, spread)
