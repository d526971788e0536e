"""How probabilistic PCA and factor analysis are fitted. Only the shape of the noise differs."""

import copy
import math
import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from latently._core.arrays import Seed
from latently._core.by_label import by_label
from latently._core.checks import one_of, whole_number
from latently._core.coverage import too_few_rows
from latently._core.errors import CollapseWarning, ConvergenceWarning, warn
from latently._core.moments import Moments
from latently._core.row_scores import weighted_total
from latently._core.table import Table
from latently._core.workers import Workers
from latently.decomposition.density import FactorDensity
from latently.decomposition.exact import solve_exactly
from latently.decomposition.factors import Factors
from latently.decomposition.gaps import expected_moments, pose
from latently.decomposition.learning import FactorProblem, Form, Rows
from latently.decomposition.parameters import Parameters, count_parameters
from latently.decomposition.spread import usable_moments
from latently.inference.em import MAX_ITER, EMResult, em
from latently.inference.selection import folds
from latently.inference.settings import diagnostics_of, em_settings, held_values, named_values
from latently.inference.stepwise import blend

_ROUGH_TOL = 1e-2  # a row; one more factor costs far more
_PATIENCE = 3  # further factors that must all fail to improve BIC


class FactorModel(FactorDensity):
    """Fitted to the rows' moments: as they are if no cell is missing, and else by EM."""

    n_samples_: int

    def __init__(
        self,
        n_components: int | Literal["bic"] | None = None,
        *,
        solver: Literal["auto", "em"] = "auto",
        prior: Any = None,
        ignore: Sequence[Hashable] | None = None,
        init: Mapping[str, Any] | None = None,
        fixed: Collection[str] = (),
        max_iter: int = MAX_ITER,
        tol: float | None = None,
        n_init: int | Literal["auto"] = "auto",
        accelerate: bool = True,
        warm_start: bool = False,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.prior = prior
        self.ignore = ignore
        self.init = init
        self.fixed = fixed
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.accelerate = accelerate
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Maximise the likelihood of the observed cells, or the posterior. `y` is ignored."""
        self._fit_rows(self._measure(self._read_first(X, sample_weight)), self._start())
        return self

    def partial_fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Add these rows to those seen so far.

        For complete rows, the result is that of one `fit` to them all. A later batch with gaps is a
        step of stepwise EM.
        """
        with Workers(self.n_jobs) as workers:
            if self.__sklearn_is_fitted__():
                rows = self._with_earlier_rows(self._read_new(X, sample_weight), workers)
            else:
                table = self._read_training(X, sample_weight)
                moments = usable_moments(table, workers)
                rows = (
                    Rows.summarised(table, moments, len(table)) if moments else self._measure(table)
                )
        self._fit_rows(rows, self._start(), keeps_moments=True)
        return self

    def _read_first(self, X: Any, sample_weight: Any) -> Table:
        return (self._read_new if self._is_warm else self._read_training)(X, sample_weight)

    def _start(self) -> dict[str, Any]:
        """The parameters that are given, by `init` or by the last fit."""
        init = named_values(self.init)
        if not self._is_warm:
            return init
        if self.n_components not in (None, "bic", len(self.components_)):
            raise ValueError("warm_start needs the same n_components as the last fit.")
        return self.parameters_ | held_values(self.fixed, init)

    def _measure(self, table: Table) -> Rows:
        with Workers(self.n_jobs) as workers:
            return Rows.measure(table, workers)

    def _with_earlier_rows(self, table: Table, workers: Workers) -> Rows:
        earlier = self._earlier_moments()
        own = complete = usable_moments(table, workers)
        if complete is None:
            self._scan(table)
            own = expected_moments(self._factors(), table.blocks(1), workers)[0]
        moments = blend(earlier, own, earlier.weight[0], table, bool(complete))  # type: ignore[arg-type]
        return Rows.summarised(table, moments, self.n_samples_ + len(table))

    def _fit_rows(self, rows: Rows, init: dict[str, Any], keeps_moments: bool = False) -> None:
        held = held_values(self.fixed, named_values(self.init))
        counts = self._counts_to_try(rows, init)
        count = counts[0] if len(counts) == 1 else self._best_by_bic(rows, counts, init, held)
        problem, result = self._solve(rows, count, init, held)
        collapsed = _has_collapsed(problem, result.params)
        if collapsed:
            warn(
                "The factors fit some columns exactly, so the likelihood means little. Use fewer "
                'components or prior="weak", or leave out far outliers and columns that follow '
                "from others.",
                CollapseWarning,
            )
        moments = result.statistics if isinstance(result.statistics, Moments) else rows.moments
        if moments is None and keeps_moments:
            with Workers(self.n_jobs) as workers:
                moments = expected_moments(result.params, rows.table.blocks(1), workers)[0]
        fitted = self._describe(result.params, problem) | diagnostics_of(result)
        fitted |= {"collapsed_": collapsed, "moments_": moments, "n_samples_": rows.count}
        self._install(rows.table.schema, fitted, held)

    def _counts_to_try(self, rows: Rows, init: Mapping[str, Any]) -> Sequence[int]:
        size = len(rows.variances)
        if self.n_components in (None, "bic") and "components" in init:
            return [max(np.size(init["components"]) // size, 1)]
        most = max(min(size, rows.count - 2), 1)  # more would fit every row exactly
        if self.n_components is None and not (
            rows.gaps_a_row and too_few_rows(rows.table, Workers(1)).any()
        ):
            return [most]
        if self.n_components is None or isinstance(self.n_components, str):
            one_of("n_components", self.n_components or "bic", ("bic",))
            return range(1, max(min(most, rows.count // 3), 1) + 1)
        if whole_number("n_components", self.n_components) > size:
            raise ValueError(
                f"n_components={self.n_components} is more than the columns: n_features={size}."
            )
        return [int(self.n_components)]

    def _solve(
        self, rows: Rows, count: int, init: Mapping[str, Any], held: Collection[str]
    ) -> tuple[FactorProblem, EMResult[Factors]]:
        by_em = one_of("solver", self.solver, ("auto", "em")) == "em"
        parameters = Parameters(count, len(rows.variances), self._shares_noise)
        init, prior = (by_label(given, rows.table.schema) for given in (init, self.prior))
        start, fixed = parameters.as_fields(init, "init"), parameters.field_names(held)
        is_plain = by_em or not self.accelerate
        form = Form(count, self._shares_noise, start, fixed, is_plain, by_em, prior)
        problem = pose(rows, form)
        if not problem.needs_em:
            return problem, solve_exactly(problem, self)
        whole = Factors(**start) if len(start) == 3 else None
        return problem, em(problem, init=whole, **em_settings(self))

    def _best_by_bic(
        self, rows: Rows, counts: Sequence[int], init: Mapping[str, Any], held: Collection[str]
    ) -> int:
        """Each count gets one start, unless `n_init` asks for more, and is climbed only roughly."""
        # Constant columns have no loadings to pay for, and would draw a shared noise to zero.
        varying = np.flatnonzero(rows.variances)
        scores, size = [], len(varying) or len(rows.variances)
        if self._shares_noise and size < len(rows.variances):
            whole = Parameters(1, len(rows.variances), True)
            given = whole.checked(by_label(init, rows.table.schema), "init")
            init = {name: v[varying] if name == "mean" else v for name, v in given.items()}
            rows = rows.of_columns(varying)
        scout = copy.copy(self).set_params(n_init=1 if self.n_init == "auto" else self.n_init)
        if rows.gaps_a_row:
            scout.set_params(tol=max(self.tol or 0.0, _ROUGH_TOL))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            for count in counts[:size]:
                problem, result = scout._solve(rows, count, init, held)
                log_likelihood = result.history[-1] - problem.log_prior(result.params)
                n_parameters = count_parameters(count, size, self._shares_noise, held)
                penalty = math.log(max(rows.spread.weight, 1.0)) * n_parameters
                collapsed = _has_collapsed(problem, result.params)
                scores.append((collapsed, round(penalty - 2 * log_likelihood, 4)))
                if len(scores) > scores.index(min(scores)) + _PATIENCE:
                    break
        return counts[scores.index(min(scores))]

    def _describe(self, factors: Factors, problem: FactorProblem) -> dict[str, Any]:
        """The fitted attributes, with the factors turned to where they are reported."""
        raise NotImplementedError

    def _cross_validate(self, X: Any, n_folds: int, seed: Any, sample_weight: Any = None) -> float:
        """The mean log-likelihood of held-out rows."""
        table, init = self._read_new(X, sample_weight), named_values(self.init)
        fold_of, total, model = folds(len(table), n_folds, seed), 0.0, copy.copy(self)
        for fold in range(n_folds):
            model._fit_rows(self._measure(table.take(fold_of != fold)), init)
            held = table.take(fold_of == fold)
            total += weighted_total(model._score_rows(held), held.weights)
        return total / table.total_weight


def _has_collapsed(problem: FactorProblem, factors: Factors) -> bool:
    """Whether the columns without noise are more than the factors can keep apart."""
    exact = problem.on_floor(factors.noise)
    if "noise" in problem.form.fixed or not exact.any():
        return False
    if problem.form.shared_noise and problem.form.count < len(exact):
        return True  # even if it is constant columns that leave nothing over
    loadings = factors.components[:, exact] / np.sqrt(factors.variances[exact])
    return bool(np.linalg.matrix_rank(loadings, tol=1e-4) < exact.sum())
