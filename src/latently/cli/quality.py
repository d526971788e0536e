"""How good predictions are, from the columns that hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from latently._core.arrays import Array, log
from latently._core.column_types import as_numbers
from latently._core.columns import Columns

Scores = dict[str, dict[str, float]]  # by target

_Z_95 = 1.959963984540054
_PHRASES = {
    "r2": "R² {:.4f}",
    "rmse": "RMSE {:.4g}",
    "coverage": "{:.1%} within the 95% intervals",
    "accuracy": "accuracy {:.1%}",
    "n_errors": "{:,} wrong",
    "log_loss": "log loss {:.4f}",
}


def measure(
    added: Mapping[str, Array], truths: Mapping[str, pd.Series], weights: Array | None = None
) -> Scores:
    """The figures of each target, over the rows that have its true value."""
    scores = {}
    for name, truth in truths.items():
        if n_known := int(truth.count()):
            known = slice(None) if n_known == len(truth) else truth.notna().to_numpy()
            columns = {title: values[known] for title, values in added.items()}
            counts = None if weights is None else weights[known]
            predicted = columns[f"predicted_{name}"]
            if predicted.dtype.kind == "f":
                numbers = as_numbers(truth.name, Columns(truth)[truth.name])[known]
                found = _of_numbers(
                    numbers, predicted, columns.get(f"predicted_{name}_std"), counts
                )
            else:
                found = _of_labels(truth.iloc[known], predicted, columns, counts)
            scores[name] = {"n_rows": n_known} | found
    return scores


def describe(scores: Scores, rows: str) -> str:
    """A line for each target, which says of which `rows` the figures are."""
    return "\n".join(
        f"{name}, {rows}: "
        + ", ".join(text.format(found[key]) for key, text in _PHRASES.items() if key in found)
        for name, found in scores.items()
    )


def _of_numbers(truth: Array, mean: Array, std: Array | None, weights: Any) -> dict[str, Any]:
    error = np.average((truth - mean) ** 2, weights=weights)
    spread = np.average((truth - np.average(truth, weights=weights)) ** 2, weights=weights)
    found = ({"r2": 1 - error / spread} if spread else {}) | {"rmse": error**0.5}
    if std is not None and np.isfinite(std).all():
        found["coverage"] = np.average(abs(truth - mean) <= _Z_95 * std, weights=weights)
    return found


def _of_labels(
    truth: pd.Series, predicted: Array, columns: Mapping[str, Array], weights: Any
) -> dict[str, Any]:
    codes, labels = pd.factorize(truth)
    is_right = labels.to_numpy(object)[codes] == predicted.astype(object, copy=False)
    found = {"accuracy": np.average(is_right, weights=weights), "n_errors": int((~is_right).sum())}
    if any(title.startswith("probability_") for title in columns):
        given = np.zeros(len(truth))  # as it stays for a label that the model does not know
        for code, label in enumerate(labels.tolist()):
            label = int(label) if isinstance(label, float) and label % 1 == 0 else label
            if (probabilities := columns.get(f"probability_{label}")) is not None:
                np.copyto(given, probabilities, where=codes == code)
        counted = slice(None) if weights is None else weights > 0
        found["log_loss"] = -np.average(
            log(given[counted]), weights=weights if weights is None else weights[counted]
        )
    return found
