"""Multilayer networks for classes and for numbers."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from scipy.special import expit, log_expit
from sklearn.utils.metaestimators import available_if

from latently._core.arrays import Array
from latently._core.checks import one_of
from latently._core.column_types import as_numbers
from latently._core.columns import Columns
from latently._core.errors import ColumnError
from latently._core.softmax import every_class, log_probabilities, probabilities
from latently._core.supervised import Classifier, Regressor
from latently._core.table import Table
from latently._core.targets import best_classes, require_classes
from latently.neural.mlp_base import MLP
from latently.neural.scaling import Scaling, Spread


@dataclass(eq=False, repr=False, kw_only=True)
class MLPClassifier(MLP, Classifier):
    """A network of fully connected layers, a ← f(W'a + b), that ends in class probabilities.

    Backpropagation minimises (Σ weight * −log P(class) + alpha |W|² / 2) / Σ weight over each
    minibatch. Inputs are standardised inside, and float32 data trains in float32. An epoch costs
    about 6 n operations a weight. Several columns of 0 and 1 in `y` are a label each.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int
        Any depth. With none, the model is linear.
    activation : {"relu", "tanh", "logistic", "identity"}
    solver : {"adam", "sgd", "lbfgs"}
        L-BFGS uses all the rows at each step, and suits small data.
    alpha : float
        Weight decay, which spares the biases.
    batch_size : int or "auto"
        "auto" is 200.
    learning_rate : {"constant", "invscaling", "adaptive"}
        The schedule of "sgd". It divides the rate by (rows seen + 1) ** `power_t`, or by 5 at each
        plateau.
    learning_rate_init : float or "auto"
        "auto" is 0.001, but for few rows it is up to 0.02 if they are narrow, and less if wide.
    max_iter : int or "auto"
        Epochs, or L-BFGS steps. "auto" allows 200, and up to 1,000 while the last 50 gain more
        than the rows can resolve. `max_fun` limits the evaluations of L-BFGS.
    shuffle : bool
    tol, n_iter_no_change
        Stop after more than this many epochs that gain less than `tol`. For L-BFGS, `tol` bounds
        the gradient.
    warm_start : bool
        Let `fit` continue from the last fit.
    momentum, nesterovs_momentum
        Of "sgd".
    early_stopping, validation_fraction
        Hold out this share of the rows, stop when neither their score nor their loss improves,
        and keep the epoch with the best score. L-BFGS does not use it.
    beta_1, beta_2, epsilon
        Of "adam".
    class_weight : dict or "balanced", optional
    standardize : bool
    categorical, numeric, ignore : lists of column names, optional
        Text columns become indicators by themselves.
    handle_unknown : {"error", "missing"}
    random_state : int or Generator, optional
    n_jobs : int, optional
        Threads; every core by default.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    coefs_, intercepts_ : lists of ndarray, of shapes (inputs, units) and (units,)
        The first layer reads (x − `mean_`) / `scale_`. Two classes share one output.
    mean_, scale_ : ndarray of shape (features,)
        A constant column has scale 0, and is not used.
    classes_ : ndarray
    loss_curve_, validation_scores_ : lists of float
    loss_ : float
    n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> import latently as lt
    >>> X, y = [[0, 0], [0, 1000], [1, 0], [1, 1000]], ["same", "other", "other", "same"]
    >>> lt.MLPClassifier(random_state=0).fit(X, y).predict(X).tolist()
    ['same', 'other', 'other', 'same']
    """

    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @available_if(MLP._takes_steps)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """One more epoch, on these rows. The first call needs `classes`, unless `y` has all."""
        return self._partial_fit(X, y, sample_weight, classes)

    def _read_target(
        self, columns: Columns, names: Sequence[Hashable], is_flat: bool
    ) -> tuple[Array, dict[str, Any]]:
        """Several columns are several labels, which a row may hold together."""
        if len(names) == 1:
            return super()._read_target(columns, names, is_flat)
        try:
            flags = np.column_stack([as_numbers(name, columns[name]) for name in names])
        except ColumnError:
            flags = np.array(np.nan)
        if not np.isin(flags, (0, 1)).all():
            raise ValueError("With several columns, y must hold 0 or 1 for each row and label.")
        return flags.astype(np.float64), {"classes_": np.arange(len(names))}

    def _match_targets(
        self, table: Table, fitted: dict[str, Any], classes: Any
    ) -> tuple[Table, dict[str, Any]]:
        targets, is_fitted = np.asarray(table.targets), self.__sklearn_is_fitted__()
        if targets.ndim == 1 and not (is_fitted and self._is_multilabel):
            return super()._match_targets(table, fitted, classes)
        return replace(
            table, targets=self._as_fitted(targets, fitted)
        ) if is_fitted else table, fitted

    def _as_fitted(self, flags: Array, found: dict[str, Any]) -> Array:
        """The labels in the order of the fit, by name where the names are the same."""
        if not self._is_multilabel or flags.shape[1:] != (self.n_outputs_,):
            raise ValueError("y does not have the columns that it had in the fit.")
        return self._in_fitted_order(flags, found["target_names_"])

    @property
    def _is_multilabel(self) -> bool:
        self._require_fit()
        return self.out_activation_ == "logistic" and self.n_outputs_ > 1

    def _output(
        self, table: Table, fitted: dict[str, Any], resumes: bool, is_partial: bool
    ) -> tuple[Table, dict[str, Any]]:
        classes = fitted["classes_"]
        if np.asarray(table.targets).ndim == 2:
            if self.class_weight is not None:
                raise ValueError("class_weight needs one class a row. Use sample_weight.")
            return table, {"out_activation_": "logistic", "n_outputs_": len(classes)}
        require_classes(classes, is_partial)
        table = self._weigh_classes(table, classes)
        if len(classes) > 2:
            return table, {"out_activation_": "softmax", "n_outputs_": len(classes)}
        table = replace(table, targets=np.asarray(table.targets, np.float64)[:, None])
        return table, {"out_activation_": "logistic", "n_outputs_": 1}

    def _strata(self, targets: Array) -> Array | None:
        return targets.ravel() if targets.size == len(targets) else None

    def predict(self, X: Any) -> Array:
        """Each row's most probable class, (n,); or, for several labels, 0 or 1 for each."""
        if self._is_multilabel:
            return self._map_scores(X, lambda scores: (scores > 0).astype(np.intp))
        return self._map_scores(X, partial(best_classes, self.classes_))

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, (n, K)."""
        if self._is_multilabel:
            return self._map_scores(X, expit)
        return self._map_scores(X, lambda scores: probabilities(every_class(scores)))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, which stays finite where that is zero."""
        if self._is_multilabel:
            return self._map_scores(X, log_expit)
        return self._map_scores(X, lambda scores: log_probabilities(every_class(scores)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted right, in every label if there are several."""
        if not self._is_multilabel:
            return super().score(X, y, sample_weight)
        flags, found, weights = self._scored(X, y, sample_weight)
        is_right = (self._predict_scored(X, weights) == self._as_fitted(flags, found)).all(axis=1)
        return float(np.average(is_right, weights=weights))


@dataclass(eq=False, repr=False, kw_only=True)
class MLPRegressor(MLP, Regressor):
    """A network of fully connected layers, a ← f(W'a + b), that ends in one or more numbers.

    Backpropagation minimises (Σ weight |y − output|² + alpha |W|²) / (2 Σ weight) over each
    minibatch. Inputs and targets are standardised inside, so their units do not matter.

    Parameters
    ----------
    loss : {"squared_error", "poisson"}
        With "poisson", the output is the logarithm of a rate, and the loss half the deviance.
    **settings
        As for `MLPClassifier`, without `class_weight`.

    Attributes
    ----------
    target_mean_, target_scale_ : ndarray of shape (outputs,)
        A prediction is `target_mean_` + `target_scale_` * output, and `loss_` is in the output's
        units. The other attributes are those of `MLPClassifier`.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> x = np.linspace(0, 6000, 200)
    >>> model = lt.MLPRegressor(solver="lbfgs", max_iter=2000, random_state=0)
    >>> model.fit(x, np.sin(x / 1000)).predict([1571, 4712]).round(1)
    array([ 1., -1.])
    """

    loss: str = "squared_error"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @available_if(MLP._takes_steps)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One more epoch, on these rows."""
        return self._partial_fit(X, y, sample_weight)

    def _output(
        self, table: Table, fitted: dict[str, Any], resumes: bool, is_partial: bool
    ) -> tuple[Table, dict[str, Any]]:
        is_count = one_of("loss", self.loss, ("squared_error", "poisson")) == "poisson"
        targets = np.asarray(table.targets)
        if is_count and targets.min() < 0:
            raise ValueError(f'loss="poisson" needs y of at least 0; got {targets.min():g}.')
        measure = partial(Spread.of, targets, table.weights)
        spread = self._spread("target_spread_", measure, resumes, is_partial)
        scaling = spread.scaling() if spread else Scaling.identity(targets.shape[1])
        if is_count and spread:  # a rate can be rescaled, but not shifted
            scaling = Scaling(np.zeros_like(scaling.mean), scaling.mean)
        return replace(table, targets=(targets - scaling.mean) * scaling.factors), {
            "out_activation_": "exp" if is_count else "identity",
            "n_outputs_": targets.shape[1],
            "target_spread_": spread and vars(spread),
            "target_mean_": scaling.mean,
            "target_scale_": scaling.scale,
        }

    def predict(self, X: Any) -> Array:
        """The outputs, (n,) or (n, outputs) as `y` was."""

        def rescale(scores: Array) -> Array:
            outputs = np.exp(scores) if self.out_activation_ == "exp" else scores
            return self.target_mean_ + self.target_scale_ * outputs

        return self._map_scores(X, rescale).reshape(-1, *self.target_shape_)
