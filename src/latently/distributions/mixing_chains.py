"""The chains that sample a mixture or a hidden chain: where they start, and how they advance."""

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from latently._core.arrays import Array
from latently.distributions.mixing import Mixed
from latently.distributions.mixing_gibbs import MixtureSampler
from latently.inference.alignment import Alignment
from latently.inference.chains import Advance, Schedule, in_rounds
from latently.inference.charts import Chart
from latently.inference.leaps import MOST_COORDINATES, Proposal, fit_proposal
from latently.inference.peaks import find_peaks

ORDER = "_order"

_PIVOT_DRAWS, _SCOUTING_SWEEPS = 7, 8
_CELLS_A_ROUND = 10**8  # so that Ctrl-C need not wait long


def find_starts(sampler: MixtureSampler, schedule: Schedule, n_init: Any) -> list[Mixed]:
    """A start for each chain, the highest peak first, with its components in a fit's order."""
    problem, mixing = sampler.problem, sampler.mixing
    if (given := problem.whole_init) is not None:
        return [given] * schedule.n_chains
    starts = find_peaks(_with_a_mode(problem), schedule, n_init)
    if not problem.is_symmetric:
        return starts
    return [mixing.reordered(peak, np.argsort(-peak.weights, kind="stable")) for peak in starts]


def _with_a_mode(problem: Any) -> Any:
    """The problem under the weak prior, since the one that was given may have no peak.

    Gaussians go under none. Any prior's density is highest at a narrow component that holds no
    rows, where the posterior has little mass.
    """
    family, settings = problem.family, problem.family.get_params()
    priors = {
        name: None if name.removesuffix("prior") + "covariance_type" in settings else "weak"
        for name in settings
        if name.endswith("prior")
    }
    if not priors:
        return problem
    blank = type(family)(**copy.deepcopy(family.get_params(deep=False)))
    problem = copy.copy(problem)
    problem.family = blank.set_params(**priors).prepare(problem.table)
    problem.mixing = replace(problem.mixing, family=problem.family)
    return problem


def align_to(sampler: MixtureSampler, peak: Mixed, rng: np.random.Generator) -> Alignment:
    """The alignment whose pivot gives each row the component that it most often has at the peak."""
    pivot = sampler.draw_labels(peak, rng)
    lead = np.ones_like(pivot)
    for _ in range(_PIVOT_DRAWS - 1):  # Boyer and Moore's vote, which needs no table of counts
        labels = sampler.draw_labels(peak, rng)
        pivot = np.where(lead == 0, labels, pivot)
        lead = lead + np.where(labels == pivot, 1, -1)
    return Alignment(pivot, sampler.kinds())


def flat(values: Mapping[str, Any]) -> dict[str, Array]:
    """Named values, with each array of a list under a name of its own."""
    named: dict[str, Array] = {}
    for name, value in values.items():
        if isinstance(value, list):
            named |= {f"{name}[{place}]": part for place, part in enumerate(value)}
        else:
            named[name] = value
    return named


def nested(named: Mapping[str, Array], like: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flat`."""
    return {
        name: [named[f"{name}[{place}]"] for place in range(len(value))]
        if isinstance(value, list)
        else named[name]
        for name, value in like.items()
    }


def gibbs_chain(
    sampler: MixtureSampler, alignment: Alignment, params: Mixed, rng: np.random.Generator
) -> Advance:
    """A chain of plain sweeps. Each draw comes with the `ORDER` that aligns it."""
    labels, statistics = np.zeros(len(sampler.problem.table), np.intp), None
    if sampler.count == 1 and not sampler.draws_gaps:  # nothing is latent
        statistics = sampler.statistics(params, labels, rng)

    def sweep() -> dict[str, Array]:
        nonlocal params
        if statistics is not None:
            params = sampler.draw_parameters(statistics, labels[:1], params, rng)
            return flat(sampler.mixing.export(params)) | {ORDER: labels[:1]}
        params, drawn = sampler.sweep(params, rng)
        return flat(sampler.mixing.export(params)) | {ORDER: alignment.order(drawn)}

    return lambda count: _stacked([sweep() for _ in range(count)])


def _stacked(draws: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: np.array([draw[name] for draw in draws]) for name in draws[0]}


@dataclass(frozen=True)
class Leaps:
    """What the chains share, when most of their steps are leaps."""

    sampler: MixtureSampler
    chart: Chart
    proposal: Proposal
    n_draws: int  # over all the chains

    @classmethod
    def near(cls, sampler: MixtureSampler, peak: Mixed, schedule: Schedule) -> Self | None:
        """None, unless the parameters are few and free, and the posterior is near normal."""
        mixing, rng = sampler.mixing, schedule.rng
        chart = Chart(mixing.domains)
        is_free = not sampler.held and all(alpha.all() for alpha in sampler.alphas.values())
        if not is_free or sampler.count == 1 or sampler.problem.labels is not None:
            return None
        repays = chart.size <= min(MOST_COORDINATES, (schedule.n_chains * schedule.n_sweeps) ** 0.5)
        if not repays or sampler.family._log_priors(peak.components) is None:
            return None
        mode = chart.point(mixing.export(peak))
        near = [sampler.sweep(peak, rng)[0] for _ in range(_SCOUTING_SWEEPS)]
        points = np.array([chart.point(mixing.export(params)) for params in near])
        target = functools.partial(_log_density, sampler, chart)
        centre = np.where(abs(mode - points.mean(0)) < 3 * points.std(0), mode, points.mean(0))
        proposal = fit_proposal(target, centre, points.std(axis=0) / 2, rng)
        return (
            cls(sampler, chart, proposal, schedule.n_chains * schedule.n_draws)
            if proposal
            else None
        )

    def chain(self, alignment: Alignment, params: Mixed, rng: np.random.Generator) -> Advance:
        """A chain like `gibbs_chain`, in rounds of one sweep and many leaps."""
        return in_rounds(self._rounds(alignment, params, rng))

    def _rounds(
        self, alignment: Alignment, params: Mixed, rng: np.random.Generator
    ) -> Iterator[dict[str, Array]]:
        sampler, mixing, chart = self.sampler, self.sampler.mixing, self.chart
        target = functools.partial(_log_density, sampler, chart)
        count, tries = self.proposal.pace(self.n_draws, len(sampler.problem.table))
        count = min(count, _CELLS_A_ROUND // sampler.cells + 1)
        while True:
            params, labels = sampler.sweep(params, rng)
            like = mixing.export(params)
            points, has_left = self.proposal.leap(target, chart.point(like), count, tries, rng)
            with np.errstate(divide="ignore"):
                draws = flat(chart.values(points)[0])
            if has_left[count // 2]:
                middle = {name: values[count // 2].copy() for name, values in draws.items()}
                params = mixing.assemble(nested(middle, like), params)
            orders = np.where(has_left[:, None], np.arange(sampler.count), alignment.order(labels))
            yield draws | {ORDER: orders}


def _log_density(sampler: MixtureSampler, chart: Chart, points: Array) -> Array:
    with np.errstate(all="ignore"):
        values, volumes = chart.values(points)
        try:
            return sampler.log_posteriors(values) + volumes
        except np.linalg.LinAlgError:
            return np.full(len(points), np.nan)
