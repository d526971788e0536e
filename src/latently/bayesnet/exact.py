"""Exact answers for one case: which plan to run, and on what part of the network."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently.bayesnet.graph import Graph
from latently.bayesnet.plan import Plan
from latently.bayesnet.propagation import Beliefs, propagate, propagate_logs, root_logs
from latently.bayesnet.pruning import ancestors, connected, mask

_TREE_USES = 20  # what the search for a good junction tree assumes
# Running such a tree beats planning anything else.
_SMALL_TREE, _FEW_CELLS, _FEW_VARIABLES = 5000, 2500, 100
_LARGE_TREE = 300_000_000  # multiplications; from here, planning around the evidence pays
_PLAN_COST, _TABLE_COST, _FEW_GAPS = 50_000, 500, 12  # the costs are in cells of a tree


class Evidence(NamedTuple):
    """Observed states, and likelihoods that were divided by exp(`log_scale`) to peak at 1."""

    states: Mapping[int, int]
    likelihoods: Mapping[int, Array]
    log_scale: float = 0.0

    @property
    def variables(self) -> list[int]:
        return [*self.states, *self.likelihoods]

    def codes(self, graph: Graph) -> Array:
        """Each variable's observed state, or -1."""
        codes = np.empty(len(graph), np.intp)
        codes.fill(-1)
        for variable, state in self.states.items():
            codes[variable] = state
        return codes

    def indicators(self, graph: Graph) -> Array:
        """A weight for each state of each variable."""
        indicators, spans = np.ones(graph.n_states), graph.state_spans
        for variable, state in self.states.items():
            indicators[spans[variable]] = 0.0
            indicators[spans[variable].start + state] = 1.0
        for variable, likelihood in self.likelihoods.items():
            indicators[spans[variable]] = likelihood
        return indicators


