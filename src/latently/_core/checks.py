"""Checks of settings and of sizes."""

import functools
import math
import os
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from latently._core.errors import TooLargeError, listing


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """The setting, which must be a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def not_negative(name: str, value: Any) -> float:
    """The setting, which must be a finite number of at least zero."""
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0; got {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    """The setting, which must be a finite number above zero."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number above 0; got {value!r}.")
    return float(value)


def fraction(name: str, value: Any) -> float:
    """The setting, which must be at least zero and below one."""
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise ValueError(f"{name} must be at least 0 and below 1; got {value!r}.")
    return float(value)


def probability(name: str, value: Any) -> float:
    """The setting, which must lie strictly between zero and one."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie between 0 and 1, as 0.95 does; got {value!r}.")
    return float(value)


def one_of(name: str, value: Any, options: Collection[str]) -> str:
    """The setting, which must be one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {listing(options)}; got {value!r}.")
    return value


@functools.cache
def memory_size() -> float:
    """The machine's memory in bytes, or infinity where the system does not tell."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def fits_in_memory(n_floats: int, what: str, advice: str) -> None:
    """Refuse work that needs more than the machine's memory."""
    needed, present = 8 * n_floats, memory_size()
    if needed > present:
        raise TooLargeError(
            f"{what} would need {needed / 1e9:,.0f} GB of memory, and this machine has "
            f"{present / 1e9:,.0f} GB. {advice}"
        )


def sample_size(n_samples: Any, floats_a_row: int) -> int:
    """The `n_samples` argument, for rows that each need this much room."""
    count = whole_number("n_samples", n_samples)
    fits_in_memory(count * floats_a_row, f"A sample of {count:,} rows", "Draw fewer at a time.")
    return count
