"""A fitted model's methods on partitioned data: each partition gets the method as it is."""

import copy
import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import sklearn.base

from latently._core.errors import ColumnError
from latently._core.moments import Moments, column_moments, explained_share
from latently._core.partitioned.cuts import cut_for
from latently._core.partitioned.partitions import Partitions, is_partitioned, starts_of
from latently._core.partitioned.sequences import Piece
from latently._core.partitioned.table import counting_from
from latently._core.row_scores import criterion
from latently._core.rows import some_rows
from latently._core.table import read_weights
from latently._core.workers import Workers

_BY_ROW = (
    "predict", "predict_proba", "predict_log_proba", "decision_function", "transform",
    "inverse_transform", "score_samples", "impute", "filter", "smooth",
)  # fmt: skip
_TOTALS = ("log_likelihood", "score", "aic", "bic")


def extend_to_partitions(cls: type) -> None:
    """Let the class's row-wise methods and its scores take `Chunks` and Dask collections."""
    for name in (*_BY_ROW, *_TOTALS, "fit_transform"):
        method = inspect.getattr_static(cls, name, None)
        if inspect.isfunction(method) and getattr(method, "_extended", None) is not method:
            setattr(cls, name, _extended(name, method))


class TransformerMixin(sklearn.base.TransformerMixin):
    """`set_output` applies to each partition. Around them all, it would load the whole result."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        extend_to_partitions(cls)


def _extended(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def extended(self: Any, *args: Any, **options: Any) -> Any:
        X = args[0] if args else options.get("X")
        if not is_partitioned(X):
            return method(self, *args, **options)
        if name == "fit_transform":
            return self.fit(*args, **options).transform(X)
        self._require_fit()
        bound = inspect.signature(method).bind(self, *args, **options)
        _, _, *named = zip(bound.signature.parameters, bound.args, strict=False)
        model = copy.copy(self)  # a lazy result must not follow a later fit
        vars(model).pop("labels_", None)  # of the rows of a fit in memory, which need not travel
        if hasattr(model, "n_jobs") and hasattr(X, "__dask_graph__"):
            model.n_jobs = 1
        return (_by_row if name in _BY_ROW else _total)(model, name, X, dict(named) | bound.kwargs)

    extended._extended = extended  # type: ignore[attr-defined]
    return extended


def _call(model: Any, name: str, piece: Piece, options: dict[str, Any]) -> Any:
    own = dict(piece)
    return getattr(model, name)(own.pop("X"), **options | own)


def _first_rows(lengths: list[int] | None) -> list[list[int]]:
    """The further argument for `_locating`, if it is known."""
    return [] if lengths is None else [starts_of(lengths)[:-1]]


@contextmanager
def _locating(first_row: int | None = None) -> Iterator[None]:
    try:
        with counting_from(first_row or 0):
            yield
    except ColumnError as error:
        if first_row is None and error.row is not None:
            error.add_note("The row is counted from the start of its partition.")
        raise


def _by_row(model: Any, name: str, X: Any, options: dict[str, Any]) -> Any:
    pieces, options, lengths, given_lengths = cut_for(model, X, options)
    if options.get("return_cov"):
        raise TypeError("return_cov joins every row to every other, so it needs X in memory.")
    is_sequential = hasattr(model, "_timing")

    def result(piece: Piece, *first_row: int) -> Any:
        with _locating(*first_row):
            return _call(model, name, piece, options)

    def for_no_rows(piece: Piece) -> tuple[type, tuple[Any, ...]]:
        """This shows the kind of result, and the kind and shape of each of its parts."""
        found = result(piece if is_sequential else some_rows(piece, slice(0, 1)), 0)
        if strange := [part for part in _parts(found) if not hasattr(part, "shape")]:
            kind = type(strange[0]).__name__
            raise TypeError(f"{name} gives {kind}, so it needs its data in memory.")
        return type(found), tuple(copy.deepcopy(some_rows(p, slice(0, 0))) for p in _parts(found))

    shown = pieces.first(lambda piece: for_no_rows(piece) if len(piece["X"]) else None)
    if shown is None:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    kind, examples = shown
    results = pieces.map(
        lambda piece, *first_row: (
            _parts(result(piece, *first_row)) if len(piece["X"]) else examples
        ),
        *_first_rows(lengths),
    )

    def collection(place: int, example: Any) -> Any:
        parts = results.map(operator.itemgetter(place))
        if lengths and given_lengths and lengths != given_lengths:
            empty = example
            parts = parts.recut(lengths, given_lengths).map(lambda p: p if len(p) else empty)
        if name == "impute" and place == 0 and hasattr(type(X), "divisions") and X.ndim == 2:
            parts, example = _of_one_type(parts, X._meta, model.column_types_)
        whole = parts.as_result(example, given_lengths, X)
        has_steps = getattr(X, "ndim", 2) == 3 and isinstance(example, np.ndarray)
        return whole.reshape(*X.shape[:2], *whole.shape[1:]) if has_steps else whole

    collections = tuple(collection(*each) for each in enumerate(examples))
    if dataclasses.is_dataclass(kind):
        return kind(*collections)
    return collections if kind is tuple else collections[0]


def _parts(result: Any) -> tuple[Any, ...]:
    """The arrays or frames in a result, which may be a tuple or a record such as `States`."""
    if dataclasses.is_dataclass(result):
        return tuple(part for part in vars(result).values() if part is not None)
    return result if type(result) is tuple else (result,)


def _of_one_type(
    filled: Partitions[Any], given: Any, kinds: dict[Any, str]
) -> tuple[Partitions[Any], Any]:
    """A Dask frame's columns keep their types, but for measured integers that can have gaps."""
    widened = {
        name: "Float64"
        for name, dtype in given.dtypes.items()
        if dtype.kind in "iu" and not isinstance(dtype, np.dtype) and kinds.get(name) == "numeric"
    }
    example = given.astype(widened)
    types = {name: dtype for name, dtype in example.dtypes.items() if dtype != "category"}

    def typed(part: Any) -> Any:
        for name, dtype in types.items():
            if part[name].dtype != dtype:
                with suppress(TypeError, ValueError):  # the frame's own partitions differ
                    part = part.astype({name: dtype})
        return part

    return filled.map(typed), example


