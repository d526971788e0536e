"""Basis functions that scikit-learn lacks. It has `PolynomialFeatures` and `SplineTransformer`."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory, whole_number
from latently._core.columns import Columns
from latently._core.estimator import TableEstimator
from latently._core.partitioned.methods import TransformerMixin
from latently._core.schema import Schema
from latently._core.table import Block
from latently._core.text import resolved, text_table


class _Basis(TransformerMixin, TableEstimator):
    """Functions of each column alone, which makes a linear model on them additive."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Place the functions over each column's range. `y` is ignored."""
        columns = Columns(X)
        schema = Schema.learn(columns, dict.fromkeys(columns.names, "numeric"), {})
        blocks = self._read(schema, columns).blocks()
        ends = np.array([(block.X.min(axis=0), block.X.max(axis=0)) for block in blocks])
        low, high = ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)
        self._publish(schema, self._place(low, np.where(high > low, high - low, 1.0)))
        return self

    def transform(self, X: Any) -> Array:
        """The functions' values, (n, columns * functions), those of a column together."""
        self._require_fit()
        table = self._read(self._schema, Columns(X))
        width = len(self._schema.names) * len(self._labels())
        fits_in_memory(len(table) * width, "The basis functions", "Transform the rows in parts.")

        def of_block(block: Block) -> Array:
            return self._values(block.X[:, :, None]).reshape(len(block.X), width)

        return self._gather_rows(of_block, table.views(width))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names such as "age_gaussian3"."""
        self._require_fit()
        names = (
            self._schema.names if self._schema.library else [f"x{j}" for j in self._schema.names]
        )
        if input_features is not None:
            if len(input_features) != len(names):
                raise ValueError(f"input_features should have length equal to {len(names)}.")
            if hasattr(self, "feature_names_in_") and list(input_features) != list(names):
                raise ValueError("input_features is not equal to feature_names_in_.")
            names = input_features
        return np.array([f"{name}_{label}" for name in names for label in self._labels()], object)

    def summary(self) -> str:
        """A readable table of where each column's functions lie."""
        self._require_fit()
        figures, count = self._figures(), str(len(self._labels()))
        by_column = zip(self._schema.names, *figures.values(), strict=True)
        rows = [
            [self._schema.title(name), count, *(resolved(value, own[-1]) for value in own)]
            for name, *own in by_column
        ]
        return text_table([["column", "functions", *figures], *rows])

    def _figures(self) -> dict[str, Array]:
        """What `summary` shows, with a value for each column. The last is a length."""
        raise NotImplementedError

    def _place(self, low: Array, span: Array) -> dict[str, Array]:
        raise NotImplementedError

    def _values(self, cells: Array) -> Array:
        """(n, columns, functions) from (n, columns, 1)."""
        raise NotImplementedError

    def _labels(self) -> list[str]:
        raise NotImplementedError


class _LocalBasis(_Basis):
    _label: ClassVar[str]
    _usual_width: ClassVar[float]  # in spacings of the centres

    def __init__(self, n_centers: int = 10, *, centers: Any = None, width: Any = None) -> None:
        self.n_centers = n_centers
        self.centers = centers
        self.width = width

    def _place(self, low: Array, span: Array) -> dict[str, Array]:
        if self.centers is None:
            count = whole_number("n_centers", self.n_centers)
            steps = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
            centres = low[:, None] + span[:, None] * steps
        else:
            given = np.atleast_2d(self.centers)
            is_plain = given.dtype.kind in "fiu" and given.ndim == 2 and given.size
            if not (is_plain and len(given) in (1, len(low)) and np.isfinite(given).all()):
                raise ValueError(
                    "centers must be finite numbers: one list, or one for each column."
                )
            centres = np.resize(given.astype(np.float64), (len(low), given.shape[1]))
        reach = np.ptp(centres, axis=1) / max(centres.shape[1] - 1, 1)
        usual = self._usual_width * np.where(reach > 0, reach, span / 2)
        return {"centers_": centres, "width_": _lengths("width", self.width, usual)}

    def _figures(self) -> dict[str, Array]:
        first, last = self.centers_.min(axis=1), self.centers_.max(axis=1)
        return {"first centre": first, "last centre": last, "width": self.width_}

    def _distances(self, cells: Array) -> Array:
        return (cells - self.centers_) / self.width_[:, None]

    def _labels(self) -> list[str]:
        return [f"{self._label}{k}" for k in range(self.centers_.shape[1])]


