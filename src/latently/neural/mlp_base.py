"""What the multilayer classifier and regressor share: fitting, and the forward pass."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from latently._core.arrays import Array, divide
from latently._core.checks import fits_in_memory
from latently._core.design import Design
from latently._core.errors import ConvergenceWarning, listing, warn, warn_unconverged
from latently._core.progress import progress
from latently._core.sparse import is_sparse
from latently._core.table import Block, Table, row_spans
from latently._core.text import resolved, text_table
from latently._core.workers import Workers, thread_count
from latently.neural.mlp_settings import MLPSettings
from latently.neural.network import Network, count_parameters
from latently.neural.rows import Features, expand, feature_spread
from latently.neural.scaling import Scaling, Spread
from latently.neural.solvers import Batches, Examples, Record, Validation, run_epochs, run_lbfgs
from latently.neural.training import Learner, counted_rows, hold_out, resumed_generator
from latently.optimize.updates import Adam, Momentum, UpdateRule

_LBFGS_ROWS = 512  # at a time, so that their values stay in cache
_WORTH_THREADS = 2**23  # multiplications in one layer's step
_COPIES = {"adam": 6, "sgd": 5, "lbfgs": 30}  # of the parameters


class MLP(MLPSettings, Learner):
    """A subclass says how its targets meet the output layer."""

    coefs_: list[Array]
    intercepts_: list[Array]
    activation_: str
    out_activation_: str
    n_outputs_: int
    loss_curve_: list[float]
    validation_scores_: list[float] | None
    validation_losses_: list[float] | None
    t_: int

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the weights, from a random start or, with `warm_start`, from the last fit."""
        self._check_settings()
        resumes = self._is_warm
        read = self._read_batch if resumes else self._read_training
        self._train(*read(X, y, sample_weight), resumes=resumes, is_partial=False)
        if not self.converged_:
            if self.n_iter_ == self._most_iterations:
                warn_unconverged("The network", self.n_iter_, "iterations")
            else:
                warn("L-BFGS ended early: at max_fun, or without a way down.", ConvergenceWarning)
        return self

    def _takes_steps(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError('partial_fit needs solver="adam" or "sgd".')
        return True

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        self._check_settings()
        if self.early_stopping:
            raise ValueError("partial_fit runs one epoch, so it cannot use early_stopping.")
        table, fitted = self._read_batch(X, y, sample_weight, classes=classes)
        self._train(table, fitted, resumes=self.__sklearn_is_fitted__(), is_partial=True)
        return self

    def _output(
        self, table: Table, fitted: dict[str, Any], resumes: bool, is_partial: bool
    ) -> tuple[Table, dict[str, Any]]:
        """The table as the loss reads it, and attributes that include `out_activation_`."""
        raise NotImplementedError

    def _spread(
        self, name: str, measure: Callable[[], Spread], resumes: bool, is_partial: bool
    ) -> Spread | None:
        """What to standardise by. A warm start keeps it, and `partial_fit` adds its rows to it."""
        if not resumes:
            return measure() if self.standardize else None
        earlier = getattr(self, name) and Spread(**getattr(self, name))
        return earlier + measure() if is_partial and earlier else earlier

    def _train(self, table: Table, fitted: dict[str, Any], resumes: bool, is_partial: bool) -> None:
        design = Design(table.schema)
        measure = partial(feature_spread, table, self.n_jobs)
        spread = self._spread("spread_", measure, resumes, is_partial)
        scaling = spread.scaling() if spread else Scaling.identity(design.width)
        table, output = self._output(table, fitted, resumes, is_partial)
        assert table.targets is not None
        features = Features(design, table.values, scaling)
        examples = Examples(features, table.targets, table.row_weights, output["out_activation_"])
        record = self._record_so_far() if resumes else Record()
        n_earlier, rng = len(record.losses), resumed_generator(self.random_state, record.n_seen)
        dtype = self.coefs_[0].dtype if resumes else table.values.dtype
        network = self._start([design.width, *self._hidden_sizes(), output["n_outputs_"]], dtype)
        if not resumes:
            network.randomize(rng)
        elif list(network.sizes) == self._fitted_sizes():
            network.load(self.coefs_, self.intercepts_)
        else:
            raise ValueError("hidden_layer_sizes has changed, so the last fit cannot be continued.")
        rule = self._update_rule(network, resumes)
        n_epochs = 1 if is_partial else self._most_iterations
        self._solve(network, examples, counted_rows(table), rule, n_epochs, record, rng)
        fitted |= output | self._describe(record, n_earlier)
        fitted |= {
            "mean_": scaling.mean,
            "scale_": scaling.scale,
            "spread_": spread and vars(spread),
        }
        fitted |= {
            "coefs_": [weights.astype(dtype) for weights in network.layers.weights],
            "intercepts_": [biases.astype(dtype) for biases in network.layers.biases],
            "n_layers_": len(network.sizes),
            "activation_": self.activation,
            "optimizer_state_": rule and {"memory": rule.memory, "n_steps": rule.n_steps},
        }
        self._publish(table.schema, fitted)

    def _start(self, sizes: list[int], dtype: Any) -> Network:
        needed = _COPIES[self.solver] * count_parameters(sizes)
        fits_in_memory(needed, "This network", "Use smaller hidden_layer_sizes.")
        return Network(sizes, self.activation, np.dtype("f8" if self.solver == "lbfgs" else dtype))

    def _update_rule(self, network: Network, resumes: bool) -> UpdateRule | None:
        if self.solver == "lbfgs":
            return None
        x = network.layers.flat
        rule = (
            Adam(x, self.beta_1, self.beta_2, self.epsilon)
            if self.solver == "adam"
            else Momentum(x, self.momentum, self.nesterovs_momentum)
        )
        state = self.optimizer_state_ if resumes else None
        if state and state["memory"].shape == rule.memory.shape:  # else the solver has changed
            rule.memory[:], rule.n_steps = state["memory"], state["n_steps"]
        return rule

    def _solve(
        self,
        network: Network,
        examples: Examples,
        rows: Array,
        rule: UpdateRule | None,
        n_epochs: int,
        record: Record,
        rng: np.random.Generator,
    ) -> None:
        validation = None
        if rule and self.early_stopping:
            strata = self._strata(examples.targets)
            rows, held = hold_out(rows, strata, self.validation_fraction, rng)
            validation = Validation(network, examples, held, self.tol)
        size = self._rows_a_batch(len(rows)) if rule else min(_LBFGS_ROWS, len(rows))
        fits_in_memory(4 * size * sum(network.sizes), "A minibatch", "Lower batch_size.")
        batches = Batches(network, examples, rows, size)
        multiplied = network.layers.weights[examples.features.is_thin :]
        with (
            _blas_threads(self.n_jobs, size * max((w.size for w in multiplied), default=0)),
            progress("network", self.verbose, "loss") as report,
            np.errstate(all="ignore"),  # divergence is an error of its own
        ):
            if rule:
                run_epochs(batches, rule, self, n_epochs, record, validation, rng, report)
            else:
                run_lbfgs(batches, self, record, report)

    def _strata(self, targets: Array) -> Array | None:
        return None

    def _record_so_far(self) -> Record:
        curves = self.loss_curve_, self.validation_scores_, self.validation_losses_
        losses, scores, held_losses = (list(curve or ()) for curve in curves)
        return Record(losses, scores, held_losses, self.t_)

    def _describe(self, record: Record, n_earlier: int) -> dict[str, Any]:
        return {
            "loss_curve_": record.losses,
            "loss_": record.losses[-1],
            "best_loss_": min(record.losses),
            "validation_scores_": record.validation_scores or None,
            "validation_losses_": record.validation_losses or None,
            "best_validation_score_": max(record.validation_scores, default=None),
            "n_iter_": len(record.losses) - n_earlier,
            "t_": record.n_seen,
            "converged_": record.converged,
        }

    def _fitted_sizes(self) -> list[int]:
        return [len(self.coefs_[0]), *(len(biases) for biases in self.intercepts_)]

    def _map_scores(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        """`finish` of the output layer's scores (rows, outputs), block by block."""
        table = self._read_new(X, scan=False)
        if may_be_thin := bool(table.schema.categories or is_sparse(table)):
            self._scan(table)  # a missing label leaves no trace in the features
        network = Network(self._fitted_sizes(), self.activation_, self.coefs_[0].dtype)
        network.load(self.coefs_, self.intercepts_)
        design, mean, factors = Design(table.schema), self.mean_, divide(1.0, self.scale_)
        features = (
            Features(design, table.values, Scaling(mean, self.scale_)) if may_be_thin else None
        )
        if features and features.is_thin:

            def of_block(block: Block) -> Array:
                rows = np.arange(block.rows.start, block.rows.stop)
                room = features.room(len(rows), network.dtype)
                return finish(network.scores(features.read(rows, room)).T)

            spans = row_spans(len(table), sum(network.sizes[1:]))
            return self._gather_rows(of_block, [Block(table.values, None, span) for span in spans])

        def standardise(rows: Any) -> Array:
            cells = expand(design, rows, mean) - mean
            cells *= factors
            return cells.astype(network.dtype, copy=False)

        blocks = table.views(sum(network.sizes), cells=2**18)
        return self._gather_checked(
            table, blocks, standardise, lambda z: finish(network.scores(z).T)
        )

    def summary(self) -> str:
        """The layers, how training ended, and how strongly each feature enters the first layer."""
        self._require_fit()
        sizes = self._fitted_sizes()
        ending = "converged" if self.converged_ else "not converged"
        classes = getattr(self, "classes_", None)
        target = "numbers" if classes is None else f"classes {listing(classes.tolist())}"
        named = f" in {listing(self.target_names_)}" if self.target_names_ else ""
        lines = [
            f"Predicts {target}{named}",
            f"Layers of {', '.join(map(str, sizes))} units; {self.activation_} activation; "
            f"{count_parameters(sizes):,} parameters",
            f"Loss {self.loss_:.6g} after {len(self.loss_curve_)} iterations, {ending}",
        ]
        if self.validation_scores_:
            lines.append(f"Best validation score {self.best_validation_score_:.4f}")
        strengths = np.sqrt(np.square(self.coefs_[0]).mean(axis=1)) * (self.scale_ > 0)
        rows = [["", "mean", "scale", "rms weight"]]
        columns = Design(self._schema).names, self.mean_, self.scale_, strengths
        for name, mean, scale, strength in zip(*columns, strict=True):
            rows.append([name, resolved(mean, scale, 4), f"{scale:.4g}", f"{strength:.4g}"])
        return "\n".join([*lines, "", text_table(rows)])


def _blas_threads(n_jobs: int | None, n_products: int) -> AbstractContextManager[Any]:
    """BLAS's threads for a large layer. On a small one they gain little, and stall when busy."""
    count = thread_count(n_jobs)
    if count == 1 or n_products < _WORTH_THREADS:
        return Workers(1)
    return nullcontext() if n_jobs is None else threadpool_limits(count, "blas")
