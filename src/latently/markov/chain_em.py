"""A visible chain and its sequences, as the EM driver sees them. One step fits complete data."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from latently._core.arrays import Array, log
from latently._core.errors import ImpossibleEvidenceError
from latently._core.partitioned.partitions import Partitions
from latently._core.workers import Workers, add_pairs
from latently.distributions.priors import Dirichlet, likeliest_probs
from latently.inference import domains
from latently.inference.problem import EMProblem
from latently.markov.tallies import Tables, Tallies

_STARTS = 30


class ChainProblem(EMProblem[Tables]):
    """`own`, `init` and `priors` are by parameter, in the shapes of `Tables`."""

    def __init__(
        self,
        tallies: Tallies,
        own: Mapping[str, domains.Domain],
        init: Mapping[str, Array],
        fixed: Collection[str],
        priors: Mapping[str, Dirichlet],
    ) -> None:
        self.tallies, self.init, self.fixed, self.priors = tallies, init, fixed, priors
        self.n_rows, self.blocks = tallies.n_rows, [tallies]
        self._free = {name: domain for name, domain in own.items() if name not in fixed}
        self._even = Tables(*(np.full(d.shape, 1 / d.shape[-1]) for d in own.values()))
        self._known = tallies.known_counts()
        self.has_gaps = tallies.has_gaps
        self.past: ChainProblem | None = None  # first steps that an earlier batch has counted

    def share_among(self, parts: Partitions[Any]) -> None:
        """Take the data of these problems in place of this one's own."""
        found = parts.collect(lambda part: (part._known, part.n_rows, part.has_gaps))
        known, lengths, gaps = zip(*found, strict=True)
        self._known, self.n_rows, self.has_gaps = np.sum(known, axis=0), sum(lengths), any(gaps)
        self.parts = parts if self.has_gaps else None  # or the counts are all that it takes

    def start(self, rng: np.random.Generator, attempt: int) -> Tables:
        # Gaps may hide transitions that were never seen, which EM could not bring back from zero.
        known = self.tallies.statistics(self._known)
        pseudo = rng.exponential(size=known.shape) if attempt else 1.0
        counts = known + pseudo * self.has_gaps
        if attempt % 3:  # most real chains tend to repeat their last label, or go round a cycle
            n_states, n_labels = self._even.rows.shape[1:]
            after = np.arange(n_labels) if attempt % 12 == 1 else rng.permutation(n_labels)
            usual = np.eye(n_labels)[after[np.arange(n_states) % n_labels]]
            counts[n_states:] += (
                3 * n_labels * np.broadcast_to(usual, self._even.rows.shape).ravel()
            )
        return self._with(self.m_step(counts, self._even), self.init)

    def usual_starts(self) -> int:
        """Several, if gaps hide so much that the likelihood may have more than one peak."""
        is_hidden = self.has_gaps and self.tallies.statistics(self._known).sum() < self.n_rows / 3
        return _STARTS if is_hidden and "transmat" not in self.init else 1

    def sweep(self, params: Tables, workers: Workers, with_statistics: bool) -> tuple[Array, float]:
        table, seen = self.tallies.table(params), self._known > 0
        counts, total = self._known, float(self._known[seen] @ log(table.ravel()[seen]))
        if self.tallies.has_gaps:
            counts, total = add_pairs((counts, total), self.tallies.gap_counts(table, workers))
        if total == -np.inf:
            raise ImpossibleEvidenceError("The data hold a transition of probability zero.")
        counts = self.tallies.statistics(counts)
        if self.past is not None:
            counts = np.maximum(counts - self.past.sweep(params, workers, True)[0], 0.0)
        return counts, total

    def e_step(self, params: Tables, block: Any) -> tuple[Array, float]:
        return self.sweep(params, Workers(1), True)

    def m_step(self, statistics: Array, params: Tables) -> Tables:
        firsts, moves = statistics[: len(params.start)], statistics[len(params.start) :]
        tables = Tables(
            likeliest_probs(firsts, self.priors.get("startprob"), params.start),
            likeliest_probs(
                moves.reshape(params.rows.shape), self.priors.get("transmat"), params.rows
            ),
        )
        return self._with(tables, {name: self.init[name] for name in self.fixed})

    def log_prior(self, params: Tables) -> float:
        values = _named(params)
        return sum(prior.log_density(values[name]) for name, prior in self.priors.items())

    def to_coordinates(self, params: Tables) -> Array | None:
        is_slow = self._free and self.has_gaps
        return domains.encode(self._free, _named(params)) if is_slow else None

    def from_coordinates(self, coordinates: Array, like: Tables) -> Tables:
        return self._with(like, domains.decode(self._free, coordinates))

    @staticmethod
    def _with(tables: Tables, values: Mapping[str, Array]) -> Tables:
        return Tables(*(_named(tables) | dict(values)).values())


def _named(tables: Tables) -> dict[str, Array]:
    return {"startprob": tables.start, "transmat": tables.rows}