class Inference:
    """Answers on one graph, whose junction tree is planned once. Tables are passed as `cells`.

    Impossible evidence shows as a log-probability of minus infinity.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def __reduce__(self) -> tuple[Any, ...]:
        return Inference, (self.graph,)

    @functools.cached_property
    def tree(self) -> Plan | None:
        """The junction tree of the whole network, unless it is too large to be worth reusing."""
        plan = self._whole(Evidence({}, {}), _TREE_USES)
        return plan if _is_quick(plan) else None

    @cached_property
    def _small_tree(self) -> Plan | None:
        if self.graph.n_cells > _FEW_CELLS or len(self.graph) > _FEW_VARIABLES:
            return None
        rough = self._whole(Evidence({}, {}), uses=0)
        return rough if rough.work <= min(_SMALL_TREE, _LARGE_TREE) else None

    def _tree_for(self, evidence: Evidence) -> Plan | None:
        """The tree, unless so little is unobserved that a plan for just that is quicker."""
        tree, count = self.tree, len(self.graph)
        is_slow = tree is not None and tree.size > _PLAN_COST + _TABLE_COST * count
        return None if is_slow and count - len(evidence.states) <= _FEW_GAPS else tree

    def _whole(self, evidence: Evidence, uses: int = 1) -> Plan:
        graph = self.graph
        return Plan(graph, np.ones(len(graph), bool), evidence.codes(graph), uses=uses)

    def _above(self, variables: Sequence[int], evidence: Evidence) -> Plan:
        """The plan for these variables, the evidence, and their ancestors."""
        is_member = ancestors(self.graph, [*variables, *evidence.variables])
        return Plan(self.graph, is_member, evidence.codes(self.graph))

    def _leaves(self, plan: Plan, cells: Array, evidence: Evidence) -> tuple[Array, Array]:
        """The tables and the indicators of a plan that was cut down to this evidence."""
        weights = Evidence({}, evidence.likelihoods).indicators(self.graph)
        return cells.take(plan.cells), weights[plan.states]

    def log_probability(self, cells: Array, evidence: Evidence, one_of_many: bool = False) -> float:
        """The log-probability of the evidence."""
        if tree := self._tree_for(evidence) if one_of_many else self._small_tree:
            logs = root_logs(tree, cells, evidence.indicators(self.graph))
            return logs.item() + evidence.log_scale
        return self._log_total(self._above((), evidence), cells, evidence) + evidence.log_scale

    def quick_log_probability(self, cells: Array, evidence: Evidence) -> float:
        """The same, less the evidence's `log_scale`, or NaN where it would take long."""
        if _is_quick(plan := self._above((), evidence)):
            return self._log_total(plan, cells, evidence)
        return -math.inf if plan.log_constant(cells) == -math.inf else math.nan

    def _log_total(self, plan: Plan, cells: Array, evidence: Evidence) -> float:
        logs = root_logs(plan, *self._leaves(plan, cells, evidence))
        return logs.item() + plan.log_constant(cells)

    def marginals(self, cells: Array, evidence: Evidence) -> Beliefs:
        """The posterior of every state."""
        graph = self.graph
        if tree := self._tree_for(evidence):
            beliefs = propagate(tree, cells, evidence.indicators(graph), len(cells))
        else:
            beliefs = self._marginals_by_parts(cells, evidence)
        if beliefs.log_probability > -math.inf:  # so that a certainty is exactly 1
            totals = np.add.reduceat(beliefs.leaves, graph.first_states)
            np.divide(beliefs.leaves, totals.repeat(graph.packed.sizes), out=beliefs.leaves)
        return beliefs

    def _marginals_by_parts(self, cells: Array, evidence: Evidence) -> Beliefs:
        posteriors = evidence.indicators(self.graph)
        for plan in self._covering_plans(evidence):
            beliefs = propagate(plan, *self._leaves(plan, cells, evidence), len(plan.cells))
            posteriors[plan.states] = beliefs.leaves
        return Beliefs(beliefs.log_probability + plan.log_constant(cells), posteriors)

    def _covering_plans(self, evidence: Evidence) -> list[Plan]:
        """A plan for the whole network or, if cheaper, one for each childless variable."""
        graph, whole = self.graph, self._whole(evidence)
        if _is_quick(whole):
            return [whole]
        plans: list[Plan] = []
        work_left = whole.work if whole.is_feasible else math.inf
        for variable in (v for v, children in enumerate(graph.children) if not children):
            if variable not in evidence.states or not plans:
                plans.append(self._above([variable], evidence))
                work_left -= plans[-1].work
                if work_left <= 0:
                    return [whole]
                plans[-1].check()
        return plans

    def counts(self, cells: Array, evidence: Evidence) -> Beliefs:
        """The posterior of every table cell."""
        if tree := self._tree_for(evidence):
            beliefs = propagate(tree, cells, evidence.indicators(self.graph))
            return Beliefs(beliefs.log_probability, beliefs.leaves[: len(cells)])
        plan, counts = self._whole(evidence), np.zeros(len(cells))
        beliefs = propagate(plan, *self._leaves(plan, cells, evidence))
        counts[plan.cells], counts[plan.constants] = beliefs.leaves[: len(plan.cells)], 1.0
        return Beliefs(beliefs.log_probability + plan.log_constant(cells), counts)

    def joint(
        self, cells: Array, variables: Sequence[int], evidence: Evidence, zeros: Array | None = None
    ) -> Array | None:
        """The posterior with an axis for each variable, or None if the evidence is impossible."""
        graph = self.graph
        if len(variables) == 1 and (tree := self._small_tree):
            _, posteriors = propagate(tree, cells, evidence.indicators(graph), len(cells))
            own = posteriors[graph.state_spans[variables[0]]]
            return own / total if (total := own.sum()) else None
        # A variable that is both asked about and observed keeps its axis.
        observed = dict(evidence.states)
        likelihoods = {
            v: np.arange(graph.sizes[v]) == observed.pop(v) for v in variables if v in observed
        }
        evidence = Evidence(observed, {**evidence.likelihoods, **likelihoods})
        plan = Plan(graph, *self.relevant(cells, variables, evidence, zeros), kept=variables)
        logs = root_logs(plan, *self._leaves(plan, cells, evidence))
        if (peak := logs.max()) + plan.log_constant(cells) == -math.inf:
            return None
        axes = plan.root_axes
        joint = np.exp(logs - peak).reshape([graph.sizes[axis] for axis in axes])
        joint = joint.transpose([axes.index(v) for v in variables if v in axes])
        return (joint / joint.sum()).reshape([graph.sizes[v] for v in variables])

    def best_states(
        self, cells: Array, variables: Sequence[int], evidence: Evidence
    ) -> list[int] | None:
        """The jointly likeliest states of some variables, or None if the evidence is impossible."""
        graph = self.graph
        is_member, codes = self.relevant(cells, variables, evidence)
        plan, is_best = Plan(graph, is_member, codes, maximised=variables), np.zeros(graph.n_states)
        log_probability, is_best[plan.states] = propagate_logs(
            plan, *self._leaves(plan, cells, evidence), len(plan.cells), best=True
        )
        if log_probability + plan.log_constant(cells) == -math.inf:
            return None
        firsts = graph.first_states
        best = np.maximum.reduceat((is_best > 0) * np.arange(graph.n_states), firsts) - firsts
        return np.where(codes < 0, best.clip(0), codes).take(variables).tolist()

    def relevant(
        self, cells: Array, variables: Sequence[int], evidence: Evidence, zeros: Array | None = None
    ) -> tuple[Array, Array]:
        """The tables that bear on the variables or might rule the evidence out; and its codes.

        `zeros` is `graph.zeros(cells)`, if known, which saves a pass over every cell.
        """
        graph, codes = self.graph, evidence.codes(self.graph)
        is_member = ancestors(graph, [*variables, *evidence.variables])
        if not evidence.states:
            return is_member, codes
        vetoed = (v for v, weights in evidence.likelihoods.items() if not weights.all())
        matters = mask(graph, [*variables, *vetoed])
        matters |= graph.zeros(cells) if zeros is None else zeros
        return connected(graph, is_member, codes >= 0, matters), codes


def _is_quick(plan: Plan) -> bool:
    return plan.work <= _LARGE_TREE and plan.is_feasible
