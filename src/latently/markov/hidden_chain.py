"""A hidden Markov model's parameters, and its messages along some sequences."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.errors import ImpossibleEvidenceError
from latently._core.sequences import Arrangement
from latently._core.table import Table
from latently._core.workers import Workers
from latently.distributions.mixing import Mixed, Mixing
from latently.inference.chain_sweep import Emit, Sweep, Visit
from latently.inference.domains import Domain, Simplex
from latently.inference.forward_backward import Chain
from latently.inference.paths import viterbi

_MOST_CELLS_SHOWN = 6


@dataclass(frozen=True)
class Chained(Mixed):
    """Here `weights` is no parameter, but each state's share of the steps in the last pass."""

    startprob: Array
    transmat: Array

    @cached_property
    def chain(self) -> Chain:
        return Chain(self.startprob, self.transmat[None])


@dataclass(frozen=True)
class Chaining(Mixing):
    """K components of a family, among which a Markov chain moves."""

    @cached_property
    def own_domains(self) -> dict[str, Domain]:
        count = self.n_components
        return {"startprob": Simplex((count,)), "transmat": Simplex((count, count))}

    def _join(self, values: Mapping[str, Any], components: Any, like: Mixed | None) -> Chained:
        shares = np.full(self.n_components, 1 / self.n_components) if like is None else like.weights
        return Chained(shares, components, values["startprob"], values["transmat"])

    def reordered(self, mixed: Any, order: Array) -> Chained:
        plain, transmat = super().reordered(mixed, order), mixed.transmat[np.ix_(order, order)]
        return Chained(plain.weights, plain.components, mixed.startprob[order], transmat)


class Passes:
    """Runs a chain along a table's steps, and gathers a result for each step."""

    def __init__(
        self, chain: Chain, emit: Emit, table: Table, arrangement: Arrangement, workers: Workers
    ) -> None:
        self.chain, self.emit, self.workers = chain, emit, workers
        self.table, self.arrangement = table, arrangement
        self.sweep = Sweep(arrangement.bounds, len(chain.start) + len(table.schema.names))

    def log_likelihoods(self) -> Array:
        """Of each step given the earlier ones, (T,)."""
        return self._gather(lambda visit: visit.log_likelihoods, (), smooth=False)

    def filtered(self, in_logs: bool = False) -> Array:
        """P(z[t] | x[:t + 1]), (T, K)."""

        def read(visit: Visit) -> Array:
            visit.require_possible()
            return (visit.messages.log_probs if in_logs else visit.messages.probs)(visit.own)

        return self._gather(read, self.chain.start.shape, smooth=False)

    def smoothed(self) -> Array:
        """P(z[t] | x), (T, K)."""
        return self._gather(
            lambda v: np.minimum(v.posteriors[v.own], 1.0), self.chain.start.shape, smooth=True
        )

    def likeliest_path(self) -> tuple[Array, float]:
        """The states (T,), and their joint log-probability with the data."""
        path, gains = viterbi(self.chain, self.sweep, self.emit, self.workers)
        refuse_impossible(gains, self.table, self.arrangement)
        return path, float(gains.sum())

    def last_filtered(self) -> Array:
        """The log-probabilities of each sequence's last state, (S, K)."""
        ends = self.arrangement.bounds[1:] - 1
        out = np.empty((len(ends), len(self.chain.start)))

        def read(visit: Visit) -> None:
            visit.require_possible()
            steps = visit.piece.steps
            here = slice(*np.searchsorted(ends, [steps.start, steps.stop]))
            out[here] = visit.messages.log_probs(ends[here] - steps.start + visit.own.start)

        self.run(read, smooth=False)
        return out

    def _gather(
        self, read: Callable[[Visit], Array], shape: tuple[int, ...], smooth: bool
    ) -> Array:
        out = np.empty((len(self.table), *shape))
        self.run(lambda visit: np.copyto(out[visit.piece.steps], read(visit)), smooth)
        return out

    def run(self, visit: Callable[[Visit], None], smooth: bool) -> None:
        """Visit every piece. If something impossible is conditioned on, name its step."""

        def see(seen: Visit) -> int:
            visit(seen)
            return 0

        with locating_impossible(self.log_likelihoods, self.table, self.arrangement):
            self.sweep.run(self.chain, self.emit, see, self.workers, smooth)


@contextmanager
def locating_impossible(
    by_step: Callable[[], Array], table: Table, arrangement: Arrangement
) -> Iterator[None]:
    """If a pass meets an impossible step, score the steps one by one, and name it."""
    try:
        yield
    except ImpossibleEvidenceError:
        refuse_impossible(by_step(), table, arrangement)
        raise


def refuse_impossible(by_step: Array, table: Table, arrangement: Arrangement) -> None:
    """Name the first step whose log-probability is minus infinity, and its cells."""
    if by_step.min() > -np.inf:
        return
    step, schema = int(np.argmin(by_step)), table.schema
    row, shown = table.values[step], []
    for name, place in list(schema.places.items())[:_MOST_CELLS_SHOWN]:
        if not np.isnan(row[place]):
            labels = schema.categories.get(name)
            value = f"{row[place]:g}" if labels is None else repr(labels.tolist()[int(row[place])])
            shown.append(f"{schema.title(name)} holds {value}")
    cells = f", where {' and '.join(shown)}," if shown else ""
    cause = "after the steps before it"
    if step in arrangement.bounds:
        cause = 'as a first step. Continue from earlier data with past=, or fit with prior="weak"'
    where = arrangement.describe(step)
    raise ImpossibleEvidenceError(
        f"The model gives {where}{cells} probability zero {cause}."
    ) from None
