"""Posteriors from dispersed Gibbs chains, with their errors, unless the chains have not mixed.

A chain reports the frequencies in each batch of its sweeps, and the diagnostics are of those. So
memory does not grow with the draws, and chains pass only if they mix within about a batch.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently.bayesnet.blocks import Blocking, potentials
from latently.bayesnet.exact import Evidence
from latently.bayesnet.guesses import loopy_beliefs
from latently.bayesnet.network import Network
from latently.bayesnet.sampling import UNSEEN, Estimate
from latently.bayesnet.sweeps import Redraw
from latently.inference.chains import Advance, Schedule
from latently.inference.diagnostics import mcse, rhat

_N_CHAINS, _N_BATCHES = 16, 25
_FEWEST_WARMUP = 50  # sweeps
_BATCH_COST = 2**24  # between two chances for Ctrl-C
_LARGEST_RHAT = 1.2  # of batches, where chance alone reaches 1.1 among thousands of states
_COMMON = 40  # draws of a state, enough to judge its mixing by
_SHARPNESS = 100  # chance then only settles near ties
_FLOORS = -np.geomspace(0.5, 50, 12)  # what a zero's logarithm counts as, while a start is sought
_SWEEPS_A_FLOOR = (1, 2, 4, 8, 16, 32, 64)
_OTHER_METHODS = 'the exact method or, for likely evidence, method="likelihood-weighting"'


class Chains:
    """Gibbs chains on the part of a network that bears on some groups of variables."""

    def __init__(
        self, network: Network, groups: Sequence[Sequence[int]], evidence: Evidence
    ) -> None:
        graph, cells = network.graph, network.cells
        self._network, self._groups, self._evidence = network, groups, evidence
        asked = [variable for group in groups for variable in group]
        is_member, _ = network.inference.relevant(cells, asked, evidence)
        members = set(np.flatnonzero(is_member).tolist())
        informed = members & graph.ancestors(evidence.variables)
        factors = potentials(graph, cells, sorted(informed), evidence)
        if factors is None:
            raise network.vocabulary.impossible(evidence)
        try:
            blocks = list(Blocking(graph, factors))
        except ValueError as error:
            raise network.refusal(evidence, f"{error} Use {_OTHER_METHODS}.") from None
        settled = {variable for block in blocks if block.is_closed for variable in block.variables}
        self._open = [each for each in factors if each.scope[0] not in settled]
        self._constraints = [each for each in factors if each.logs.min() == -math.inf]
        homes = {v: place for place, block in enumerate(blocks) for v in block.variables}
        self._is_cut = any(len({homes[v] for v in each.scope}) > 1 for each in self._constraints)
        # Whether it was asked about or not, a stuck variable can bias those that were.
        watched = sorted(informed - {*evidence.states} - {g[0] for g in groups if len(g) == 1})
        self._counted = [*groups, *([variable] for variable in watched)]
        size = sum(math.prod(graph.sizes[v] for v in group) for group in self._counted)
        fits_in_memory(2 * _N_CHAINS * _N_BATCHES * size, "Gibbs sampling", "Ask about fewer.")
        barren = [v for v in graph.order if v in members and v not in informed]
        self.sweep = Redraw(graph, cells, blocks, barren, self._counted)

    def estimate(
        self, n_draws: int, rng: np.random.Generator, n_jobs: int | None
    ) -> list[Estimate]:
        """Each group's joint posterior, from at least `n_draws` sweeps in all."""
        guides = itertools.islice(itertools.cycle(self._guides()), _N_CHAINS)
        starts = [self._start(guide, rng) for guide in guides]
        batches, total = self._batches(starts, n_draws, rng, n_jobs)
        self._refuse_unmixed(batches)

        values = batches.mean(axis=(0, 1))
        variances = values * (1 - values)
        # Sweeps are never worth more than independent draws, and a state not seen may be rare.
        errors = np.fmax(mcse(batches), np.sqrt((variances + UNSEEN / total) / total))
        asked = slice(self.sweep.spans[len(self._groups) - 1].stop)
        worth = (variances / errors**2)[asked][variances[asked] > _COMMON / total].min(
            initial=total
        )
        found, sizes = [], self._network.graph.sizes
        for group, span in zip(self._groups, self.sweep.spans, strict=False):
            shape, is_known = [sizes[v] for v in group], self._evidence.states.keys() >= {*group}
            own = values[span].reshape(shape), errors[span].reshape(shape) * (not is_known)
            found.append(Estimate(*own, float(worth)))
        return found

    def _guides(self) -> list[Array]:
        """Log weights of the states, for starts: half are uniform, and half aim at the modes."""
        graph = self._network.graph
        uniform = np.zeros(graph.n_states)
        if not self._open:
            return [uniform]
        likeliest = _SHARPNESS * loopy_beliefs(graph, self._open, np.maximum)
        return [uniform, likeliest, uniform, loopy_beliefs(graph, self._open, np.logaddexp)]

    def _start(self, guide: Array, rng: np.random.Generator) -> Array:
        """States that fit the evidence, reached from a draw by these log weights."""
        network, evidence = self._network, self._evidence
        keys = guide + rng.gumbel(size=len(guide))
        states = np.array([keys[span].argmax() for span in network.graph.state_spans], np.uintp)
        states[list(evidence.states)] = list(evidence.states.values())
        self.sweep.run(states, 1, rng)
        if self._fits(states):
            return states
        if not self._is_cut:  # each zero lies within a block, which finds a way if there is one
            raise network.vocabulary.impossible(evidence)
        for count in _SWEEPS_A_FLOOR:
            for floor in _FLOORS:
                self.sweep.run(states, count, rng, floor)
            if self._fits(states):
                return states
        problem = f"No Gibbs chain found states that fit the evidence. Use {_OTHER_METHODS}."
        raise network.refusal(evidence, problem)

    def _fits(self, states: Array) -> bool:
        codes = states.tolist()
        cells = (logs[tuple(codes[v] for v in scope)] for scope, logs in self._constraints)
        return -math.inf not in cells

    def _batches(
        self, starts: Sequence[Array], n_draws: int, rng: np.random.Generator, n_jobs: int | None
    ) -> tuple[Array, int]:
        """Frequencies (chain, batch, cell), and the number of sweeps that they count."""
        each = math.ceil(n_draws / _N_CHAINS)
        length = min(math.ceil(each / _N_BATCHES), max(_BATCH_COST // self.sweep.cost, 1))
        count = max(math.ceil(each / length), _N_BATCHES)
        n_warmup = max(count // 5, math.ceil(_FEWEST_WARMUP / length))

        def begin(index: int, rng: np.random.Generator) -> Advance:
            return lambda n: {
                "counts": np.array([self.sweep.run(starts[index], length, rng) for _ in range(n)])
            }

        schedule = Schedule(count, _N_CHAINS, n_warmup, 1, rng, n_jobs, False)
        return schedule.run(begin, compiled=True)["counts"] / length, _N_CHAINS * count * length

    def _refuse_unmixed(self, batches: Array) -> None:
        rhats = np.nan_to_num(rhat(batches), nan=1.0)
        if rhats[worst := int(rhats.argmax())] <= _LARGEST_RHAT:
            return
        group = next(
            g for g, s in zip(self._counted, self.sweep.spans, strict=True) if worst < s.stop
        )
        names = ", ".join(repr(self._network.graph.names[variable]) for variable in group)
        means = batches[..., worst].mean(axis=1)
        raise ValueError(
            f"The Gibbs chains have not mixed: they put the probability of a state of {names} "
            f"anywhere from {means.min():.2g} to {means.max():.2g}. Raise n_draws, or use "
            f"{_OTHER_METHODS}."
        )
