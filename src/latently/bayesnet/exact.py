"""Exact answers for one case: which plan to run, and on what part of the network."""

import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from latently._core.arrays import Array, log
from latently.bayesnet.graph import Graph
from latently.bayesnet.ordering import find_order
from latently.bayesnet.plan import Plan
from latently.bayesnet.propagation import Beliefs, propagate, propagate_logs, root_logs

_TREE_USES = 50  # what the search for a good junction tree assumes
_SMALL_TREE, _FEW_VARIABLES = 200_000, 300  # running such a tree beats planning anything else
_LARGE_TREE = 300_000_000  # multiplications; from here, planning around the evidence pays
_SLICING_COST, _FEW_GAPS = 10_000, 12  # the first is in cells of a tree, for each table
_PLANS_KEPT = 16


class Evidence(NamedTuple):
    """Observed states, and likelihoods that were divided by exp(`log_scale`) to peak at 1."""

    states: Mapping[int, int]
    likelihoods: Mapping[int, Array]
    log_scale: float = 0.0

    @property
    def variables(self) -> list[int]:
        return [*self.states, *self.likelihoods]


class Part(NamedTuple):
    """Some of the tables, cut down to the observed states, and a plan for them."""

    plan: Plan
    cells: Array  # where the plan's table cells are among the network's
    constants: Array  # the same for the tables that the evidence cuts down to one cell
    indicators: Array

    def log_constant(self, cells: Array) -> float:
        return float(log(cells[self.constants]).sum())


