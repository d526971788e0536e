"""A hidden Markov model's parameters, and its messages along some sequences."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.errors import ImpossibleEvidenceError
from latently._core.sequences import Arrangement
from latently._core.table import Table
from latently._core.workers import Workers
from latently.distributions.mixing import Mixed, Mixing
from latently.inference.chain_sweep import Depth, Emit, Sweep, Visit
from latently.inference.domains import Domain, Simplex
from latently.inference.forward_backward import Chain
from latently.inference.viterbi import viterbi

_MOST_CELLS_SHOWN = 6
_AS_A_FIRST_STEP = (
    "as a first step, as a fit does unless a sequence began so. Continue from earlier data with "
    'past=, set startprob_ to stationary_distribution(), or fit with prior="weak"'
)


@dataclass(frozen=True)
class Chained(Mixed):
    """Here `weights` is no parameter, but each state's share of the steps in the last pass."""

    startprob: Array
    transmat: Array

    @cached_property
    def chain(self) -> Chain:
        return Chain(self.startprob, self.transmat)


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


class Passes(NamedTuple):
    """Runs a chain along a table's steps. As a context, it holds the workers open."""

    chain: Chain
    emit: Emit
    sweep: Sweep
    table: Table
    arrangement: Arrangement
    workers: Workers

    def __enter__(self) -> Self:
        self.workers.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self.workers.__exit__(*error)

    def log_likelihoods(self) -> Array:
        """Of each step given the earlier ones, (T,)."""
        return self._gather(lambda visit: visit.messages.log_likelihoods, (), "filter")

    def filtered(self, in_logs: bool = False) -> Array:
        """P(z[t] | x[:t + 1]), (T, K)."""

        def read(visit: Visit) -> Array:
            messages = visit.messages
            messages.require_possible()
            return (messages.log_probs if in_logs else messages.probs)(messages.counted)

        return self._gather(read, self.chain.start.shape, "filter")

    def smoothed(self) -> Array:
        """P(z[t] | x), (T, K)."""
        return self._gather(lambda visit: visit.posteriors, self.chain.start.shape, "smooth")

    def likeliest_path(self) -> tuple[Array, float]:
        """The states (T,), and their joint log-probability with the data."""
        path, total = viterbi(self.chain, self.sweep, self.emit, self.workers)
        if total == -np.inf:
            refuse_impossible(self.log_likelihoods(), self.table, self.arrangement)
        return path, total

    def last_filtered(self) -> Array:
        """The log-probabilities of each sequence's last state, (S, K)."""

        def read(visit: Visit) -> list[Array]:
            piece, messages = visit.piece, visit.messages
            messages.require_possible()
            ends = piece.bounds[1:] + (messages.counted.start - 1)
            return [messages.log_probs(ends)] if piece.steps.stop == piece.stop else []

        return np.concatenate(self.run(read, "filter"))

    def _gather(
        self, read: Callable[[Visit], Array], shape: tuple[int, ...], depth: Depth
    ) -> Array:
        out = np.empty((len(self.table), *shape))
        whole_row = f"V{out[0].nbytes}"  # as which NumPy copies a few cells thrice as fast

        def keep(visit: Visit) -> int:
            out[visit.piece.steps].view(whole_row)[...] = read(visit).view(whole_row)
            return 0

        self.run(keep, depth)
        return out

    def run(self, visit: Callable[[Visit], Any], depth: Depth) -> Any:
        """The sum of the pieces' visits. If an impossible step is conditioned on, name it."""
        try:
            return self.sweep.run(self.chain, self.emit, visit, self.workers, depth)
        except ImpossibleEvidenceError:
            refuse_impossible(self.log_likelihoods(), self.table, self.arrangement)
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
        cause = _AS_A_FIRST_STEP
    where = arrangement.describe(step)
    raise ImpossibleEvidenceError(
        f"The model gives {where}{cells} probability zero {cause}."
    ) from None
