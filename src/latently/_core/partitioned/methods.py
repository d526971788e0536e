"""A fitted model's methods on partitioned data: each partition gets the method as it is."""

import copy
import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from latently._core.moments import Moments, column_moments
from latently._core.partitioned.partitions import Partitions, is_partitioned, partitions_of
from latently._core.partitioned.sequences import Piece, numbered_sequences, whole_sequences
from latently._core.partitioned.survey import beside_rows
from latently._core.rows import some_rows
from latently._core.workers import Workers

_BY_ROW = (
    "predict", "predict_proba", "predict_log_proba", "decision_function", "transform",
    "inverse_transform", "score_samples", "impute", "filter",
)  # fmt: skip
_TOTALS = ("log_likelihood", "score", "aic", "bic")
_ROW_VALUES = ("y", "sample_weight", "sequence_ids", "times", "controls")


def extend_to_partitions(cls: type) -> None:
    """Let the class's row-wise methods and its scores take `Chunks` and Dask collections."""
    for name in (*_BY_ROW, *_TOTALS):
        method = inspect.getattr_static(cls, name, None)
        if inspect.isfunction(method) and not hasattr(method, "_takes_partitions"):
            setattr(cls, name, _extended(name, method))


def _extended(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def extended(self: Any, *args: Any, **options: Any) -> Any:
        if not is_partitioned(args[0] if args else options.get("X")):
            return method(self, *args, **options)
        self._require_fit()
        bound = inspect.signature(method).bind(self, *args, **options)
        _, (_, X), *named = zip(bound.signature.parameters, bound.args, strict=False)
        model = copy.copy(self)  # a lazy result must not follow a later fit
        if hasattr(model, "n_jobs") and hasattr(X, "__dask_graph__"):
            model.n_jobs = 1
        return (_by_row if name in _BY_ROW else _total)(model, name, X, dict(named) | bound.kwargs)

    extended._takes_partitions = True  # type: ignore[attr-defined]
    return extended


class Cut(NamedTuple):
    """Partitions that a method can take one by one, and the arguments that are the same for all."""

    pieces: Partitions[Piece]
    lengths: list[Any] | None  # unless counting them would take a pass
    options: dict[str, Any]


def cut(X: Any, options: dict[str, Any], in_sequences: bool, lengths: Any = None) -> Cut:
    """Put each argument that has a value a row beside its rows, and make sequences whole."""
    by_row = {name: options[name] for name in _ROW_VALUES if _is_by_row(options.get(name))}
    options = {name: value for name, value in options.items() if name not in by_row}
    partitions = partitions_of(X)
    if lengths is None and hasattr(X, "chunks") and not math.isnan(X.shape[0]):
        lengths = list(X.chunks[0])
    if not (by_row or in_sequences):
        return Cut(partitions.map(lambda part: {"X": part}), lengths, options)
    pieces, lengths = beside_rows(partitions, lengths or partitions.collect(len), by_row)
    if in_sequences:
        pieces, lengths = whole_sequences(pieces, lengths, options)
    return Cut(pieces, lengths, options)


def as_rows(X: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Sequences that came as an array of three axes, as rows with ids."""
    if getattr(X, "ndim", 2) != 3:
        return X, options
    rows, ids = numbered_sequences(X)
    return rows, options | {"sequence_ids": ids}


def _is_by_row(value: Any) -> bool:
    names = isinstance(value, list | tuple) and all(isinstance(part, str) for part in value[:1])
    return is_partitioned(value) or not (value is None or np.isscalar(value) or names)


def _cut_for(model: Any, X: Any, options: dict[str, Any]) -> Cut:
    timing = getattr(model, "_timing", None)
    if timing is not None:
        X, options = as_rows(X, options)
        if options.get("sequence_ids") is None:
            options = options | {"sequence_ids": timing.id_column}
    return cut(X, options, in_sequences=timing is not None)


def _call(model: Any, name: str, piece: Piece, options: dict[str, Any]) -> Any:
    own = dict(piece)
    return getattr(model, name)(own.pop("X"), **options | own)


def _by_row(model: Any, name: str, X: Any, options: dict[str, Any]) -> Any:
    pieces, lengths, options = _cut_for(model, X, options)
    is_sequential = hasattr(model, "_timing")

    def first_result(piece: Piece) -> Any:
        """The result for no rows, which shows its kind and shape."""
        few = piece if is_sequential else some_rows(piece, slice(0, 1))
        result = _call(model, name, few, options)
        parts = result if type(result) is tuple else (result,)
        if not all(hasattr(part, "shape") for part in parts):
            raise TypeError(
                f"{name} gives {type(result).__name__}, so it needs its data in memory."
            )
        empty = tuple(some_rows(part, slice(0, 0)) for part in parts)
        return empty if type(result) is tuple else empty[0]

    example = pieces.first(lambda piece: first_result(piece) if len(piece["X"]) else None)
    if example is None:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    results = pieces.map(lambda p: _call(model, name, p, options) if len(p["X"]) else example)
    if type(example) is not tuple:
        return results.as_result(example, lengths)
    return tuple(
        results.map(operator.itemgetter(place)).as_result(part, lengths)
        for place, part in enumerate(example)
    )


def _total(model: Any, name: str, X: Any, options: dict[str, Any]) -> float:
    kind = model.__sklearn_tags__().estimator_type if name == "score" else None
    if name == "score" and kind not in ("regressor", "classifier"):
        options = {key: value for key, value in options.items() if key != "y"}
    pieces, _, options = _cut_for(model, X, options)
    is_additive = not hasattr(model, "log_likelihood")

    def measure(piece: Piece, _: Workers) -> tuple[Any, float]:
        weights = piece.get("sample_weight")
        weight = float(len(piece["X"]) if weights is None else np.sum(np.asarray(weights)))
        if not weight:
            return None, 0.0
        if kind == "regressor":
            return _errors(model, piece, options), weight
        if kind == "classifier":
            return weight * _call(model, name, piece, options), weight
        return _call(model, name if is_additive else "log_likelihood", piece, options), weight

    def merge(left: tuple[Any, float], right: tuple[Any, float]) -> tuple[Any, float]:
        if not (left[1] and right[1]):
            return left if left[1] else right
        return left[0] + right[0], left[1] + right[1]

    with Workers(1) as workers:
        total, weight = pieces.fold(measure, merge, workers)
    if not weight:
        raise ValueError("X has no row with any weight.")
    if kind == "regressor":
        return _explained_share(total)
    if name in ("aic", "bic"):
        return -2 * total + (2 if name == "aic" else math.log(weight)) * model.n_parameters_
    return (
        total / weight if name == "score" and (kind == "classifier" or not is_additive) else total
    )


def _errors(model: Any, piece: Piece, options: dict[str, Any]) -> Moments:
    """The moments of each target, and then of its errors."""
    y = piece["y"] if "y" in piece else piece["X"][options["y"]]
    targets = np.asarray(y, float).reshape(len(y), -1)
    errors = targets - np.reshape(model.predict(piece["X"]), targets.shape)
    weights = np.asarray(piece.get("sample_weight", np.ones(len(y))), float)
    return column_moments(np.hstack([targets, errors]), weights[:, None])


def _explained_share(moments: Moments) -> float:
    """R², averaged over the targets. A constant one scores 1 if it is hit, and else 0."""
    variation = np.split(moments.scatter[0], 2)[0]
    errors = np.split((moments.scatter + moments.weight * moments.mean**2)[0], 2)[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.where(variation > 0, 1 - errors / variation, errors == 0).mean())
