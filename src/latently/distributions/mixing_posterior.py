"""The posterior of K components: aligned draws, their labels, and predictive draws."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from latently._core import containers
from latently._core.arrays import Array
from latently._core.checks import fits_in_memory, sample_size
from latently._core.quadratic import has_gaps
from latently._core.schema import Schema
from latently._core.table import Table
from latently.distributions import mixing_chains as chains
from latently.distributions.mixing import Mixed, Mixing
from latently.distributions.mixing_em import MixtureProblem
from latently.distributions.mixing_gibbs import MixtureSampler
from latently.distributions.priors import Dirichlet
from latently.inference.alignment import reorder
from latently.inference.chains import Schedule
from latently.inference.posterior import Posterior

ADVICE = (
    "Take more draws. If that does not help, the data support several groupings, or fewer "
    "components than n_components."
)

_CELLS_FOR_THREADS = 30_000  # in a compiled call; below it, chains would only fight over the GIL
_LEAPS_AT_ONCE = 16


def concentrations(mixing: Mixing, priors: Mapping[str, Dirichlet]) -> dict[str, Array]:
    """Of the Dirichlet on each of the model's own parameters: the one given, or the weak one."""
    return {
        name: (priors.get(name) or Dirichlet().sized(*domain.shape)).concentration
        for name, domain in mixing.own_domains.items()
    }


def with_peaks(alphas: Mapping[str, Array]) -> dict[str, Dirichlet]:
    """The nearest Dirichlets whose mode is off the edges, for EM to find the starts under."""
    return {
        name: Dirichlet(np.where(alpha > 0, np.maximum(alpha, 1 + 1 / alpha.shape[-1]), 1.0))
        for name, alpha in alphas.items()
    }


def sample_mixture(
    mixing: Mixing,
    table: Table,
    schedule: Schedule,
    keep_latent: bool,
    *,
    priors: Mapping[str, Dirichlet] | None = None,
    init: Mapping[str, Any] | None = None,
    fixed: Collection[str] = (),
    known: Array | None = None,
    names: Array | None = None,
    n_init: Any = "auto",
    alone: bool = False,
) -> Posterior:
    """The posterior of a mixture or, if `alone`, of its one component."""
    mixing.family._check_sampling()
    alphas, start = concentrations(mixing, priors or {}), mixing.checked(init or {}, "init")

    def sampler_of(rows: Table, labels: Array | None) -> MixtureSampler:
        problem = MixtureProblem(mixing, rows, start, tuple(fixed), labels, with_peaks(alphas))
        return MixtureSampler(problem, alphas)

    draws_gaps = not mixing.family._gaps_drop_out() and has_gaps(table.values)
    sampler = sampler_of(*counted_rows(table, known, mixing.n_components > 1 or draws_gaps))
    posterior = sample_components(sampler, schedule, names, n_init)
    if keep_latent:
        as_given = sampler if table.weights is None else sampler_of(table, known)
        posterior = with_latent(posterior, as_given, schedule.rng)
    if not alone:
        return posterior
    left_out = "weights", sampler.latent_name
    return replace(posterior, draws={n: v for n, v in posterior.draws.items() if n not in left_out})


def counted_rows(table: Table, known: Array | None, is_latent: bool) -> tuple[Table, Array | None]:
    """The rows that count. Where each has something latent, a row of weight 2 must be two rows."""
    if table.weights is None:
        return table, known
    rows = np.flatnonzero(table.weights)
    if is_latent:
        if (table.weights % 1).any():
            raise ValueError(
                "To sample this posterior, sample_weight must be whole numbers, because each row "
                "that it counts has latent values of its own."
            )
        what = f"{table.total_weight:,.0f} rows, as sample_weight counts them,"
        fits_in_memory(int(table.total_weight) * (2 * table.values.shape[1] + 5), what, "Use fit.")
        rows, table = rows.repeat(table.weights[rows].astype(np.intp)), replace(table, weights=None)
    return table.take(rows), None if known is None else known[rows]