class Inference:
    """Plans for one graph, made when first needed and then kept. Tables are passed as `cells`.

    Impossible evidence shows as a log-probability of minus infinity.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.sizes = graph, np.array(graph.sizes, np.intp)
        self._first_states = np.cumsum(self.sizes) - self.sizes
        self._plan = functools.lru_cache(_PLANS_KEPT)(functools.partial(Plan, graph))

    def __reduce__(self) -> tuple[Any, ...]:
        return Inference, (self.graph,)

    @functools.cached_property
    def tree(self) -> Plan | None:
        """The junction tree of the whole network, unless it is too large to be worth reusing."""
        graph = self.graph
        plan = Plan(graph, graph.families, range(len(graph)), uses=_TREE_USES)
        return plan if plan.work <= _LARGE_TREE and plan.is_feasible else None

    @functools.cached_property
    def _small_tree(self) -> Plan | None:
        graph = self.graph
        if len(graph) > _FEW_VARIABLES:
            return None
        rough = find_order(graph.sizes, graph.depths, graph.families, [range(len(graph))], uses=0)
        return self.tree if rough.cells <= _SMALL_TREE else None

    def _tree_for(self, evidence: Evidence) -> Plan | None:
        """The tree, unless so little is unobserved that a plan for just that is quicker."""
        tree, count = self.tree, len(self.graph)
        is_slow = tree is not None and tree.size > _SLICING_COST * count
        return None if is_slow and count - len(evidence.states) <= _FEW_GAPS else tree

    def log_probability(self, cells: Array, evidence: Evidence, one_of_many: bool = False) -> float:
        """The log-probability of the evidence."""
        if tree := self._tree_for(evidence) if one_of_many else self._small_tree:
            logs = root_logs(tree, cells, _indicators(tree, evidence))
            return logs.item() + evidence.log_scale
        part = self.part(self.graph.ancestors(evidence.variables), evidence)
        logs = root_logs(part.plan, cells[part.cells], part.indicators)
        return logs.item() + part.log_constant(cells) + evidence.log_scale

    def is_known_impossible(self, cells: Array, evidence: Evidence) -> bool:
        """Whether the evidence has probability zero, as far as that can be found out quickly."""
        part = self.part(self.graph.ancestors(evidence.variables), evidence)
        if part.plan.work > _LARGE_TREE or not part.plan.is_feasible:
            return part.log_constant(cells) == -math.inf
        return self.log_probability(cells, evidence) == -math.inf

    def marginals(self, cells: Array, evidence: Evidence) -> Beliefs:
        """The posterior of every state."""
        if tree := self._tree_for(evidence):
            beliefs = propagate(tree, cells, _indicators(tree, evidence), len(cells))
        else:
            beliefs = self._marginals_by_parts(cells, evidence)
        if beliefs.log_probability > -math.inf:  # so that a certainty is exactly 1
            totals = np.add.reduceat(beliefs.leaves, self._first_states)
            np.divide(beliefs.leaves, totals.repeat(self.sizes), out=beliefs.leaves)
        return beliefs

    def _marginals_by_parts(self, cells: Array, evidence: Evidence) -> Beliefs:
        spans, posteriors = self.graph.state_spans, np.zeros(self.graph.n_states)
        for variable, state in evidence.states.items():
            posteriors[spans[variable].start + state] = 1.0
        for part in self._covering_parts(evidence):
            beliefs = propagate(part.plan, cells[part.cells], part.indicators, len(part.cells))
            for variable, span in part.plan.states.items():
                posteriors[spans[variable]] = beliefs.leaves[span]
        return Beliefs(beliefs.log_probability + part.log_constant(cells), posteriors)

    def counts(self, cells: Array, evidence: Evidence) -> Beliefs:
        """The posterior of every table cell."""
        if tree := self._tree_for(evidence):
            beliefs = propagate(tree, cells, _indicators(tree, evidence))
            return Beliefs(beliefs.log_probability, beliefs.leaves[: len(cells)])
        part, counts = self.part(range(len(self.graph)), evidence), np.zeros(len(cells))
        beliefs = propagate(part.plan, cells[part.cells], part.indicators)
        counts[part.cells], counts[part.constants] = beliefs.leaves[: len(part.cells)], 1.0
        return Beliefs(beliefs.log_probability + part.log_constant(cells), counts)

    def joint(self, cells: Array, variables: Sequence[int], evidence: Evidence) -> Array | None:
        """The posterior with an axis for each variable, or None if the evidence is impossible."""
        graph = self.graph
        if len(variables) == 1 and self._small_tree:
            log_probability, posteriors = self.marginals(cells, evidence)
            return (
                posteriors[graph.state_spans[variables[0]]] if log_probability > -math.inf else None
            )
        # A variable that is both asked about and observed keeps its axis.
        observed = dict(evidence.states)
        likelihoods = {
            v: np.arange(graph.sizes[v]) == observed.pop(v) for v in variables if v in observed
        }
        evidence = Evidence(observed, {**evidence.likelihoods, **likelihoods})
        part = self.part(self.relevant(cells, variables, evidence), evidence, kept=variables)
        logs = root_logs(part.plan, cells[part.cells], part.indicators)
        if logs.max() + part.log_constant(cells) == -math.inf:
            return None
        axes = part.plan.root.axes
        joint = np.exp(logs - logs.max()).reshape([graph.sizes[axis] for axis in axes])
        joint = joint.transpose([axes.index(v) for v in variables if v in axes])
        return (joint / joint.sum()).reshape([graph.sizes[v] for v in variables])

    def best_states(
        self, cells: Array, variables: Sequence[int], evidence: Evidence
    ) -> list[int] | None:
        """The jointly likeliest states of some variables, or None if the evidence is impossible."""
        part = self.part(self.relevant(cells, variables, evidence), evidence, maximised=variables)
        log_probability, chosen = propagate_logs(
            part.plan, cells[part.cells], part.indicators, len(part.cells), best=True
        )
        if log_probability + part.log_constant(cells) == -math.inf:
            return None
        best = {v: int(chosen[span].argmax()) for v, span in part.plan.states.items()}
        return [(best if v in best else evidence.states)[v] for v in variables]

    def part(
        self,
        members: Iterable[int],
        evidence: Evidence,
        kept: Collection[int] = (),
        maximised: Collection[int] = (),
    ) -> Part:
        """The tables of `members`, whose unobserved parents must be members too."""
        graph, observed = self.graph, evidence.states
        members = sorted(members)
        scopes, places, constants = [], [np.zeros(0, np.intp)], []
        for member in members:
            family, span = graph.families[member], graph.cell_spans[member]
            where = np.arange(span.start, span.stop).reshape(graph.shapes[member])
            where = where[tuple(observed.get(variable, slice(None)) for variable in family)]
            if where.ndim:
                scopes.append(tuple(variable for variable in family if variable not in observed))
                places.append(where.ravel())
            else:
                constants.append(where)
        unobserved = tuple(member for member in members if member not in observed)
        plan = self._plan(tuple(scopes), unobserved, tuple(kept), tuple(maximised))
        indicators = _indicators(plan, evidence)
        return Part(plan, np.concatenate(places), np.array(constants, np.intp), indicators)

    def relevant(self, cells: Array, variables: Sequence[int], evidence: Evidence) -> set[int]:
        """The tables that bear on the variables, or that might make the evidence impossible."""
        graph, observed = self.graph, evidence.states
        members = graph.ancestors([*variables, *evidence.variables])
        if not observed:
            return members
        links = nx.Graph()
        links.add_nodes_from(members)
        links.add_edges_from((p, m) for m in members for p in graph.parents[m] if p not in observed)

        def matters(member: int) -> bool:
            has_zero = not cells[graph.cell_spans[member]].all()
            return has_zero or not np.all(evidence.likelihoods.get(member, 1))

        groups = nx.connected_components(links)
        return set().union(
            *(g for g in groups if not g.isdisjoint(variables) or any(map(matters, g)))
        )

    def _covering_parts(self, evidence: Evidence) -> list[Part]:
        """The whole network as one part or, if cheaper, a part for each childless variable."""
        graph = self.graph
        whole = self.part(range(len(graph)), evidence)
        if whole.plan.work <= _LARGE_TREE and whole.plan.is_feasible:
            return [whole]
        parts: list[Part] = []
        covered: set[int] = set()
        work_left = whole.plan.work if whole.plan.is_feasible else math.inf
        for variable in reversed(graph.order):
            if variable not in covered:
                members = graph.ancestors([variable, *evidence.variables])
                parts.append(self.part(members, evidence))
                covered |= members
                work_left -= parts[-1].plan.work
                if work_left <= 0:
                    return [whole]
                parts[-1].plan.check()
        return parts


def _indicators(plan: Plan, evidence: Evidence) -> Array:
    """The evidence on the plan's variables, as a weight for each of their states."""
    spans = plan.states
    indicators = np.ones(plan.indicators.stop - plan.indicators.start)
    for variable, state in evidence.states.items():
        if span := spans.get(variable):
            indicators[span] = 0.0
            indicators[span.start + state] = 1.0
    for variable, likelihood in evidence.likelihoods.items():
        if span := spans.get(variable):
            indicators[span] = likelihood
    return indicators
