"""A regression's rows as each solver needs them, and the checks of the settings that shape them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from latently._core.arrays import Array, everywhere
from latently._core.cached import cached_property
from latently._core.checks import fits_in_memory, one_of
from latently._core.columns import Columns
from latently._core.devices import as_float64, is_on_device, namespace, to_host
from latently._core.partitioned.table import PartitionedTable
from latently._core.schema import Schema
from latently._core.table import Block, Table
from latently.gp.copies import counted
from latently.gp.dense import dense_evidence
from latently.gp.inducing import NoiseEvidence, Reader, inducing_evidence
from latently.gp.inputs import DatedPartitions
from latently.gp.kernels import Kernel
from latently.gp.markov import Line, is_markov, markov_evidence
from latently.gp.solver import Objective, Rows, is_by_row

_MOST_POOLED_ROWS = 10_000


@dataclass(frozen=True)
class Training:
    """The table's targets are y less any mean function."""

    table: Table
    reader: Reader
    solver: str
    n_jobs: int | None
    frees_kernel: bool = True

    @cached_property
    def rows(self) -> Rows:
        """Every row at once, wherever the table lies. The inducing solver never asks for this."""
        return self.reader(all_rows(self.table))

    def objective(self, points: Array | None = None) -> Objective:
        """The evidence as a function of the hyperparameters. `points` are the inducing ones."""
        if points is not None and not self.frees_kernel:
            return NoiseEvidence(self.table, self.reader, points, self.n_jobs)
        if points is not None:
            return partial(inducing_evidence, self.table, self.reader, points, self.n_jobs)
        if self.solver == "dense":
            plain = partial(dense_evidence, self.rows, self.n_jobs)
        else:
            plain = partial(markov_evidence, Line(self.rows))
        return counted(plain, self.table.weights, len(self.reader.scales))


def all_rows(table: Table) -> Block:
    """A copy of the whole table, as one block on the table's own device."""
    blocks = list(table.views())
    xp = namespace(blocks[0].X)
    y = None if blocks[0].y is None else xp.concat([block.y for block in blocks])
    return Block(xp.concat([block.X for block in blocks]), None, slice(0, len(table)), y)


def pool(table: Table, solver: str, rng: np.random.Generator) -> tuple[Block, Array]:
    """The rows on the host from which a fit takes its starts, and their places."""
    places = np.arange(min(len(table), _MOST_POOLED_ROWS) if solver == "inducing" else len(table))
    if len(places) < len(table):
        places = np.sort(rng.choice(len(table), len(places), replace=False))
    return (table.take(places) if solver == "inducing" else table).as_block(), places


def choose_solver(solver: str, inducing_points: Any, kernel: Kernel, width: int, X: Columns) -> str:
    """The solver that the settings ask for, which must be able to do the work."""
    one_of("solver", solver, ("auto", "dense", "inducing", "state_space"))
    if solver == "auto":
        solver = "dense" if inducing_points is None else "inducing"
    if solver != "inducing" and inducing_points is not None:
        raise ValueError(f"inducing_points has no use with solver={solver!r}.")
    refuse_partitions(X, solver)
    is_on_a_line = width == 1 and is_markov(kernel)
    if solver == "state_space" and not is_on_a_line:
        raise ValueError(
            'solver="state_space" needs one numeric input, and a Matern kernel or a sum of them; '
            f"got {width} input(s) and {kernel!r}."
        )
    if solver == "state_space":
        refuse_device(X.data)
    if solver == "dense" and not X.is_on_device:
        refuse_too_many_rows(X.n_rows, is_on_a_line)
    return solver


def refuse_too_many_rows(n_rows: int, is_on_a_line: bool = False) -> None:
    """Refuse a dense fit that memory cannot hold, and name the solvers that could do it."""
    advice = 'solver="inducing" approximates it in little memory.'
    if is_on_a_line:
        advice = f'solver="state_space" is exact here, and linear in the rows; {advice}'
    fits_in_memory(2 * n_rows**2, f"An exact Gaussian process on {n_rows:,} rows", advice)


def refuse_partitions(X: Columns, solver: str) -> None:
    """Only the inducing solver can do with sums over the rows."""
    if isinstance(X, DatedPartitions) and solver != "inducing":
        raise TypeError(
            f"solver={solver!r} needs all the rows in memory, and cannot take Chunks or a Dask "
            'collection. solver="inducing" can, and approximates it.'
        )


def refuse_device(X: Any) -> None:
    """The Kalman recursions are compiled loops."""
    if is_on_device(X):
        raise TypeError('solver="state_space" runs on the CPU only. Copy X to the host first.')


