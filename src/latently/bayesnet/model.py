"""The Bayesian network estimator."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from latently._core.arrays import Seed, generator
from latently._core.by_label import by_label
from latently._core.checks import one_of, positive, whole_number
from latently._core.errors import listing
from latently._core.indexes import has_index
from latently._core.progress import progress
from latently._core.workers import Workers
from latently.bayesnet import fitting, settings
from latently.bayesnet.base import schema_for
from latently.bayesnet.cases import Cases, find_sources, schema_of
from latently.bayesnet.exact import Inference
from latently.bayesnet.graph import Graph
from latently.bayesnet.learning import TableProblem
from latently.bayesnet.network import Network, Vocabulary, by_name
from latently.bayesnet.rows import NetworkRows
from latently.bayesnet.scores import CRITERIA, Criterion
from latently.bayesnet.structure import SEARCHES, Search, score_counts, score_graph
from latently.bayesnet.tables import count_cells
from latently.inference.em import MAX_ITER, em
from latently.inference.settings import diagnostics_of, em_settings
from latently.inference.stepwise import learn_batch

Edges: TypeAlias = Iterable[tuple[Hashable, Hashable]] | None


class BayesianNetwork(NetworkRows):
    """A Bayesian network over discrete variables: p(x) = Π p(x_i | parents of i).

    Inference is exact. Its cost is exponential in the graph's treewidth and linear in all else.
    Complete rows are only counted; rows with gaps cost one inference each in an EM step.

    Parameters
    ----------
    edges : list of (parent, child), optional
        Learned from the data if None. Columns that no edge names stand alone.
    hidden : dict, optional
        Variables that have no column: {name: number of states, or labels}.
    prior : "weak", None, Dirichlet, or a dict of those by name
        "weak" adds one case to each row of each table, spread evenly, so that no new row is
        impossible. None is maximum likelihood. `Dirichlet(1 + c)` adds c cases to each cell.
    search : {"hill-climbing", "chow-liu"}
    criterion : {"bic", "bdeu", "k2"}
        What hill climbing maximises.
    equivalent_sample_size : float
        The weight of BDeu's prior.
    required_edges, forbidden_edges : list of (parent, child), optional
    max_parents : int, optional
    tabu : int
        How many moves the search walks on from a peak. 0 is plain hill climbing.
    categorical, ignore : list of column names, optional
        Columns of numbers to read as labels, and columns to leave out.
    handle_unknown : {"error", "missing"}
        What to do with a label that is not one of a variable's states.
    init : dict, optional
        Any of "states", "parents" and "tables", each for any of the variables. States declare
        labels and their order; tables are where EM starts.
    fixed : tuple
        "tables", or the names of variables, to hold at their tables in `init`.
    max_iter, tol, n_init, accelerate, random_state, n_jobs, verbose
        As in `em`.
    warm_start : bool
        Start from the last fit, keeping its states and its graph.

    Attributes
    ----------
    states_, parents_ : dict of lists
    tables_ : dict of arrays
        An axis for each parent, in order, then one for the variable.
    edges_ : list of (parent, child)
    hidden_ : list
        The variables that had no column.
    history_ : ndarray of shape (n_iter_,)
        The log-likelihood, plus any log prior, after each step.
    converged_ : bool
    n_parameters_ : int

    Examples
    --------
    >>> import pandas as pd, latently as lt
    >>> days = pd.DataFrame({
    ...     "rain": ["no"] * 6 + ["yes"] * 4,
    ...     "grass": ["dry"] * 5 + ["wet"] * 4 + [None],
    ... })
    >>> net = lt.BayesianNetwork().fit(days)
    >>> net.factorization()
    'P(rain) P(grass | rain)'
    >>> round(net.marginals({"grass": "wet"})["rain"]["yes"], 2)
    0.74
    >>> net.impute(days).loc[9, "grass"]
    'wet'
    """

    _fits_partitions = True

    def __init__(
        self,
        edges: Edges = None,
        *,
        hidden: Mapping[Hashable, Any] | None = None,
        prior: Any = "weak",
        search: Literal["hill-climbing", "chow-liu"] = "hill-climbing",
        criterion: Literal["bic", "bdeu", "k2"] = "bic",
        equivalent_sample_size: float = 1.0,
        required_edges: Edges = None,
        forbidden_edges: Edges = None,
        max_parents: int | None = None,
        tabu: int = 20,
        categorical: Sequence[Hashable] | None = None,
        ignore: Sequence[Hashable] | None = None,
        handle_unknown: Literal["error", "missing"] = "error",
        init: Mapping[str, Any] | None = None,
        fixed: Collection[Hashable] = (),
        max_iter: int = MAX_ITER,
        tol: float | None = None,
        n_init: int | Literal["auto"] = "auto",
        accelerate: bool = True,
        warm_start: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.edges = edges
        self.hidden = hidden
        self.prior = prior
        self.search = search
        self.criterion = criterion
        self.equivalent_sample_size = equivalent_sample_size
        self.required_edges = required_edges
        self.forbidden_edges = forbidden_edges
        self.max_parents = max_parents
        self.tabu = tabu
        self.categorical = categorical
        self.ignore = ignore
        self.handle_unknown = handle_unknown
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

    @classmethod
    def from_params(
        cls,
        *,
        states: Mapping[Any, Any],
        tables: Mapping[Any, Any],
        parents: Mapping[Any, Any] | None = None,
        **given: Any,
    ) -> Self:
        """A ready network from its parameters, and any of its settings. There is no fit.

        A row that sums to within 0.002 of 1 is normalised. Fitting the result later keeps its
        states and its edges.
        """
        edges = given.get("edges")
        if edges is not None:
            start = settings.Start(states, by_name("parents", parents), tables)
            settings.given_graph(Vocabulary(by_name("states", states)), edges, start)
        return cls._from_network(Network.from_params(states, parents, tables), given)

    @classmethod
    def _from_network(cls, network: Network, given: Mapping[str, Any]) -> Self:
        model, graph = cls(**given), network.graph
        fitted, declared = {"n_parameters_": graph.n_free()}, by_name("hidden", model.hidden)
        hidden = [name for name in graph.names if name in declared]
        shown = [v for v, name in enumerate(graph.names) if name not in hidden]
        library = None if _are_numbered([graph.names[v] for v in shown]) else "pandas"
        model._install(schema_for(network, shown, library), network, fitted | {"hidden_": hidden})
        if model.edges is None:
            model.edges = network.edges()
        if model.init is None:
            model.init = {"states": network.states()}
        return model

    def do(self, interventions: Mapping[Any, Any]) -> Self:
        """A new network in which these variables, {name: label}, are set by intervention."""
        network = self._current().intervened(interventions)
        given = {name: getattr(self, name) for name in ("handle_unknown", "random_state", "n_jobs")}
        given["hidden"] = {name: self.states_[name] for name in self.hidden_}
        model = self._from_network(network, given)
        model._schema = self._schema
        return model

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Learn the tables, and the edges too if none are given. `y` is ignored."""
        columns, start = self._columns(X), settings.Start.read(self.init)
        held_names = start.held(self.fixed)
        if self._is_warm:
            last = self._current()
            vocabulary, schema, was = last.vocabulary, self._schema, last.parameters()
            sources = find_sources(schema, vocabulary, columns)
            tables = was["tables"] | {name: start.tables[name] for name in held_names}
            start = settings.Start(was["states"], was["parents"], tables)
        else:
            modelled, hidden = self._modelled_columns(columns), by_name("hidden", self.hidden)
            vocabulary, sources = settings.choose_variables(
                columns, modelled, start.states, hidden, self.categorical
            )
            schema = fitting.fitted_schema(vocabulary, columns, sources)
        table = self._read(schema_of(vocabulary, columns, sources), columns, sample_weight)
        read = fitting.case_reader(vocabulary, sources)
        if not table.is_in_memory and settings.given_graph(vocabulary, self.edges, start) is None:
            raise TypeError("Learning the edges needs the data in memory. Give edges, or a sample.")
        cases = read(table if table.is_in_memory else fitting.sample_of(table))
        graph = self._graph(vocabulary, start, cases)
        given = {vocabulary.variable(name): table for name, table in start.tables.items()}
        given = vocabulary.checked_tables(graph, given)
        held = set(map(vocabulary.variable, held_names))
        inference, prior = Inference(graph), self._prior_for(vocabulary)
        problem = TableProblem(inference, cases, prior, given, held)
        if not table.is_in_memory:
            parts = table.without_weightless().parts.map(
                lambda part: TableProblem(Inference(graph), read(part), prior, given, held)
            )
            problem.share_among(parts.keep(4 * len(table) * len(graph)))
        fitting.warn_of_guesses(graph, cases, given, self.hidden, prior)
        is_started = len(given) == len(graph)
        first = problem.start(generator(0), 0) if is_started else None
        result = em(problem, init=first, **em_settings(self))
        cells, counts = result.params, result.statistics
        unread = [name for name in graph.names if name not in schema.categories]
        if not given and not isinstance(self.prior, Mapping):
            cells, counts = fitting.by_falling_weight(
                inference, cells, counts, vocabulary.variables(unread)
            )
        fitted = diagnostics_of(result) | fitting.running_totals(
            graph, counts, problem.total_weight
        )
        fitted |= {
            "hidden_": unread,
            "n_parameters_": graph.n_free(held),
        }
        self._install(schema, Network(vocabulary, inference, cells), fitted)
        return self

    def partial_fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Count one more batch of rows. The first call is `fit`, which settles states and edges.

        On complete rows, the tables are those of `fit` on all the batches. With gaps, this is a
        step of stepwise EM, so give the batches in random order.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        network = self._current()
        graph, vocabulary = network.graph, network.vocabulary
        held = set(map(vocabulary.variable, settings.Start.read(self.init).held(self.fixed)))
        cases = self._cases(network, X, sample_weight).counted()
        given = {variable: network.cells[graph.cell_spans[variable]] for variable in held}
        problem = TableProblem(network.inference, cases, self._prior_for(vocabulary), given, held)
        counted, seen = getattr(self, "statistics_", None), getattr(self, "n_samples_seen_", 0.0)
        earlier = counted and np.concatenate([counted["values"][n].ravel() for n in graph.names])
        cells, counts = learn_batch(
            problem,
            problem.softened(network.cells),
            earlier,
            seen,
            is_exact=not problem.has_gaps,
            n_jobs=self.n_jobs,
        )
        fitted = {"hidden_": self.hidden_, "n_parameters_": self.n_parameters_}
        fitted |= fitting.running_totals(graph, counts, seen + problem.total_weight)
        self._install(self._schema, Network(vocabulary, network.inference, cells), fitted)
        return self

    def structure_score(
        self,
        X: Any,
        criterion: str | None = None,
        *,
        name: Hashable | None = None,
        sample_weight: Any = None,
    ) -> float:
        """The graph's score on data, or the term of one variable. Higher is better.

        BIC here is the log-likelihood less half the parameters times log n. With gaps, the score
        is that of the observed cells under the present tables, and has no separate terms.
        """
        network = self._current()
        graph = network.graph
        cases = self._cases(network, X, sample_weight).counted()
        chosen = self._graph_criterion(self.criterion if criterion is None else criterion, cases)
        if not cases.is_gappy.any():
            asked = range(len(graph)) if name is None else [network.vocabulary.variable(name)]
            return score_counts(
                graph, count_cells(graph, cases.codes, cases.weights), chosen, asked
            )
        if name is not None:
            raise ValueError("With missing cells, the score does not split by variable.")
        with Workers(self.n_jobs) as workers:
            problem = TableProblem(network.inference, cases, None, {})
            return score_graph(problem, graph, network.cells, chosen, workers)

    def _graph_criterion(self, name: str, cases: Cases) -> Criterion:
        prior_weight = positive("equivalent_sample_size", self.equivalent_sample_size)
        return Criterion(one_of("criterion", name, CRITERIA), cases.weights.sum(), prior_weight)

    def _prior_for(self, vocabulary: Vocabulary) -> Any:
        """The setting, with any concentrations that name a variable's states in their order."""
        priors, states = self.prior, dict(zip(vocabulary.names, vocabulary.labels, strict=True))
        if has_index(getattr(priors, "concentration", None)):
            priors = dict.fromkeys(states, priors)
        if not isinstance(priors, Mapping):
            return priors
        return {name: by_label(own, None, states.get(name, ())) for name, own in priors.items()}

    def _graph(self, vocabulary: Vocabulary, start: settings.Start, cases: Cases) -> Graph:
        method, tabu = one_of("search", self.search, SEARCHES), whole_number("tabu", self.tabu, 0)
        criterion = self._graph_criterion(self.criterion, cases)
        graph = settings.given_graph(vocabulary, self.edges, start)
        limits = self.required_edges, self.forbidden_edges, self.max_parents
        if graph is not None:
            if any(limit is not None for limit in limits):
                settings.check_constraints(graph, settings.read_constraints(vocabulary, *limits))
            return graph
        if start.tables:
            raise ValueError("Tables in init need their graph: give edges, or parents in init.")
        rules = settings.read_constraints(vocabulary, *limits)
        if stranded := [vocabulary.names[v] for v in cases.unseen if not rules.required[v].any()]:
            raise ValueError(
                f"No row shows {listing(stranded)}, so its edges cannot be learned from nothing. "
                "Give edges, or required_edges to its children."
            )
        if method == "chow-liu":
            criterion = Criterion("likelihood", criterion.total_weight)
        elif cases.is_underweight:
            raise ValueError(
                f"The weights sum to {criterion.total_weight:g}. They count rows, and so few "
                "cannot choose edges. Scale them to sum to the number of observations."
            )
        # Without a seed, too, the same data give the same graph.
        rng = generator(0 if self.random_state is None else self.random_state)
        with Workers(self.n_jobs) as workers, progress("Search", self.verbose, "score") as report:
            search = Search(method, criterion, rules, tabu, report)
            return search.run(vocabulary.graph({}), cases, rng, workers)


def _are_numbered(names: Sequence[Hashable]) -> bool:
    """Whether these are the names of an array's columns."""
    return all(isinstance(name, int | np.integer) and name == k for k, name in enumerate(names))