class GaussianBasis(_LocalBasis):
    """Bumps exp(−(x − center)² / (2 width²)) along each column.

    Parameters
    ----------
    n_centers : int
        They are spread evenly over each column's range.
    centers : array of shape (centers,) or (columns, centers), optional
        In place of those.
    width : float or array of shape (columns,), optional
        The spacing of the centres by default.

    Examples
    --------
    >>> import latently as lt
    >>> lt.GaussianBasis(3).fit([0, 10]).transform([5]).round(2)
    array([[0.61, 1.  , 0.61]])
    """

    _label, _usual_width = "gaussian", 1.0

    def _values(self, cells: Array) -> Array:
        # Far out, zero stands in for subnormal numbers, which would slow the model that follows.
        squares = np.square(np.clip(self._distances(cells), -25, 25))
        return np.exp(squares / -2) * (squares < 625)


class SigmoidBasis(_LocalBasis):
    """Steps 1 / (1 + exp(−(x − center) / width)) along each column.

    Parameters
    ----------
    n_centers, centers, width
        As in `GaussianBasis`, but the width is half the spacing by default.

    Examples
    --------
    >>> import latently as lt
    >>> lt.SigmoidBasis(3).fit([0, 10]).transform([5]).round(2)
    array([[0.88, 0.5 , 0.12]])
    """

    _label, _usual_width = "sigmoid", 0.5

    def _values(self, cells: Array) -> Array:
        return expit(self._distances(cells))


class FourierBasis(_Basis):
    """Waves sin(2π k x / period) and cos(2π k x / period) along each column, for k from 1.

    Parameters
    ----------
    n_harmonics : int
    period : float or array of shape (columns,), optional
        By default twice the column's range, so that the two ends of a fit need not meet.

    Examples
    --------
    >>> import latently as lt
    >>> lt.FourierBasis(1, period=24).fit_transform([0, 6]).round(2)
    array([[0., 1.],
           [1., 0.]])
    """

    def __init__(self, n_harmonics: int = 5, *, period: Any = None) -> None:
        self.n_harmonics = n_harmonics
        self.period = period

    def _place(self, low: Array, span: Array) -> dict[str, Array]:
        harmonics = np.arange(whole_number("n_harmonics", self.n_harmonics)) + 1
        return {"harmonics_": harmonics, "period_": _lengths("period", self.period, 2 * span)}

    def _figures(self) -> dict[str, Array]:
        return {"period": self.period_}

    def _values(self, cells: Array) -> Array:
        period = self.period_[:, None]
        # The remainder is exact, so a late time has as good a phase as an early one.
        angles = np.remainder(cells, period) / period * (2 * np.pi * self.harmonics_)
        return np.stack([np.sin(angles), np.cos(angles)], axis=-1)

    def _labels(self) -> list[str]:
        return [f"{wave}{k}" for k in self.harmonics_ for wave in ("sin", "cos")]


def _lengths(name: str, value: Any, usual: Array) -> Array:
    """A setting that is a positive number for each column."""
    if value is None:
        return usual
    given = np.atleast_1d(value)
    is_plain = given.dtype.kind in "fiu" and given.shape in ((1,), usual.shape)
    if not (is_plain and np.all((given > 0) & (given < np.inf))):
        raise ValueError(
            f"{name} must be a positive number, or one for each column; got {value!r}."
        )
    return given + np.zeros_like(usual)
