"""Bayesian logistic regression, by Laplace's approximation."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, Literal

import numpy as np
from scipy.optimize import minimize_scalar

from latently._core.arrays import Array
from latently._core.logit_normal import expected_log_odds
from latently._core.roots import is_constant
from latently.linear.base import Names, intervals
from latently.linear.laplace import Laplace, expected_log_proba, inverse_root
from latently.linear.logistic_base import LogisticModel
from latently.linear.logistic_loss import Loss
from latently.linear.logistic_mode import Mode, Search
from latently.linear.logistic_sums import contrasts
from latently.linear.logistic_survey import Survey
from latently.linear.units import SLIGHT, rival_units

_GRID_STEP = math.log(10)
_LEVEL = 1.0  # log evidences this close tell nothing
_BENEFIT_OF_DOUBT = 5  # less than a ridge's, as a class tells less than a number
_MOST_WIDE = 300  # features that may be rescaled on fewer rows, as that takes a Hessian of them all


class BayesianLogisticRegression(LogisticModel):
    """Logistic regression where coef is N(0, C I) beforehand, and the intercept's prior is flat.

    The posterior is taken as the Gaussian with its mode and curvature. Predictions average over
    it, so they are less sure far from the data. A fit costs as `LogisticRegression`'s does.

    Parameters
    ----------
    C : float or "evidence"
        The prior variance. With "evidence", the one that maximises `log_evidence_`, or on
        separable rows comes near its limit. Columns of unlike spread may then be rescaled, as by
        `BayesianRidge(standardize="auto")`.
    tol, max_iter, class_weight, fit_intercept
    categorical, numeric, ignore, handle_unknown, n_jobs, verbose
        As in `LogisticRegression`.

    Attributes
    ----------
    coef_, coef_std_, intercept_, intercept_std_
        The posterior mode and standard deviation, shaped as in `LogisticRegression`.
    C_ : float
    units_ : ndarray of shape (d,)
        `C_` is the prior variance of `coef_ * units_`. They are 1 unless the fit rescaled.
    log_evidence_ : float
        Laplace's estimate of log p(y | X, C). The intercept's prior density is 1.

    Examples
    --------
    >>> import latently as lt
    >>> hours, passed = [1, 2, 3, 4, 5, 6], ["no", "no", "yes", "no", "yes", "yes"]
    >>> lt.BayesianLogisticRegression().fit(hours, passed).predict_proba([3.5, 6]).round(2)
    array([[0.5 , 0.5 ],
           [0.21, 0.79]])
    """

    def __init__(
        self,
        *,
        C: float | Literal["evidence"] = 1.0,
        tol: float = 1e-6,
        max_iter: int = 100,
        class_weight: Any = None,
        fit_intercept: bool = True,
        categorical: Names = None,
        numeric: Names = None,
        ignore: Names = None,
        handle_unknown: Literal["error", "missing"] = "error",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.C = C
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.handle_unknown = handle_unknown
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _penalty(self) -> float:
        # The least that may be tried, so that the coordinates suit any that is.
        return 1e-300 if self.C == "evidence" else super()._penalty()

    def _find_mode(self, search: Search, loss: Loss, survey: Survey) -> tuple[Survey, Loss, Mode]:
        if self.C != "evidence":
            return super()._find_mode(search, loss, survey)

        def best_in(own: Survey) -> tuple[Survey, Loss, Mode]:
            return own, *_best_prior(search, replace(loss, coordinates=own.coordinates), own)

        plain = best_in(survey)
        rivals = [(0.0, plain)] + [
            (favour, best_in(survey.in_units(units, search.counts.sum())))
            for favour, units in _other_units(survey, search.counts, plain[1].penalty)
        ]
        return max(rivals, key=lambda rival: rival[0] + _log_evidence(*rival[1][1:]))[1]

    @property
    def units_(self) -> Array:
        """What each feature is divided by, as far as the prior is concerned."""
        self._require_fit()
        return self.laplace_.get("units", np.ones(self.coef_.shape[-1]))

    def _posterior(
        self, laplace: Laplace, survey: Survey, loss: Loss, mode: Mode
    ) -> dict[str, Any]:
        units = {} if survey.units is None else {"units": survey.units}
        return {
            "laplace_": laplace._asdict() | units,
            "C_": 1 / loss.penalty if loss.penalty else math.inf,
            "log_evidence_": _log_evidence(loss, mode),
        }

    def _class_scores(self, X: Any, finish: Callable[[Any], Any]) -> Any:
        self._require_fit()
        laplace = Laplace(*(self.laplace_[name] for name in Laplace._fields))
        ways = contrasts(len(self.classes_))
        variances = partial(laplace.variances, ways=_differences(ways))
        average = expected_log_odds if len(ways) == 2 else expected_log_proba
        log_odds = self.coef_ if len(ways) == 2 else _differences(self.coef_)
        work = len(laplace.root) * laplace.root.shape[2] + len(ways) ** 2
        return self._over_uncertain_scores(X, average, variances, log_odds.T, finish, work)

    def _uncertainty(self, estimates: Array, level: float) -> dict[str, Array]:
        spreads = self._by_term(self.intercept_std_, self.coef_std_)
        return intervals(estimates, spreads, level, dof=None, is_posterior=True)

    def _remarks(self) -> list[str]:
        line = f"log evidence {self.log_evidence_:.6g}; prior sd {math.sqrt(self.C_):.6g}"
        return [*super()._remarks(), line + " in standard units" * ("units" in self.laplace_)]


def _differences(rows: Array) -> Array:
    """Of each pair of classes."""
    return np.array([later - earlier for earlier, later in combinations(rows, 2)])


def _log_evidence(loss: Loss, mode: Mode) -> float:
    if not loss.penalty:
        return -math.inf
    assert mode.hessian is not None
    of_contrast = (loss.shape[1] - 1) * math.log(loss.penalty) + loss.has_intercept * math.log(
        math.tau
    )
    return (loss.shape[0] * of_contrast - inverse_root(mode.hessian)[1]) / 2 - mode.value


def _other_units(survey: Survey, counts: Array, penalty: float) -> list[tuple[float, Array]]:
    """Those worth trying, after the features' own have led to this penalty."""
    is_live = ~is_constant(survey.means, survey.spreads**2)
    if not is_live.any() or len(is_live) > max(_MOST_WIDE, 2 * survey.coordinates.size):
        return []
    curvature = counts.min() * (1 - counts.min() / counts.sum())
    if penalty < SLIGHT * curvature * survey.spreads[is_live].min() ** 2:
        return []
    return rival_units(
        np.where(is_live, survey.spreads, 1.0), survey.means, is_live, _BENEFIT_OF_DOUBT
    )


