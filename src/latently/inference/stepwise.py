"""`partial_fit`: a batch's statistics join those of the earlier ones, and an M-step follows."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from latently._core.moments import Moments
from latently._core.workers import Workers
from latently.inference.problem import EMProblem, Params

# A batch's share of the statistics is its share of the rows to this power. Under 1, the early
# batches, which were seen under poor parameters, fade; over 1/2, the noise does too.
_FORGETTING = 0.7


def learn_batch(
    problem: EMProblem[Params],
    params: Params,
    earlier: Any,
    weight_seen: float,
    *,
    is_exact: bool,
    n_jobs: int | None,
) -> tuple[Params, Any]:
    """The next parameters, and all the statistics so far as `plain` gives them.

    With `is_exact` the statistics do not depend on `params`, and are simply added up. Otherwise
    this is a step of stepwise EM. Either way, they keep the weight of all the rows.
    """
    with Workers(n_jobs) as workers:
        statistics = problem.measure(params, workers, True)[0]
    if earlier is not None:
        statistics = blend(
            shaped_like(statistics, earlier), statistics, weight_seen, problem, is_exact
        )
    return problem.m_step(statistics, params), plain(statistics)


def blend(
    earlier: Any, own: Any, weight_seen: float, problem: EMProblem[Any], is_exact: bool
) -> Any:
    """The statistics of the earlier batches, joined by those of the problem's."""
    if is_exact:
        return earlier + own
    if not hasattr(own, "__mul__"):
        raise TypeError(
            f"Stepwise EM needs statistics that scale: give {type(own).__name__} a `*`."
        )
    share = problem.total_weight / (problem.total_weight + weight_seen)
    step = share**_FORGETTING
    return earlier * ((1 - step) / (1 - share) if share < 1 else 0.0) + own * (step / share)


def plain(statistics: Any) -> Any:
    """As arrays in dicts, which a saved model can hold. None for what has no such form."""
    if isinstance(statistics, (np.ndarray, float, int)):
        return np.array(statistics)
    if isinstance(statistics, Moments):
        statistics = statistics.unpooled()
    if dataclasses.is_dataclass(statistics):
        statistics = {f.name: getattr(statistics, f.name) for f in dataclasses.fields(statistics)}
    elif not isinstance(statistics, Mapping):
        return None
    parts = {name: plain(part) for name, part in statistics.items()}
    return None if any(part is None for part in parts.values()) else parts


def shaped_like(template: Any, values: Any) -> Any:
    """The inverse of `plain`, given statistics of the same kind."""
    if isinstance(template, Mapping):
        return type(template)({n: shaped_like(t, values[n]) for n, t in template.items()})  # type: ignore[call-arg]
    if not dataclasses.is_dataclass(template):
        if np.shape(values) != np.shape(template):
            raise ValueError("partial_fit needs the same settings as the earlier fit.")
        return values
    if isinstance(template, Moments):
        template = template.unpooled()
    fields = {name: shaped_like(getattr(template, name), part) for name, part in values.items()}
    return type(template)(**fields)
