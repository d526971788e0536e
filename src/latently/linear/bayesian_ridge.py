"""Bayesian linear regression."""

import math
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.base import clone

from latently._core.arrays import Array, Seed
from latently._core.centred import Centred
from latently._core.checks import fits_in_memory, not_negative, positive, whole_number
from latently._core.errors import warn_unconverged
from latently._core.progress import progress
from latently._core.weightless import without_weightless_labels
from latently.inference.chains import N_CHAINS, N_DRAWS, Schedule
from latently.inference.posterior import Posterior
from latently.linear.base import Names, intervals, listed
from latently.linear.evidence import Beliefs, Evidence, Optimum, shared_prior
from latently.linear.factors import Spectrum, System, spectrum, square
from latently.linear.features import Features
from latently.linear.regression import Fitted, LinearRegressor
from latently.linear.relevance import own_priors
from latently.linear.root import Root
from latently.linear.sampling import Problem, draw_outputs, simulate
from latently.linear.spread import Spread
from latently.linear.units import SLIGHT, rival_units

_BENEFIT_OF_DOUBT = 20  # log evidence, for rescaling columns of wildly unlike spread
_LEAST_RESIDUAL = 1e-280
_CLOSEST_ARD_FIT = 1e-12
_ROUNDING = 1e6  # how far a decomposition may raise a residual above y's own rounding


class _Shared(NamedTuple):
    """The best prior for all the features, once they are divided by `units`."""

    units: Array | None
    parts: Spectrum
    optima: list[Optimum]

    @property
    def log_evidence(self) -> float:
        return sum(optimum.log_evidence for optimum in self.optima)