def _best_prior(search: Search, loss: Loss, survey: Survey) -> tuple[Loss, Mode]:
    """Walk from a prior that allows no effect to ever wider ones, and refine the best."""
    squares = survey.scatter if survey.scatter.ndim == 1 else survey.scatter.diagonal()
    squares = squares[squares > 0] if squares.any() else np.ones(1)
    # From far above all curvature, to coefficients that move a score by about 100.
    high, low = math.log(1e4 * squares.sum()), math.log(1e-4 * squares.min() / search.counts.sum())
    theta, loss = search.start(loss), loss.prepared() if survey.sample is None else loss

    def fit(log_penalty: float) -> tuple[Loss, Mode]:
        nonlocal theta
        trial = replace(loss, penalty=math.exp(log_penalty))
        mode = search.newton(trial, theta)
        theta = mode.theta
        return trial, mode

    grid = np.arange(high, min(low, high) - _GRID_STEP, -_GRID_STEP)
    tried = [(_log_evidence(*found), _drift(*found), theta) for found in map(fit, grid)]
    heights, drifts, modes = zip(*tried, strict=True)
    if heights[-1] > max(heights) - _LEVEL:
        # The rows are separable, and Laplace's posterior gets worse as the prior widens.
        sound = np.subtract(heights, drifts)
        enough = max(sound.max() - _LEVEL, (sound.max() + sound[0]) / 2)  # clear of "no effect"
        place = int(np.argmax(sound >= enough))
        theta, near = modes[place], slice(max(place - 1, 0), place + 1)
        return fit(float(np.interp(enough, sound[near], grid[near])))
    place = int(np.argmax(heights))
    theta, bounds = modes[place], (grid[place] - _GRID_STEP, grid[place] + _GRID_STEP)
    return fit(minimize_scalar(lambda at: -_log_evidence(*fit(at)), bounds=bounds).x)


def _drift(loss: Loss, mode: Mode) -> float:
    """What the evidence owes to flat intercepts, which separable rows leave ever freer."""
    if not loss.has_intercept:
        return 0.0
    assert mode.hessian is not None
    of_intercepts = inverse_root(mode.hessian)[0][:: loss.shape[1]]
    return float(np.log1p(np.vecdot(of_intercepts, of_intercepts)).sum() / 2)