def sample_components(
    sampler: MixtureSampler, schedule: Schedule, names: Array | None, n_init: Any
) -> Posterior:
    """Run the chains, and align their components with those of the highest peak."""
    mixing, family, schema = sampler.mixing, sampler.family, sampler.problem.table.schema
    starts = chains.find_starts(sampler, schedule, n_init)
    if sampler.count > 1:
        family._mute_thin_directions(sampler.problem.table)
    alignment = chains.align_to(sampler, starts[0], schedule.rng)
    leaps = chains.Leaps.near(sampler, starts[0], schedule)
    if leaps and sampler.problem.is_symmetric:  # leaps reach only the first start's order
        drawn = [sampler.draw_labels(start, schedule.rng) for start in starts[1:]]
        starts[1:] = map(mixing.reordered, starts[1:], map(alignment.order, drawn))
    chain = leaps.chain if leaps else functools.partial(chains.gibbs_chain, sampler)
    named = schedule.run(
        lambda index, rng: chain(alignment, starts[index], rng),
        compiled=sampler.cells * (_LEAPS_AT_ONCE if leaps else 1) > _CELLS_FOR_THREADS,
    )
    like, orders = mixing.export(starts[0]), named[chains.ORDER]
    draws = chains.nested(named, like)
    own = {n: reorder(draws.pop(n), orders, alpha.ndim) for n, alpha in sampler.alphas.items()}
    draws = own | family.rearrange(draws, lambda values: reorder(values, orders))
    labels = family._axis_labels(family.export(starts[0].components), schema)
    labels |= {name: [None] * alpha.ndim for name, alpha in sampler.alphas.items()}
    simulate = functools.partial(_new_rows, mixing, starts[0], schema, sampler.label_source())
    return Posterior(draws, labels=_named(labels, names, like), simulate=simulate)


def _named(labels: dict[str, Any], names: Array | None, like: Mapping[str, Any]) -> dict[str, Any]:
    """The labels, with the components' own names along the axes that count them."""
    if names is None:
        return labels

    def along(axes: Any, value: Array) -> list[Any]:
        pairs = zip(axes, value.shape, strict=True)
        return [names.tolist() if a is None and size == len(names) else a for a, size in pairs]

    return {
        name: dict(zip(axes, map(along, axes.values(), like[name]), strict=True))
        if isinstance(axes, dict)
        else along(axes, like[name])
        for name, axes in labels.items()
    }


def with_latent(
    posterior: Posterior, sampler: MixtureSampler, rng: np.random.Generator
) -> Posterior:
    """The posterior with each row's component, and each missing cell, drawn given each draw."""
    table, family = sampler.problem.table, sampler.family
    gappy = np.flatnonzero(np.isnan(table.values).any(axis=1))
    X, inputs_order = table.read(gappy), list(table.schema.places.values())
    gaps = np.isnan(X)[:, inputs_order]
    leading, kind = (posterior.n_chains, posterior.n_draws), np.min_scalar_type(-sampler.count)
    room = leading[0] * leading[1] * (len(table) * kind.itemsize // 4 + 2 * int(gaps.sum()))
    fits_in_memory(room, "The latent draws", "Take fewer draws, or leave out keep_latent.")
    labels, cells = np.empty((*leading, len(table)), kind), np.empty((*leading, gaps.sum()))
    for place in np.ndindex(leading):
        params = sampler.mixing.assemble(posterior.draw(*place))
        labels[place] = drawn = sampler.draw_labels(params, rng)
        if len(gappy):
            filled = family.draw_gaps(params.components, X, drawn[gappy], rng)
            cells[place] = filled[:, inputs_order][gaps]
    latent = sampler.by_row(labels, cells, gappy[np.nonzero(gaps)[0]])
    return replace(posterior, draws=posterior.draws | latent, latent=tuple(latent))


def _new_rows(
    mixing: Mixing,
    like: Mixed,
    schema: Schema,
    new_labels: Callable[[Mixed, int | None, np.random.Generator], Array],
    values: Mapping[str, Any],
    rng: np.random.Generator,
    n_samples: int | None = None,
) -> Any:
    """A new data set, with as many rows as the old one unless told."""
    if n_samples is not None:
        n_samples = sample_size(n_samples, 2 * len(schema.names) + 2)
    own = {name: values.get(name, value) for name, value in mixing.export(like).items()}
    params = mixing.assemble(own, like)
    rows = mixing.family.draw(params.components, new_labels(params, n_samples, rng), rng)
    return containers.new_rows(schema, rows)
