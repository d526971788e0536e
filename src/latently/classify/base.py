"""A classifier that is a density for each class, and so a mixture whose components have names."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from latently._core.arrays import Array, Seed
from latently._core.checks import not_negative, whole_number
from latently._core.columns import Columns
from latently._core.errors import listing
from latently._core.row_scores import RowScores
from latently._core.schema import label_array
from latently._core.softmax import log_probabilities, probabilities
from latently._core.supervised import Classifier
from latently._core.table import Block, Table
from latently._core.targets import best_classes
from latently._core.text import percentage
from latently.distributions.density import DensityModel
from latently.distributions.mixing import refuse_impossible
from latently.distributions.summary import describe_components
from latently.inference.domains import Simplex

Finish = Callable[[Array], Array]


class ClassDensity(Classifier, DensityModel):  # type: ignore[misc]
    """p(x, class) = prior[class] p(x | class). Missing cells are integrated out.

    The scores are of p(x), or of p(x, y) if they are given `y`. Only `score` is the accuracy.
    """

    _runs_on_devices = False
    priors: Any
    max_iter: int
    tol: float | None

    def _check_settings(self) -> None:
        """EM's are checked even by a fit that has no need of it."""
        whole_number("max_iter", self.max_iter)
        if self.tol is not None:
            not_negative("tol", self.tol)
        if (n_init := getattr(self, "n_init", "auto")) != "auto":
            whole_number("n_init", n_init)

    def _given_priors(self, classes: Array) -> Array | None:
        """The `priors` setting in the order of the classes, which it may name."""
        given = self.priors
        if hasattr(given, "keys"):
            if set(given.keys()) != set(classes.tolist()):
                raise ValueError(f"priors must name each of {listing(classes.tolist())}.")
            given = [given[label] for label in classes.tolist()]
        return None if given is None else Simplex((len(classes),)).check("priors", given)

    def _log_joint(self, table: Table, finish: Finish) -> Array:
        """`finish` of each block's log p(x, class), (n, K), or of that less any number a row."""
        mixing, mixed = self._current()

        def of_block(block: Block) -> Array:
            values = mixing.family._log_odds(mixed.components, block.X)
            values += mixed.log_weights
            if not values.min() > -np.inf:
                refuse_impossible(values.max(axis=1), block)
            return finish(values)

        return self._gather_rows(of_block, mixing.blocks(table))

    def _over_classes(self, X: Any, finish: Finish) -> Array:
        return self._log_joint(self._read_new(X), finish)

    def predict(self, X: Any) -> Array:
        """Each row's likeliest class, (n,)."""
        return self._over_classes(X, lambda values: best_classes(self.classes_, values))

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class in `classes_`, given each row's observed cells, (n, K)."""
        return self._over_classes(X, probabilities)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of `predict_proba`, which are right where that underflows."""
        return self._over_classes(X, log_probabilities)

    def decision_function(self, X: Any) -> Array:
        """The log-odds of the second class, (n,); of more, log-odds up to a number a row."""
        return self._over_classes(X, lambda v: v[:, 1] - v[:, 0] if v.shape[1] == 2 else v)

    def score_samples(self, X: Any, y: Any = None) -> Array:
        """The log-likelihood of each row's observed cells, and of its class if given, (n,)."""
        return self._weighed_rows((X, y), None)[0]

    def log_likelihood(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:  # type: ignore[override]
        """The total of `score_samples`. With `y`, it is what the fit maximises."""
        return RowScores.log_likelihood(self, (X, y), sample_weight)

    def aic(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:  # type: ignore[override]
        """Akaike's information criterion of `log_likelihood`. Lower is better."""
        return RowScores.aic(self, (X, y), sample_weight)

    def bic(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:  # type: ignore[override]
        """The Bayesian information criterion of `log_likelihood`. Lower is better."""
        return RowScores.bic(self, (X, y), sample_weight)

    def _weighed_rows(self, X: Any, sample_weight: Any) -> tuple[Array, Array | None]:
        """Here X is the pair of the rows and their classes."""
        columns, y = Columns(X[0]), X[1]
        table = self._read_new(columns, sample_weight)
        if y is None:
            return self._score_rows(table), table.weights
        codes, found = self._find_targets(columns, y)
        table, _ = self._match_targets(replace(table, targets=codes), found, None)
        mixing, mixed = self._current()

        def of_own_class(block: Block) -> Array:
            values = mixing.family.log_density(mixed.components, block.X)
            return values[np.arange(len(values)), block.y] + mixed.log_weights[block.y]

        return self._gather_rows(of_own_class, mixing.blocks(table)), table.weights

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Any, Array]:
        """Draw rows, and return them with their classes."""
        rows, codes = self._sample(n_samples, self._rng(random_state))
        return rows, self.classes_[codes]

    def summary(self) -> str:
        """A readable table of the classes."""
        mixing, mixed = self._current()
        headings = [str(label) for label in self.classes_]
        first = {"prior": list(map(percentage, mixed.weights))}
        return describe_components(mixing.family, mixed.components, self._schema, headings, first)


def given_classes(classes: Any, count: int) -> dict[str, Any]:
    """What describes the target of a model that is built from its parameters."""
    labels = np.arange(count) if classes is None else label_array(np.asarray(classes, "O").tolist())
    if not len(labels) == len(set(labels.tolist())) == count:
        raise ValueError(
            f"classes must be {count} different labels; got {listing(labels.tolist())}."
        )
    return {"classes_": labels, "target_names_": None}
