"""A mixture and its data, as a Gibbs sampler sees them."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from latently._core.arrays import Array, draw_categories
from latently._core.quadratic import has_gaps
from latently._core.table import Block, even_spans
from latently.distributions.mixing import Mixed, memberships
from latently.distributions.mixing_em import MixtureProblem
from latently.inference.alignment import kinds_of
from latently.inference.evidence import MixtureEvidence
from latently.inference.variates import draw_components, draw_probs

_CACHED_CELLS = 2**18
_LEAST_ROWS = 64


class MixtureSampler:
    """The full conditionals. `alphas` are the Dirichlets on the model's own parameters.

    It holds no state of a chain, so that all chains share one.
    """

    latent_name = "labels"

    def __init__(self, problem: MixtureProblem, alphas: Mapping[str, Array]) -> None:
        self.problem, self.alphas = problem, alphas
        self.mixing, self.family, self.count = problem.mixing, problem.family, problem.n_components
        self.held = {name: problem.init[name] for name in problem.fixed}
        self.blocks = [_without_blank_rows(block) for block in problem.table.blocks(self.count)]
        self.cells = len(problem.table) * self.count * self.family.n_columns
        drops_out = self.family._gaps_drop_out()
        self.draws_gaps = not drops_out and any(has_gaps(block.X) for block in self.blocks)

    def sweep(self, params: Mixed, rng: np.random.Generator) -> tuple[Mixed, Array]:
        """Each row's component given the parameters, and then the parameters given those."""
        labels = self.draw_labels(params, rng)
        statistics = self.statistics(params, labels, rng)
        return self.draw_parameters(statistics, labels, params, rng), labels

    def log_densities(self, params: Mixed) -> Iterator[tuple[Array, slice]]:
        """Of each block's rows, with the components ruled out that a known label excludes."""
        for block in self.blocks:
            values = self.family.log_density(params.components, block.X)
            self.problem._apply_labels(values, block.rows)
            yield values, block.rows

    def draw_labels(self, params: Mixed, rng: np.random.Generator) -> Array:
        """With the missing cells integrated out, so that no earlier draw of them holds a row."""
        parts = [draw_components(v, params.log_weights, rng) for v, _ in self.log_densities(params)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def statistics(self, params: Mixed, labels: Array, rng: np.random.Generator) -> Any:
        """Of each component's rows, after a draw of their missing cells."""

        def of_block(block: Block) -> Any:
            X, own = block.X, labels[block.rows]
            if self.draws_gaps:
                X = np.asfortranarray(self.family._completed(params.components, X, own, rng))
            shares = memberships(own, block.row_weights, self.count)
            return self.family.statistics(X, shares, params.components)

        return functools.reduce(operator.add, map(of_block, self.blocks))

    def draw_parameters(
        self, statistics: Any, labels: Array, params: Mixed, rng: np.random.Generator
    ) -> Mixed:
        components = self.family.draw_parameters(statistics, params.components, self.held, rng)
        counts = self.counts(labels)
        own = {name: draw_probs(alpha + counts[name], rng) for name, alpha in self.alphas.items()}
        return self.mixing.overlay(self.mixing._join(own, components, params), self.held)

    def counts(self, labels: Array) -> dict[str, Array]:
        """What the labels add to each of the Dirichlets."""
        return {"weights": np.bincount(labels, minlength=self.count)}

    def kinds(self) -> Array:
        """A number for each component, the same for those that may swap labels."""
        given = {name: v for name, v in self.held.items() if name not in self.alphas}
        marks = [(a, a.ndim) for name, a in self.alphas.items() if name not in self.held]
        marks += [(v, v.ndim) for name, v in self.held.items() if name in self.alphas]

        def mark(value: Array) -> Array:
            marks.append((value, 1))
            return value

        self.family.rearrange(given, mark)
        known = self.problem.labels
        return kinds_of(self.count, marks, () if known is None else np.unique(known).tolist())

    # With the labels summed out

    def log_posteriors(self, values: Mapping[str, Any]) -> Array:
        """Of B sets of values, stacked on a first axis, up to a constant."""
        own = {name: values[name] for name in self.alphas}
        rest = {name: value for name, value in values.items() if name not in own}
        flat = self.family.rearrange(rest, lambda value: value.reshape(-1, *value.shape[2:]))
        components, evidence = self.family.assemble(flat), self._evidence(own)
        size = len(evidence.totals)
        length = max(_CACHED_CELLS // (size * self.count), _LEAST_ROWS) // 16 * 16
        for block in self.blocks:
            for span in even_spans(len(block.X), length):
                rows = slice(block.rows.start + span.start, block.rows.start + span.stop)
                evidence.add(self.family.log_density(components, block.X[span]), rows)
        priors = [(alpha - 1) * np.log(own[name]) for name, alpha in self.alphas.items()]
        terms: list[Any] = [evidence.totals, self.family._log_priors(components), *priors]
        return np.sum([np.reshape(term, (size, -1)).sum(axis=1) for term in terms], axis=0)

    def _evidence(self, own: Mapping[str, Array]) -> Any:
        return MixtureEvidence(own["weights"])

    # For the caller

    def by_row(self, labels: Array, cells: Array, places: Array) -> dict[str, Array]:
        """Latent draws by name, as the caller has the rows. `places` are the cells' rows here."""
        return {self.latent_name: labels} | ({"missing": cells} if cells.size else {})

    def label_source(self) -> Callable[[Mixed, int | None, np.random.Generator], Array]:
        """A function that draws the components of new rows, and that holds none of the data."""
        return functools.partial(_new_labels, len(self.problem.table))


def _new_labels(usual: int, params: Mixed, count: int | None, rng: np.random.Generator) -> Array:
    return draw_categories(params.weights[None], np.zeros(count or usual, np.intp), rng)


def _without_blank_rows(block: Block) -> Block:
    return block._replace(weights=block.row_weights * informative(block.X))


def informative(X: Array) -> Array:
    """0 for a blank row, whose drawn cells would only slow the chain, and 1 for any other."""
    return np.where(np.isnan(X).all(axis=1), 0.0, 1.0)
