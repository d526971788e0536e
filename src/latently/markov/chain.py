"""The Markov chain."""

from collections.abc import Collection, Hashable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from latently._core.arrays import Seed
from latently._core.column_types import refuse_measurements
from latently._core.errors import listing
from latently._core.schema import Schema, given_schema, label_array
from latently._core.sequence_estimator import Steps
from latently._core.sequences import Arrangement
from latently._core.workers import Workers
from latently.distributions.automatic import dirichlet_priors
from latently.distributions.priors import Dirichlet
from latently.inference.domains import off_edges
from latently.inference.em import MAX_ITER, em
from latently.inference.settings import diagnostics_of, em_settings, held_values, named_values
from latently.inference.stepwise import learn_batch
from latently.markov.chain_em import ChainProblem
from latently.markov.chain_queries import ChainQueries
from latently.markov.chain_sampling import SampledChain
from latently.markov.hidden_chain import refuse_impossible
from latently.markov.layout import Layout, by_state
from latently.markov.structure import count_zeros, structured_priors
from latently.markov.tallies import Tables


class MarkovChain(SampledChain, ChainQueries):
    """A sequence of labels in which each depends on the last `order`.

        P(x[t] = j | x[t - 1] = i) = transmat[i, j]

    Fitting counts transitions in O(T). Gaps are integrated out by EM, at O(K^g) for a step with g
    of them among it and its history. Methods that take X also take `sequence_ids` and `times`.

    Parameters
    ----------
    order : int
    states : list, optional
        The labels, in the order of the matrices. By default those seen, sorted.
    time_varying : bool
        Fit a matrix for each step, counted from each sequence's start. First order only.
    prior : "weak", Dirichlet or dict, optional
        Makes the fit MAP. A dict gives `"startprob"` and `"transmat"` apart.
    ignore, handle_unknown, init, fixed, max_iter, tol, n_init, accelerate, warm_start,
    random_state, n_jobs, verbose
        As in `HiddenMarkovModel`.

    Attributes
    ----------
    states_ : ndarray of shape (K,)
    startprob_ : ndarray of shape (K,) * order
        The joint distribution of the first `order` labels.
    transmat_ : ndarray of shape (K,) * order + (K,), or (steps, K, K) if it varies
        It sums to 1 along the last axis. A history that was never left gets even probabilities.

    Examples
    --------
    >>> import latently as lt
    >>> chain = lt.MarkovChain().fit(["sun", "sun", "rain", "sun", "sun", "sun", "rain", "rain"])
    >>> chain.states_.tolist(), chain.transmat_.tolist()
    (['rain', 'sun'], [[0.5, 0.5], [0.4, 0.6]])
    >>> chain.stationary_distribution().round(3)
    array([0.444, 0.556])
    """

    _one_column = _fits_partitions = True

    def __init__(
        self,
        order: int = 1,
        *,
        states: Sequence[Any] | None = None,
        time_varying: bool = False,
        ignore: Sequence[Hashable] | None = None,
        handle_unknown: Literal["error", "missing"] = "error",
        prior: Any = None,
        init: Mapping[str, Any] | None = None,
        fixed: Collection[str] = (),
        max_iter: int = MAX_ITER,
        tol: float | None = None,
        n_init: int | Literal["auto"] = "auto",
        accelerate: bool = True,
        warm_start: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.order = order
        self.states = states
        self.time_varying = time_varying
        self.ignore = ignore
        self.handle_unknown = handle_unknown
        self.prior = prior
        self.init = init
        self.fixed = fixed
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.accelerate = accelerate
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: None = None, *, sequence_ids: Any = None, times: Any = None) -> Self:
        """Fit to one column of labels: a list of them, a list of such lists, or a table."""
        given, names, timing = self._open_for_fit(X, sequence_ids, times, y)
        if len(names) != 1:
            raise ValueError(f"A Markov chain takes one column of labels; got {listing(names)}.")
        init, is_warm = named_values(self.init), self._is_warm
        held = held_values(self.fixed, init)
        with given.locating_errors():
            if is_warm:
                schema = self._schema
            else:
                if self.states is None:
                    refuse_measurements(names[0], given.columns[names[0]])
                declared = {} if self.states is None else {names[0]: _listed(self.states)}
                schema = Schema.learn(given.columns, {names[0]: "categorical"}, declared)
            steps = self._in_order(self._read(schema, given.columns), given)
        steps.table.refuse_empty_columns()
        longest = int(np.diff(steps.arrangement.bounds).max())
        layout = Layout.of(schema, self.order, max(longest - 1, 1) if self.time_varying else None)
        problem = self._problem(layout, steps, is_warm)
        result = em(problem, **em_settings(self))
        n_free = sum(domain.n_free for name, domain in layout.domains.items() if name not in held)
        structure = layout.inner(by_state(init, schema), "init")
        fitted = diagnostics_of(result) | {
            "n_parameters_": n_free - count_zeros(structure, held),
            "statistics_": {"values": result.statistics},
            "n_samples_seen_": float(problem.n_rows),
        }
        self._install(schema, layout, result.params, fitted | {"_timing": timing})
        return self

    def partial_fit(
        self,
        X: Any,
        y: None = None,
        *,
        sequence_ids: Any = None,
        times: Any = None,
        past: Any = None,
    ) -> Self:
        """Count one more batch of sequences. The first call is `fit`, which settles the labels.

        Without gaps, the result is that of `fit` on all the batches. With `past`, which needs only
        the last `order` rows, the batch goes on from those, and the moves from them count too.
        """
        if not self.__sklearn_is_fitted__():
            if past is not None and len(past):
                raise ValueError("The first batch has no past. Join the two.")
            return self.fit(X, sequence_ids=sequence_ids, times=times)
        steps = self._read_steps(X, sequence_ids, times, past)
        steps.given.refuse_lengths(y)
        problem = self._problem(self._layout, steps, is_warm=True)
        if past is not None and len(past) and (before := _leading_up(steps)) is not None:
            problem.past = self._problem(self._layout, before, is_warm=True)
        seen = getattr(self, "n_samples_seen_", 0.0)
        tables, counts = learn_batch(
            problem,
            problem.start(np.random.default_rng(0), 0),
            getattr(self, "statistics_", {}).get("values"),
            seen,
            is_exact=not problem.has_gaps,
            n_jobs=self.n_jobs,
        )
        fitted = {
            "n_parameters_": self.n_parameters_,
            "statistics_": {"values": counts},
            "n_samples_seen_": seen + steps.given.columns.n_rows,
        }
        self._install(self._schema, self._layout, tables, fitted)
        return self

    def _problem(self, layout: Layout, steps: Steps, is_warm: bool) -> ChainProblem:
        init, prior = (
            by_state(v, steps.table.schema) for v in (named_values(self.init), self.prior)
        )
        held, structure = held_values(self.fixed, init), layout.inner(init, "init")
        start = structure
        if is_warm:
            start = off_edges(layout.domains, layout.inner(self.parameters_, "init"), structure)
            start |= {name: structure[name] for name in held}
        priors = {
            name: Dirichlet(own.concentration.reshape(layout.domains[name].shape))
            for name, own in dirichlet_priors(prior, layout.public).items()
        }
        priors = structured_priors(priors, structure)

        rules_out = not all(values.all() for values in structure.values())

        def of(own: Steps, _: Any = None) -> ChainProblem:
            problem = ChainProblem(layout.tallies(own), layout.domains, start, held, priors)
            if rules_out:
                first = problem.start(np.random.default_rng(0), 0)
                by_step = problem.tallies.log_likelihoods(first, Workers(1))
                refuse_impossible(by_step, own.table, own.arrangement)
            return problem

        if not steps.is_partitioned:
            return of(steps)
        problem = ChainProblem(layout.no_tallies(), layout.domains, start, held, priors)
        problem.share_among(steps.map(of))
        return problem

    @classmethod
    def from_params(
        cls,
        *,
        transmat: Any,
        startprob: Any = None,
        columns: Sequence[Hashable] | None = None,
        **settings: Any,
    ) -> Self:
        """A ready chain from its parameters and any settings. The start is even by default.

        At the default order, a stack of matrices (steps, K, K) makes a chain that varies.
        """
        if hasattr(transmat, "columns") and hasattr(transmat, "loc"):  # a labelled pandas matrix
            states = settings.setdefault("states", list(transmat.index))
            transmat = transmat.loc[states, states]
        shape = np.shape(transmat)
        if len(shape) < 2:
            raise ValueError(f"transmat must be a square matrix, or a stack of them; got {shape}.")
        is_steady = settings.get("time_varying") is False
        order = settings.pop("order", len(shape) - 1 if is_steady else max(np.ndim(startprob), 1))
        settings["time_varying"] = order == 1 and len(shape) == 3
        model = cls(order, **settings)
        labels = label_array(_listed(range(shape[-1]) if model.states is None else model.states))
        schema = given_schema(columns, 1)
        schema = replace(schema, categories={schema.names[0]: labels})
        layout = Layout.of(schema, order, shape[0] if model.time_varying else None)
        even = np.full(layout.public["startprob"].shape, len(labels) ** -float(order))
        values = {"startprob": even if startprob is None else startprob, "transmat": transmat}
        n_free = sum(domain.n_free for domain in layout.domains.values())
        model._install(
            schema,
            layout,
            Tables(*layout.inner(by_state(values, schema), "from_params").values()),
            {"n_parameters_": n_free},
        )
        return model

    def _install(
        self, schema: Schema, layout: Layout, tables: Tables, extras: dict[str, Any]
    ) -> None:
        values = zip(layout.public.items(), (tables.start, tables.rows), strict=True)
        fitted = {
            f"{name}_": value.reshape(domain.shape).copy() for (name, domain), value in values
        }
        states = schema.categories[schema.names[0]].copy()
        own = {"states_": states, "_layout": layout, "_fitted_tables": tables}
        self._publish(schema, fitted | extras | own)


def _listed(states: Any) -> list[Any]:
    if isinstance(states, str | bytes | Set) or not isinstance(states, Collection):
        raise ValueError(f"states must be a list of the labels; got {states!r}.")
    return list(states)


def _leading_up(steps: Steps) -> Steps | None:
    """The steps of `past` that come before each sequence's own, if there are any."""
    bounds, own = steps.arrangement.bounds, steps.arrangement.steps
    assert own is not None
    firsts = np.sort(own)[np.searchsorted(np.sort(own), bounds[:-1])]
    rows = np.concatenate([np.arange(*ends) for ends in zip(bounds[:-1], firsts, strict=True)])
    if not len(rows):
        return None
    arrangement = Arrangement(np.unique(np.append(0, np.cumsum(firsts - bounds[:-1]))))
    return replace(steps, table=steps.table.take(rows), arrangement=arrangement)
