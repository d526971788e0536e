"""Questions to a network about a whole table of cases."""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from latently._core import containers
from latently._core.arrays import Array, Seed
from latently._core.checks import fits_in_memory, sample_size
from latently._core.columns import Columns
from latently._core.row_scores import RowScores
from latently._core.schema import label_array
from latently._core.simd import LANES
from latently._core.workers import Workers
from latently.bayesnet.base import NetworkStructure, schema_for
from latently.bayesnet.batch import Batch, evidence_of, impossible_row
from latently.bayesnet.cases import Cases, find_sources, look_up, schema_of
from latently.bayesnet.network import Network, Vocabulary
from latently.bayesnet.queries import NetworkQueries
from latently.bayesnet.tables import draw_states


class NetworkRows(NetworkStructure, NetworkQueries, RowScores):
    """Scores, predictions and imputation. Gaps and absent columns are summed out."""

    n_parameters_: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags

    def batch_marginals(self, X: Any) -> dict[Hashable, Array]:
        """Every variable's posterior given each row's observed cells: {name: (rows, states)}."""
        network = self._skimmed()
        posteriors = self._posteriors(
            network, self._cases(network, X), slice(0, network.graph.n_states)
        )
        spans = zip(network.graph.names, network.graph.state_spans, strict=True)
        return {name: posteriors[span].T for name, span in spans}

    def predict_proba(self, X: Any, target: Hashable) -> Array:
        """The posterior of `target` given each row's other cells, (rows, states)."""
        network = self._skimmed()
        variable = network.vocabulary.variable(target)
        cases = self._cases(network, X, unread=[variable])
        if not Batch(network.inference).are_few(len(cases)):
            return self._posteriors(network, cases, network.graph.state_spans[variable]).T
        found = np.empty((len(cases), network.graph.sizes[variable]))
        for row, seen in enumerate(map(evidence_of, cases.codes.T)):
            network = self._confirmed(network, seen, [variable])
            if (posterior := network.joint([variable], seen)) is None:
                raise impossible_row(row)
            found[row] = posterior
        return found

    def predict(self, X: Any, target: Hashable) -> Array:
        """The likeliest label of `target` given each row's other cells, (rows,)."""
        likeliest, vocabulary = self.predict_proba(X, target).argmax(1), self._skimmed().vocabulary
        return label_array(vocabulary.labels[vocabulary.variable(target)])[likeliest]

    def impute(self, X: Any, return_std: bool = False) -> Any:
        """Fill each missing cell with its likeliest label, given the rest of its row.

        Where those labels would be impossible together, the row gets the jointly likeliest ones.

        Returns
        -------
        filled : the same kind of container as X
        std : the same kind of container, if `return_std`
            0 where a cell was observed, and NaN for a filled label.
        """
        network, columns = self._skimmed(), Columns(X)
        sources = find_sources(self._schema, network.vocabulary, columns)
        cases = self._read_cases(network.vocabulary, columns, sources)
        if not return_std:  # the other columns stay as they are, and so need no schema
            has_gaps = (cases.codes.min(axis=1) < 0).tolist()
            sources = {variable: name for variable, name in sources.items() if has_gaps[variable]}
        gappy = np.flatnonzero((cases.codes[list(sources)] < 0).any(axis=0))
        network, filled = self._confirmed_for(network, cases), cases.codes.copy()
        with Workers(self.n_jobs) as workers:
            batch = Batch(network.inference)
            filled[:, gappy] = batch.likeliest(network.cells, cases.take(gappy), workers)
        gaps, values = cases.codes[list(sources)].T < 0, filled[list(sources)].T
        spreads = np.where(gaps, np.nan, 0.0) if return_std else None
        schema = schema_of(network.vocabulary, columns, sources)
        return containers.imputed(schema, columns, gaps, values, spreads)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Any:
        """Draw rows. With hidden variables, returns them too: (X, hidden)."""
        network, rng = self._current(), self._rng(random_state)
        graph, count = network.graph, sample_size(n_samples, 2 * len(network.graph))
        codes = np.empty((len(graph), count), np.int32)
        draw_states(graph, network.cells, graph.order, codes, rng)
        hidden = network.vocabulary.variables(self.hidden_)

        def rows(variables: list[int]) -> Any:
            schema = schema_for(network, variables, self._schema.library)
            return containers.new_rows(schema, codes[variables].T)

        X = rows([variable for variable in range(len(graph)) if variable not in hidden])
        return (X, rows(hidden)) if hidden else X

    def _read_cases(
        self,
        vocabulary: Vocabulary,
        columns: Columns,
        sources: dict[int, Hashable],
        sample_weight: Any = None,
    ) -> Cases:
        codes = look_up(vocabulary, columns, sources)
        encoded = sources if codes is None else {}  # with none, the weights are still checked
        table = self._read(schema_of(vocabulary, columns, encoded), columns, sample_weight)
        cases = Cases.from_table(table, list(encoded), len(vocabulary.names))
        if codes is not None:
            cases.codes[list(sources)] = codes
        return cases

    def _cases(
        self, network: Network, X: Any, sample_weight: Any = None, unread: Collection[int] = ()
    ) -> Cases:
        columns = Columns(X)
        sources = find_sources(self._schema, network.vocabulary, columns, unread)
        read = {variable: name for variable, name in sources.items() if variable not in unread}
        return self._read_cases(network.vocabulary, columns, read, sample_weight)

    def _confirmed_for(self, network: Network, cases: Cases) -> Network:
        if len(cases) >= LANES or not self._shown.large_variables:
            return self._confirmed(network)
        for case in cases.codes.T:
            network = self._confirmed(network, evidence_of(case))
        return network

    def _posteriors(self, network: Network, cases: Cases, states: slice) -> Array:
        network, n_states = self._confirmed_for(network, cases), states.stop - states.start
        what = f"The posteriors of {len(cases):,} rows"
        fits_in_memory(n_states * len(cases), what, "Ask for them in parts.")
        found = np.empty((n_states, len(cases)))

        def keep(span: slice, posteriors: Array) -> None:
            found[:, span] = posteriors[states]

        with Workers(self.n_jobs) as workers:
            Batch(network.inference).each_posterior(network.cells, cases, keep, workers)
        return found

    def _weighed_rows(self, X: Any, sample_weight: Any) -> tuple[Array, Array]:
        network = self._skimmed()
        cases = self._cases(network, X, sample_weight)
        network = self._confirmed_for(network, cases)
        with Workers(self.n_jobs) as workers:
            logs = Batch(network.inference).log_probabilities(network.cells, cases.codes, workers)
        return logs, cases.weights
