"""The library's errors and warnings."""

import shlex
import sys
import warnings
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sklearn.exceptions import ConvergenceWarning
else:

    def __getattr__(name):
        """scikit-learn is slow to import, and querying a network's file needs none of it."""
        if name != "ConvergenceWarning":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from sklearn.exceptions import ConvergenceWarning

        return ConvergenceWarning


__all__ = [
    "CollapseWarning",
    "ColumnError",
    "ConvergenceWarning",
    "ImpossibleEvidenceError",
    "TooLargeError",
    "listing",
    "warn",
    "warn_unconverged",
]


class ImpossibleEvidenceError(ValueError):
    """Something that the model gives probability zero was conditioned on."""


class TooLargeError(ValueError):
    """The work would not fit in memory. Raised before it starts."""


class CollapseWarning(UserWarning):
    """A component shrank onto a few rows, or onto a value that many rows share."""


_EFFECTS = {
    "time": "order the rows by it",
    "ignore": "leave it out",
    "categorical": "read it as labels",
    "numeric": "read it as measurements",
}


class ColumnError(ValueError):
    """A column, or its cell in `row`, cannot be modelled. `settings` are those that would help."""

    def __init__(
        self,
        column: Hashable,
        problem: str,
        settings: tuple[str, ...] = (),
        row: int | None = None,
        step: str | None = None,
    ) -> None:
        super().__init__(column, problem, settings, row, step)
        self.column, self.problem, self.settings = column, problem, settings
        self.row, self.step = row, step

    def describe(self, spelling: str, first_row: int) -> str:
        """The message for an interface that spells settings, and counts rows, in its own way."""
        words = {"column": self.column, "word": shlex.quote(str(self.column))}
        remedies = ", or ".join(
            f"{spelling.format(setting=setting, **words)} to {_EFFECTS[setting]}"
            for setting in self.settings
        )
        row = None if self.row is None else f"row {self.row + first_row}"
        where = f"{row} ({self.step})" if row and self.step else row or self.step
        place = f", {where}," if where else ""
        advice = f" Use {remedies}." if remedies else ""
        return f"Column {self.column!r}{place} {self.problem}.{advice}"

    def __str__(self) -> str:
        message = self.describe("{setting}=[{column!r}]", 0)
        return message.replace(f"time=[{self.column!r}]", f"times={self.column!r}")


def listing(items: Iterable[object], limit: int = 12) -> str:
    """The items for a message, cut short where there are many."""
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called the library, so that each of a program's calls is reported."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("latently."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_unconverged(what: str, max_iter: int, steps: str = "steps") -> None:
    """Say that an iteration, such as "EM", was cut short."""
    from sklearn.exceptions import ConvergenceWarning

    message = f"{what} had not converged after max_iter={max_iter} {steps}. Raise max_iter."
    warn(message, ConvergenceWarning)