def check_noise(setting: Any, n_rows: int, solver: str) -> float | Array | None:
    """None, one variance, or a copy of the variance of each row."""
    if setting is None:
        return None
    if type(setting) is float and 0 < setting < np.inf:
        return setting
    noise = np.array(to_host(setting))
    if noise.dtype.kind not in "fiu" or noise.shape not in ((), (n_rows,)):
        found = f"shape {noise.shape}" if noise.ndim else repr(setting)
        raise ValueError(
            f"noise_variance must be None, a number, or one for each of the {n_rows} rows; "
            f"got {found}."
        )
    if not np.all((noise >= 0) & (noise < np.inf)):
        raise ValueError("noise_variance must be finite and not negative.")
    if solver == "inducing" and not noise.all():
        raise ValueError("With inducing points, noise_variance must be above 0.")
    return noise.astype(np.float64) if noise.ndim else float(noise)


def with_noise(table: Table, noise: Any, solver: str) -> Table:
    """The inducing solver meets noise by row in its blocks, as their weights."""
    if is_by_row(noise) and table.weights is not None:
        raise ValueError(
            "sample_weight cannot go with a noise_variance by row. Divide that by the weights."
        )
    if solver != "inducing" or not is_by_row(noise):
        return table
    precisions = [1 / noise[rows] for rows in table.part_rows]
    return _changed(table, lambda part, own: replace(part, weights=own), precisions)


def noise_by_weight(noise: Any, table: Table, solver: str) -> Any:
    """The noise as a fit keeps it. Rows that are kept with weights have it divided by those."""
    if solver == "inducing" or table.weights is None or (table.weights == 1).all():
        return noise
    return noise / table.weights if noise else noise


def constant_mean(setting: Any, n_outputs: int) -> Array | None:
    """Each output's held mean: zero under a mean function, and None if it is fitted."""
    if setting is None:
        return None
    mean = np.array(0.0 if callable(setting) else setting)
    if (
        mean.dtype.kind not in "fiu"
        or mean.shape not in ((), (n_outputs,))
        or not everywhere(np.isfinite(mean))
    ):
        raise ValueError(f"mean must be None, a number, or a function of X; got {setting!r}.")
    return np.full(n_outputs, mean, np.float64)


def mean_function(setting: Any, X: Columns, schema: Schema, n_outputs: int) -> Array | None:
    """The mean function's values, (n, outputs), if there is such a function."""
    if not callable(setting):
        return None
    values = np.array(to_host(setting(_as_fitted(X, schema))), np.float64)
    if values.shape not in ((), (X.n_rows,), (X.n_rows, 1), (X.n_rows, n_outputs)):
        raise ValueError(
            f"The mean function must give a value for each of the {X.n_rows} rows; it gave the "
            f"shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError("The mean function gave a value that is not finite.")
    return np.full((X.n_rows, n_outputs), values[:, None] if values.ndim == 1 else values)


def _as_fitted(X: Columns, schema: Schema) -> Any:
    """A frame with its columns in the fit's order, or a 2-D array, of float64 if it is numbers."""
    if X.frame is None:
        assert X.array is not None
        is_numbers = X.is_on_device or X.array.dtype.kind in "fiub"
        return as_float64(X.array) if is_numbers else X.array
    known = (name for name in schema.input_names if schema.library and name in X.names)
    order = tuple(dict.fromkeys([*known, *X.names]))
    if order == X.names:
        return X.data
    return X.frame.portable[:, list(map(X.names.index, order))].to_native()


def less_mean(table: Table, setting: Any, X: Columns) -> tuple[Table, Array | None]:
    """The rows that have weight, less any mean function, and in memory, that function's values."""
    if not callable(setting):
        return table.without_weightless(), None

    def lessened(part: Table, piece: dict[str, Any]) -> Table:
        return less_mean(part, setting, Columns(piece["X"]))[0]

    if isinstance(X, DatedPartitions):
        return _changed(table, lessened, X.pieces), None
    assert table.targets is not None
    means = mean_function(setting, X, table.schema, table.targets.shape[1])
    assert means is not None
    lessened_rows = replace(table, targets=table.targets - means).without_weightless()
    return lessened_rows, means[table.row_weights > 0]


def _changed(table: Table, change: Callable[[Table, Any], Table], each: Any) -> Table:
    """`Table.changed`, where every part has an argument of its own."""
    if not isinstance(table, PartitionedTable):
        return change(table, *each)
    parts = table.parts.map(change, each).keep(8 * len(table) * len(table.schema.names))
    return PartitionedTable.of(table.schema, parts)