def _total(model: Any, name: str, X: Any, options: dict[str, Any]) -> float:
    kind = model.__sklearn_tags__().estimator_type if name == "score" else None
    if name == "score" and kind not in ("regressor", "classifier"):
        options = {key: value for key, value in options.items() if key != "y"}
    is_weighted = options.get("sample_weight") is not None
    pieces, options, lengths, _ = cut_for(model, X, options)
    # K-means scores by a total, and every other model by a mean.
    is_mean = name == "score" and (kind == "classifier" or hasattr(model, "score_samples"))

    def measure(piece: Piece, _: Workers, first_row: int | None = None) -> tuple[Any, float]:
        n_rows, given = len(piece["X"]), options | piece
        weights = read_weights(given.get("sample_weight"), n_rows, first_row or 0)
        weight = float(n_rows if weights is None else weights.sum())
        if not weight:
            return None, 0.0
        with _locating(first_row):
            if kind == "regressor":
                return _errors(model, piece["X"], given["y"], weights), weight
            own = _call(model, name if name == "score" else "log_likelihood", piece, options)
        return own * weight if is_mean else own, weight

    def merge(left: tuple[Any, float], right: tuple[Any, float]) -> tuple[Any, float]:
        if not (left[1] and right[1]):
            return left if left[1] else right
        return left[0] + right[0], left[1] + right[1]

    with Workers(1) as workers:
        total, weight = pieces.fold(measure, merge, workers, *_first_rows(lengths))
    if not weight:
        raise ValueError("X has no row with any weight.")
    if kind == "regressor":
        return _explained_share(total)
    if name not in ("aic", "bic"):
        return total / weight if is_mean else total
    return criterion(name, total, weight, model._count_parameters(), is_weighted)


def _errors(model: Any, X: Any, y: Any, weights: Any) -> Moments:
    """The moments of each target, and then of its errors."""
    targets, errors, _ = model._errors(X, y, weights)
    weights = np.ones(len(targets)) if weights is None else weights
    return column_moments(np.hstack([targets, errors]), weights[:, None])


def _explained_share(moments: Moments) -> float:
    """R², from the moments that `_errors` gives."""
    variation = np.split(moments.scatter[0], 2)[0]
    errors = np.split((moments.scatter + moments.weight * moments.mean**2)[0], 2)[1]
    return explained_share(errors, variation)