class BayesianRidge(LinearRegressor):
    """y = x·coef + intercept + N(0, 1/alpha), where coef is N(0, I/lambda) beforehand.

    The intercept has a flat prior. The two precisions maximise the evidence p(y | X) unless they
    are given, and the posterior given them is exact. A fit costs one pass, as least squares does.
    With no more rows than terms, the noise's share of y's variance has a uniform prior too.

    Parameters
    ----------
    ard : bool
        Give each feature that stands out its own prior precision. The others share one, or are
        dropped if together they are no more than noise. The columns' units then do not matter. On
        few rows, a learned noise is raised to allow for that choice. A sweep costs O(d³).
    standardize : bool or "auto"
        Put the shared prior on the coefficients of columns with unit variance. "auto" rescales
        them where a learned prior would erase narrow columns' effects for the sake of a wide one.
    noise_variance, prior_variance : float, optional
        1/alpha and 1/lambda, which are held if given.
    alpha_1, alpha_2, lambda_1, lambda_2 : float
        Shape and rate of Gamma priors on alpha and lambda. At 0, y's units do not matter.
    max_iter : int
    tol : float
        With `ard`, stop when a sweep adds at most this to the log evidence.
    fit_intercept : bool
    categorical, numeric, ignore, handle_unknown, n_jobs
        As in `LinearRegression`, but every label has its own coefficient.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    coef_, coef_std_ : ndarray of shape (d,)
        The posterior mean and standard deviation. With several outputs, each is its own model, and
        every attribute gains a first axis.
    intercept_, intercept_std_ : float
    sigma_ : ndarray of shape (d, d)
        The posterior covariance of `coef_`. `covariance_` has the intercept too, first.
    alpha_, noise_variance_ : float
    lambda_ : float or, with `ard`, ndarray of shape (d,)
    units_ : ndarray of shape (d,)
        `lambda_` is the precision of `coef_ * units_`. They are 1 unless the fit standardised.
    log_evidence_ : float
        log p(y | X, alpha, lambda), of all outputs together. The intercept's prior density is 1.

    Examples
    --------
    >>> import latently as lt
    >>> model = lt.BayesianRidge().fit([[0], [1], [2], [3]], [1, 3, 4, 8])
    >>> [values.round(2) for values in model.predict([[1.5], [10]], return_std=True)]
    [array([ 4., 22.]), array([1.06, 3.69])]
    """

    def __init__(
        self,
        *,
        ard: bool = False,
        standardize: bool | Literal["auto"] = "auto",
        noise_variance: float | None = None,
        prior_variance: float | None = None,
        alpha_1: float = 0.0,
        alpha_2: float = 0.0,
        lambda_1: float = 0.0,
        lambda_2: float = 0.0,
        max_iter: int = 1000,
        tol: float = 1e-8,
        fit_intercept: bool = True,
        categorical: Names = None,
        numeric: Names = None,
        ignore: Names = None,
        handle_unknown: Literal["error", "missing"] = "error",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.ard = ard
        self.standardize = standardize
        self.noise_variance = noise_variance
        self.prior_variance = prior_variance
        self.alpha_1 = alpha_1
        self.alpha_2 = alpha_2
        self.lambda_1 = lambda_1
        self.lambda_2 = lambda_2
        self.max_iter = max_iter
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.handle_unknown = handle_unknown
        self.n_jobs = n_jobs
        self.verbose = verbose

    def predict(self, X: Any, return_std: bool = False, *, include_noise: bool = True) -> Any:
        """The predictive mean and, if asked, the spread of a new observation or of the function."""
        if not return_std:
            return super().predict(X)
        self._require_fit()
        if np.isnan(self.noise_variance_).any():
            raise ValueError("One row says nothing of the noise. Add rows, or set noise_variance.")
        spread = Spread(**self.spread_)
        return self._predict_with_spread(X, spread, self.noise_variance_, include_noise)

    def sample_posterior(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        n_draws: int = N_DRAWS,
        n_chains: int = N_CHAINS,
        n_warmup: int | None = None,
        thin: int = 1,
        random_state: Seed = None,
    ) -> Posterior:
        """Draw "coef", "intercept", "noise_variance" and "lambda" together. No fit is needed.

        Unlike `fit`, this carries the uncertainty of the precisions. Their Gamma priors are those
        of the settings, or else weak and scaled to the data. `sample_predictive` takes new rows.

        Parameters
        ----------
        n_draws, n_chains, n_warmup, thin, random_state
            As in `gibbs`.
        """
        schedule = Schedule.of(self, n_draws, n_chains, n_warmup, thin, random_state)
        self._check_settings()
        table, fitted = self._read_training(X, y, sample_weight, scan=False)
        table = without_weightless_labels(table)
        design, template = Features(table.schema), clone(self)
        fits_in_memory(4 * n_draws * n_chains * design.width, "The draws", "Ask for fewer.")
        root = self._summarise(table, design, self._scatter(table, design))
        system = root.system(design.width, bool(self.fit_intercept))
        units = None if self.ard else self._shared(root, system).units
        system = system if units is None else system.in_units(units)
        problem = Problem.of(system, self.ard, units)
        evidences = self._evidence(root, system, problem.residuals)
        draws = draw_outputs(problem, evidences, schedule, root if self.fit_intercept else None)
        outputs = (fitted["target_names_"],) * len(fitted["target_shape_"])
        if not outputs:
            draws = {name: values[:, :, 0] for name, values in draws.items()}
        by_feature = ("coef", "lambda") if self.ard else ("coef",)
        labels = dict.fromkeys(draws, outputs) | dict.fromkeys(by_feature, (*outputs, design.names))
        template._publish(table.schema, fitted | {"centre_": root.mean[: design.width]})
        return Posterior(draws, labels=labels, simulate=partial(simulate, template)).checked()

    @property
    def units_(self) -> Array:
        """What each feature is divided by, as far as the prior is concerned."""
        self._require_fit()
        units = Spread(**self.spread_).units
        return np.ones(self.coef_.shape[-1]) if units is None else units

    @property
    def sigma_(self) -> Array:
        """The posterior covariance of the coefficients."""
        self._require_fit()
        fits_in_memory(3 * self.coef_.size * self.coef_.shape[-1], "sigma_", "Use coef_std_.")
        matrices = Spread(**self.spread_).matrices()
        return matrices if self.target_shape_ else matrices[0]

    @property
    def covariance_(self) -> Array:
        """The posterior covariance of the intercept, first, and the coefficients."""
        sigma, shift = self.sigma_, np.vstack([-self._origin, np.eye(self.coef_.shape[-1])])
        joint = shift @ sigma @ shift.T
        joint[..., 0, 0] = np.square(self.intercept_std_)
        return joint

    def _check_settings(self) -> None:
        whole_number("max_iter", self.max_iter)
        not_negative("tol", self.tol)
        if not isinstance(self.standardize, bool | np.bool_) and self.standardize != "auto":
            raise ValueError(
                f'standardize must be True, False or "auto"; got {self.standardize!r}.'
            )
        if self._beliefs().prior and self.ard:
            raise ValueError("With ard, each feature's prior is learned: unset prior_variance.")

    def _beliefs(self) -> Beliefs:
        held = [
            _precision(name, getattr(self, name)) for name in ("noise_variance", "prior_variance")
        ]
        names = ("alpha_1", "alpha_2", "lambda_1", "lambda_2")
        return Beliefs(held[0], held[1], *(not_negative(n, getattr(self, n)) for n in names))

    def _evidence(
        self, root: Root, system: System, residuals: Array, parts: Spectrum | None = None
    ) -> list[Evidence]:
        """Each output's evidence, in which no fit counts as closer than the rounding of y."""
        count, beliefs = root.weight - bool(self.fit_intercept), self._beliefs()
        if count < 0.5 and beliefs.noise is None and system.live.size:
            raise ValueError(
                f"The weights sum to {root.weight:.3g}, but they count rows. Scale them to sum to "
                "the number of rows."
            )
        floors = np.maximum(system.noise[system.n_features :] ** 2, _LEAST_RESIDUAL)
        counts = np.full(len(floors), count)
        if min(count, len(root.rows)) < system.live.size and beliefs.noise is None:
            # So few rows are met exactly whatever the noise, and copies of them do not show it.
            parts = parts or spectrum(system)
            counts[parts.residual <= _ROUNDING * floors] = min(count, len(parts.values))
        pairs = zip(counts.tolist(), np.maximum(residuals, floors).tolist(), strict=True)
        return [Evidence(*pair, beliefs) for pair in pairs]

    def _solve(self, root: Root, n_features: int) -> Fitted:
        has_intercept = bool(self.fit_intercept)
        system = root.system(n_features, has_intercept)
        with np.errstate(all="ignore"):  # one row leaves the noise unknown
            optima, coef, spread = (self._with_ard if self.ard else self._isotropic)(root, system)
            precision = np.array([optimum.noise_precision or np.nan for optimum in optima])
            priors = (np.array([optimum.ratio for optimum in optima]).T * precision).T
            level = spread.along(Centred(root.mean[None, :n_features] * has_intercept))[0]
        fitted = self._line(root, coef)
        fitted["by_output"] |= {
            "coef_std_": np.sqrt(spread.diagonal()).T,
            "intercept_std_": np.sqrt(level + has_intercept / root.weight / precision),
            "alpha_": precision,
            "lambda_": priors,
            "noise_variance_": 1 / precision,
        }
        of_intercept = has_intercept * math.log(root.weight) / 2
        converged = all(optimum.converged for optimum in optima)
        if not converged:
            warn_unconverged("The evidence", self.max_iter, "sweeps")
        return fitted | {
            "log_evidence_": float(sum(best.log_evidence - of_intercept for best in optima)),
            "spread_": {name: part for name, part in spread._asdict().items() if part is not None},
            "n_iter_": max(optimum.n_iter for optimum in optima),
            "converged_": converged,
        }

    def _shared(self, root: Root, system: System) -> _Shared:
        """The shared prior, in the units that `standardize` asks for."""
        spreads, live = np.ones(system.n_features), system.live
        spreads[live] = system.norms[live] / math.sqrt(root.weight)
        if self.standardize != "auto":
            return self._shared_in(root, system, spreads if self.standardize else None)
        plain = self._shared_in(root, system, None)
        if self.prior_variance or self.lambda_1 or self.lambda_2 or not live.size:
            return plain
        if max(best.ratio for best in plain.optima) < SLIGHT * system.norms[live].min() ** 2:
            return plain
        rivals = [(0.0, plain)] + [
            (favour, self._shared_in(root, system, units))
            for favour, units in rival_units(
                spreads, root.mean[: system.n_features], live, _BENEFIT_OF_DOUBT
            )
        ]
        return max(rivals, key=lambda rival: rival[0] + rival[1].log_evidence)[1]

    def _shared_in(self, root: Root, system: System, units: Array | None) -> _Shared:
        system = system if units is None else system.in_units(units)
        parts = spectrum(system)
        evidences, rank = self._evidence(root, system, parts.residual, parts), len(parts.values)
        optima = [
            shared_prior(evidence, parts.values, z, is_saturated=0 < rank > evidence.n_rows - 1)
            for evidence, z in zip(evidences, parts.targets.T, strict=True)
        ]
        return _Shared(units, parts, optima)

    def _isotropic(self, root: Root, system: System) -> tuple[list[Optimum], Array, Spread]:
        units, parts, optima = self._shared(root, system)
        noise, ratios = np.array([optimum[:2] for optimum in optima]).T
        variances = 1 / (parts.values[:, None] ** 2 + ratios) / noise
        outside = (len(parts.values) < system.n_features) / ratios / noise
        coef = parts.solve(ratios) if units is None else parts.solve(ratios) / units[:, None]
        return optima, coef, Spread(parts.vectors, variances, outside, units)

    def _with_ard(self, root: Root, system: System) -> tuple[list[Optimum], Array, Spread]:
        if self.lambda_1 or self.lambda_2:
            raise ValueError("With ard, lambda_1 and lambda_2 serve sample_posterior only.")
        live, size = system.live, system.n_features
        fits_in_memory(8 * len(live) ** 2, "A prior for each feature", "Use ard=False.")
        A, Z, residuals = square(*system.split(live))
        # The evidence of an exact fit rises for ever, and the sweeps would drown in rounding.
        residuals = np.maximum(residuals, _CLOSEST_ARD_FIT * system.norms[size:] ** 2)
        A, norms = A / system.norms[live], system.norms[:size]
        optima, means, roots = [], [], []
        for evidence, z in zip(self._evidence(root, system, residuals), Z.T, strict=True):
            with progress("evidence", self.verbose, "log evidence") as report:
                best, posterior = own_priors(evidence, A, z, self.max_iter, self.tol, report)
            is_kept, ratios = np.isfinite(best.ratio), np.full(size, np.inf)
            kept = live[is_kept]
            ratios[kept] = best.ratio[is_kept] * norms[kept] ** 2
            optima.append(best._replace(ratio=ratios))
            means.append(system.widen(kept, (posterior.mean / norms[kept])[:, None]))
            roots.append(system.widen(kept, posterior.root / norms[kept, None]))
        noises = np.diag([1 / np.float64(optimum.noise_precision) for optimum in optima])
        variances = noises.repeat([part.shape[1] for part in roots], axis=0)
        return optima, np.hstack(means), Spread(np.hstack(roots), variances, np.zeros(len(roots)))

    def _uncertainty(self, estimates: Array, level: float) -> dict[str, Array]:
        spreads = self._by_term(self.intercept_std_, self.coef_std_)
        return intervals(estimates, spreads, level, dof=None, is_posterior=True)

    def _remarks(self) -> list[str]:
        is_shared = np.shape(self.lambda_) == self.target_shape_
        prior = f"; prior sd {listed(np.power(self.lambda_, -0.5))}" if is_shared else ""
        prior += " in standard units" * (Spread(**self.spread_).units is not None)
        noise = listed(np.sqrt(self.noise_variance_))
        return [f"log evidence {self.log_evidence_:.6g}; noise sd {noise}{prior}"]


def _precision(name: str, variance: Any) -> float | None:
    return None if variance is None else 1 / positive(name, variance)
