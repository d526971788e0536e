"""The perceptron."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import issparse

from latently._core.arrays import Array, Seed
from latently._core.checks import not_negative, one_of, positive, whole_number
from latently._core.design import Design
from latently._core.devices import as_float64
from latently._core.errors import warn_unconverged
from latently._core.progress import progress
from latently._core.projection import product
from latently._core.sparse import is_sparse, sparse_blocks
from latently._core.supervised import Classifier
from latently._core.table import Block, Table
from latently._core.targets import best_classes, require_classes
from latently._core.workers import Workers
from latently.neural.mistakes import Iterate, Rule
from latently.neural.passes import Passes, Stopping
from latently.neural.rows import feature_spread
from latently.neural.scaling import Scaling
from latently.neural.training import (
    Learner,
    counted_rows,
    hold_out,
    resumed_generator,
)

_SCALING_CELLS, _LEAST_SCALING_ROWS = 2**18, 200  # enough for a rough scale, which will do


@dataclass(eq=False, repr=False, kw_only=True)
class Perceptron(Learner, Classifier):
    """A linear classifier that learns from its mistakes: w ← w + eta0 y x where y w·x ≤ 0.

    That is stochastic gradient descent on max(0, −y w·x), with y = ±1. If a unit vector separates
    the classes by a margin m, and |x| ≤ R, it makes at most (R / m)² mistakes. With K > 2 classes,
    a mistake moves the right class towards x and its best rival away. A pass costs O(n d K).

    Parameters
    ----------
    average : bool
        Use the mean of the weights over all steps, which is much steadier where classes overlap.
    multi_class : {"joint", "ovr"}
        "ovr" sets each class against the rest, and so cannot learn one that lies between others.
    penalty : {"l2", "l1", "elasticnet"}, optional
        Of strength `alpha`. `l1_ratio` is the share of L1 in the elastic net.
    fit_intercept : bool
    max_iter : int
        Passes over the rows.
    tol : float or None
        Stop at a pass without mistakes, or after `n_iter_no_change` passes that lower their share
        by less than `tol`, and if shuffled keep the best of the late weights. None runs every pass.
    shuffle : bool
    eta0 : float
    standardize : bool or "auto"
        Learn on standardised columns. "auto" does, except where the rows are taken as they come:
        with `shuffle=False`, or from a first `partial_fit`. `coef_` is always in the data's units.
    early_stopping, validation_fraction
        Hold out this share of the rows, and judge each pass by the mistakes on them.
    class_weight : dict or "balanced", optional
    warm_start : bool
    categorical, numeric, ignore : lists of column names, optional
        Text columns become indicators by themselves.
    handle_unknown : {"error", "missing"}
    random_state : int or Generator, optional
    n_jobs : int, optional
        Threads for prediction. Learning is sequential.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (1, d) for two classes, else (K, d)
    intercept_ : ndarray of shape (1,) or (K,)
    classes_ : ndarray
    mistakes_ : list of int
        In each pass so far.
    n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> import latently as lt
    >>> model = lt.Perceptron(shuffle=False).fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1])
    >>> model.coef_, model.intercept_, sum(model.mistakes_)
    (array([[3., 2.]]), array([-4.]), 18)
    """

    average: bool = False
    multi_class: str = "joint"
    penalty: str | None = None
    alpha: float = 1e-4
    l1_ratio: float = 0.15
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 1e-3
    n_iter_no_change: int = 5
    shuffle: bool = True
    eta0: float = 1.0
    standardize: bool | Literal["auto"] = "auto"
    early_stopping: bool = False
    validation_fraction: float = 0.1
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None
    warm_start: bool = False
    categorical: Sequence[Hashable] | None = None
    numeric: Sequence[Hashable] | None = None
    ignore: Sequence[Hashable] | None = None
    handle_unknown: Literal["error", "missing"] = "error"
    random_state: Seed = 0
    n_jobs: int | None = None
    verbose: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from zero weights or, with `warm_start`, from the last fit."""
        resumes = self._is_warm
        read = self._read_batch if resumes else self._read_training
        self._train(*read(X, y, sample_weight, scan=False), resumes=resumes, is_partial=False)
        if not self.converged_ and self.tol is not None:
            warn_unconverged("The perceptron", self.max_iter, "passes")
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One more pass, over these rows. The first call needs `classes`, unless `y` has all."""
        if self.early_stopping:
            raise ValueError("partial_fit makes one pass, so it cannot use early_stopping.")
        table, fitted = self._read_batch(X, y, sample_weight, classes=classes, scan=False)
        self._train(table, fitted, resumes=self.__sklearn_is_fitted__(), is_partial=True)
        return self

    def _train(self, table: Table, fitted: dict[str, Any], resumes: bool, is_partial: bool) -> None:
        classes = fitted["classes_"]
        require_classes(classes, is_partial)
        table, rule = self._weigh_classes(table, classes), self._rule(len(classes))
        if table.weights is not None or self.early_stopping or table.schema.categories:
            self._scan(table)  # the passes would not meet every cell, or would fill a label in
        if resumes:
            state, scaling = self.optimizer_state_, Scaling(self.mean_, self.scale_)
            iterate = Iterate(state["weights"].copy(), state["sums"].copy(), state["n_steps"])
        else:
            scaling = self._scaling(table, is_partial)
            shape = len(classes) if len(classes) > 2 else 1, len(scaling.mean) + 1
            iterate = Iterate(np.zeros(shape), np.zeros(shape))
        try:
            # BLAS's threads would cost more to wake than its few products do.
            with Workers(1), np.errstate(all="ignore"):
                passes = Passes(table, scaling, rule)
                mistakes, converged = self._run(table, passes, iterate, is_partial)
        except FloatingPointError:
            self._scan(table)
            raise ValueError(
                "The weights overflowed. Lower eta0, or set standardize=True."
            ) from None
        weights = iterate.estimate(rule)
        coef = weights[:, :-1] * scaling.factors
        fitted |= {"coef_": coef, "intercept_": weights[:, -1] - (coef * scaling.mean).sum(axis=1)}
        fitted |= {"mean_": scaling.mean, "scale_": scaling.scale, "t_": iterate.n_steps + 1}
        fitted |= {"n_iter_": len(mistakes), "converged_": converged}
        fitted["mistakes_"] = [*(self.mistakes_ if resumes else ()), *mistakes]
        self._publish(table.schema, fitted | {"optimizer_state_": vars(iterate)})

    def _rule(self, n_classes: int) -> Rule:
        alpha, l1_ratio = not_negative("alpha", self.alpha), not_negative("l1_ratio", self.l1_ratio)
        if l1_ratio > 1:
            raise ValueError(f"l1_ratio must be at most 1; got {self.l1_ratio!r}.")
        shares = {"l2": 0.0, "l1": 1.0, "elasticnet": l1_ratio}
        share = shares[one_of("penalty", self.penalty or "l2", shares)]
        strength = alpha if self.penalty else 0.0
        is_joint = one_of("multi_class", self.multi_class, ("joint", "ovr")) == "joint"
        return Rule(
            positive("eta0", self.eta0),
            strength * (1 - share),
            strength * share,
            float(bool(self.fit_intercept)),
            is_joint and n_classes > 2,
            bool(self.average),
        )

    def _scaling(self, table: Table, is_partial: bool) -> Scaling:
        design, wanted = Design(table.schema), self.standardize
        if isinstance(wanted, str):
            one_of("standardize", wanted, ("auto",))
            wanted = self.shuffle and not is_partial
        if not wanted:
            return Scaling.identity(design.width)
        rough = None if design.is_sparse else _rough_scaling(table, design.width)
        mean, scale = rough or feature_spread(table, self.n_jobs).scaling()
        if not np.isfinite(scale).all():
            self._scan(table)
        if self.fit_intercept:
            return Scaling(mean, scale)
        return Scaling(np.zeros_like(mean), np.hypot(mean, scale))

    def _run(
        self, table: Table, passes: Passes, iterate: Iterate, is_partial: bool
    ) -> tuple[list[int], bool]:
        stopping = Stopping(
            1 if is_partial else whole_number("max_iter", self.max_iter),
            None if self.tol is None else not_negative("tol", self.tol),
            whole_number("n_iter_no_change", self.n_iter_no_change),
        )
        rows, held = counted_rows(table), None
        rng = resumed_generator(self.random_state, iterate.n_steps)
        if self.early_stopping:
            rows, held = hold_out(rows, table.targets, self.validation_fraction, rng)
        with progress("perceptron", self.verbose, "mistakes") as report:
            return passes.run(iterate, rows, held, stopping, rng if self.shuffle else None, report)

    def _scores(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        table = self._read_new(X, scan=False)
        design, coef = Design(table.schema), np.ascontiguousarray(self.coef_.T)
        if is_sparse(table):
            blocks: Sequence[Block] = sparse_blocks(table, 2**18)
        else:
            blocks = table.views(design.width - len(table.schema.names), 2**19)
            if design.schema.categories or not coef.all():
                self._scan(table)  # a missing label, or a cell that has no weight, leaves no trace

        def score(rows: Any) -> Array:
            if issparse(rows):
                return rows @ coef + self.intercept_
            return product(as_float64(design.expand(rows, self.mean_)), coef) + self.intercept_

        return self._gather_checked(table, blocks, score, finish)

    def decision_function(self, X: Any) -> Array:
        """The scores w·x + b: (n,) for two classes, where above 0 is the second, else (n, K)."""
        return self._scores(X, lambda scores: scores[:, 0] if len(self.coef_) == 1 else scores)

    def predict(self, X: Any) -> Array:
        """Each row's class, (n,)."""
        return self._scores(X, lambda scores: best_classes(self.classes_, scores))

    def summary(self) -> str:
        """A readable table of the weights, and the count of mistakes."""
        self._require_fit()
        headings = [str(label) for label in self.classes_[-len(self.coef_) :]]
        weights = Design(self._schema).table(headings, self.intercept_, self.coef_)
        mistakes = self.mistakes_
        ending = (
            f"{sum(mistakes):,} mistakes in {len(mistakes):,} passes, {mistakes[-1]:,} in the last"
        )
        return f"{weights}\n\n{ending}"


def _rough_scaling(table: Table, width: int) -> Scaling | None:
    """From some of many rows. None if a column is constant in those, as it may vary in others."""
    rows = counted_rows(table)
    chosen = rows[:: len(rows) // max(_SCALING_CELLS // width, _LEAST_SCALING_ROWS) + 1]
    if len(chosen) == len(rows):
        return None
    values: Any = table.values[chosen]
    if issparse(values) and not np.bincount(values.indices, minlength=width).all():
        return None
    some = Table(table.schema, values, table.row_weights[chosen])
    scaling = feature_spread(some, 1).scaling()
    return scaling if scaling.scale.all() else None
