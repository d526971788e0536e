"""Where a posterior's modes may lie, by loopy belief propagation.

Messages cross a whole network in a few rounds, so they can point to a mode that is too narrow for a
random walk to meet. They are rough where the graph has loops, and only start Gibbs chains.
"""

from collections.abc import Sequence

import numpy as np

from latently._core.arrays import Array
from latently.bayesnet.blocks import Potential
from latently.bayesnet.graph import Graph

_MOST_ROUNDS, _MOST_WORK, _SETTLED = 200, 2**27, 1e-3
_FLOOR = -1e3  # what a zero's logarithm counts as, so that a message can be subtracted


def loopy_beliefs(graph: Graph, potentials: Sequence[Potential], combine: np.ufunc) -> Array:
    """A log weight for each state: marginals under `np.logaddexp`, or best cases under `maximum`.

    A message goes from a potential to one of its variables, and has a *slot* for each state.
    """
    logs = np.concatenate([each.logs.ravel() for each in potentials]).clip(_FLOOR)
    variables, by_slot, first = [v for each in potentials for v in each.scope], [], 0
    for scope, values in potentials:
        places = first + np.arange(values.size).reshape(values.shape)
        by_slot += [row.ravel() for axis in range(len(scope)) for row in places.swapaxes(0, axis)]
        first += values.size
    sizes, lengths = graph.packed.sizes[variables], np.array(list(map(len, by_slot)))
    cells, first_cells = np.concatenate(by_slot), lengths.cumsum() - lengths
    first_slots, messages = sizes.cumsum() - sizes, np.zeros(len(by_slot))
    states = np.arange(len(messages)) + (graph.first_states[variables] - first_slots).repeat(sizes)

    for _ in range(min(_MOST_ROUNDS, _MOST_WORK // len(cells) + 1)):
        incoming = np.bincount(states, messages)[states] - messages
        weighed = logs + np.bincount(cells, incoming.repeat(lengths))
        new = combine.reduceat(weighed[cells], first_cells) - incoming
        change = (new - np.maximum.reduceat(new, first_slots).repeat(sizes)).clip(_FLOOR) - messages
        messages += change / 2  # damped, or loops would oscillate
        if abs(change).max() < _SETTLED:
            break
    return np.bincount(states, messages, graph.n_states)
