"""The methods that describe where a chain goes in the long run."""

from typing import Any

from latently._core.arrays import Array
from latently._core.errors import listing
from latently.markov import analysis


class LongRun:
    """For a chain of higher order, these are of the chain over histories."""

    def _long_run(self) -> tuple[Any, Array]:
        """The transition matrix, and the labels in which its states end, over and over."""
        raise NotImplementedError

    def stationary_distributions(self) -> Array:
        """One stationary distribution for each set of states that is never left, (sets, K)."""
        return _stationary_labels(*self._long_run())

    def stationary_distribution(self) -> Array:
        """The distribution that a step leaves unchanged, (K,). Several are an error."""
        matrix, labels = self._long_run()
        laws = _stationary_labels(matrix, labels)
        if len(laws) > 1:
            sets = listing(labels[law > 0].tolist() for law in laws)
            raise ValueError(
                f"The stationary distribution is not unique, because the chain never leaves any of "
                f"{sets}. stationary_distributions() gives one for each."
            )
        return laws[0]

    def is_irreducible(self) -> bool:
        """Whether every state can reach every other."""
        return analysis.is_irreducible(self._long_run()[0])

    def period(self) -> int:
        """The steps after which the long-run pattern repeats: 1 if the chain is aperiodic."""
        return analysis.period(self._long_run()[0])

    def convergence_rate(self) -> float:
        """The second eigenvalue's modulus: how much of the start's effect a step leaves."""
        return analysis.convergence_rate(self._long_run()[0])


def _stationary_labels(matrix: Any, labels: Array) -> Array:
    laws = analysis.stationary_laws(matrix)
    return (
        laws if matrix.shape[0] == len(labels) else laws.reshape(len(laws), -1, len(labels)).sum(1)
    )
