"""Draws from a posterior, and what they say."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np

from latently._core.arrays import Array, Seed, generator
from latently._core.cached import cached_property
from latently._core.checks import probability, whole_number
from latently._core.errors import ConvergenceWarning, listing, warn
from latently._core.text import text_table, with_spread
from latently.inference import diagnostics

Simulate = Callable[..., Any]
Labels = Sequence[Sequence[Any] | None]

LARGEST_RHAT, FEWEST_EFFECTIVE = 1.05, 100


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws from a posterior, as `gibbs` and every `sample_posterior` return them.

    `mean`, `std`, `interval`, `rhat`, `ess` and `mcse` take a variable's name and return an array
    of its shape. Without a name, they return a dict of every parameter.

    Attributes
    ----------
    draws : dict
        Arrays shaped (chain, draw, ...), under the names that the model's parameters have. A
        parameter that is a list with one array a column, such as `probs`, is such a list here.
    labels : dict
        For some variables, the labels along each axis after the first two, or None for an axis
        that is only counted. For a list, a dict of those by column.
    latent : tuple of str
        The variables with a value a row. Summaries and the check of mixing leave them out.
    simulate : callable or None
        `simulate(values, rng, ...)` draws new data, given one draw.
    acceptance : dict
        For each `Metropolis` block, the share of proposals that each chain accepted.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> posterior = lt.Posterior({"x": np.random.default_rng(0).normal(5, 1, (4, 1000))})
    >>> np.round(posterior.interval("x", 0.95)), posterior.converged
    (array([3., 7.]), True)
    """

    draws: dict[str, Any]
    _: KW_ONLY
    labels: Mapping[str, Any] = field(default_factory=dict)
    latent: Collection[str] = ()
    simulate: Simulate | None = None
    acceptance: Mapping[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        shapes = {name: np.shape(values) for name, values, _ in self.arrays(self.draws)}
        leading = {shape[:2] for shape in shapes.values()}
        if len(leading) != 1 or len(min(leading)) < 2 or 0 in min(leading):
            raise ValueError(f"Every variable must be shaped (chain, draw, ...); got {shapes}.")

    def __repr__(self) -> str:
        return f"Posterior({self.n_chains} chains of {self.n_draws} draws: {listing(self.draws)})"

    @property
    def n_chains(self) -> int:
        return len(next(self.arrays(self.draws))[1])

    @property
    def n_draws(self) -> int:
        """The draws in each chain."""
        return next(self.arrays(self.draws))[1].shape[1]

    def mean(self, name: str | None = None) -> Any:
        """The posterior mean."""
        return self._apply(lambda values: values.mean(axis=(0, 1)), name)

    def std(self, name: str | None = None) -> Any:
        """The posterior standard deviation."""
        return self._apply(_std, name)

    def interval(self, name: str | None = None, level: float = 0.95) -> Any:
        """The lower and upper ends of the central interval that has this probability."""
        if isinstance(name, Real):
            name, level = None, name
        return self._apply(lambda values: tuple(central_interval(values, level)), name)

    def rhat(self, name: str | None = None) -> Any:
        """Rank-normalised split R-hat: near 1 if the chains agree, and NaN for a constant."""
        return self._apply(diagnostics.rhat, name)

    def ess(self, name: str | None = None, *, tail: bool = False) -> Any:
        """The effective sample size, for the bulk or for the 5% and 95% quantiles."""
        return self._apply(diagnostics.ess_tail if tail else diagnostics.ess_bulk, name)

    def mcse(self, name: str | None = None) -> Any:
        """The Monte Carlo standard error of `mean`."""
        return self._apply(diagnostics.mcse, name)

    @cached_property
    def unmixed(self) -> dict[str, str]:
        """The cells whose chains have not mixed, the worst first, each with the sign of it."""
        names, draws = self.cells()
        rhats, sizes = diagnostics.rhat_and_ess(draws)
        enough = min(FEWEST_EFFECTIVE, self.n_chains * self.n_draws / 4)
        failing = np.flatnonzero((rhats > LARGEST_RHAT) | (sizes < enough))
        broken = np.flatnonzero(~np.isfinite(draws).all(axis=(0, 1)))
        stuck = [name for name, rates in self.acceptance.items() if not rates.all()]
        return (
            {names[cell]: "draws that are not finite" for cell in broken}
            | dict.fromkeys(stuck, "a chain that accepted no proposal")
            | {
                names[cell]: f"R-hat {rhats[cell]:.3g} and {sizes[cell]:.0f} effective draws"
                for cell in failing[np.argsort(-rhats[failing])]
            }
        )

    @property
    def converged(self) -> bool:
        """Whether every R-hat is at most 1.05, with 100 effective draws or a quarter of all."""
        return self.n_draws >= diagnostics.FEWEST_DRAWS and not self.unmixed

    def checked(self, advice: str = "Take more draws.") -> Self:
        """This posterior, after a warning if its chains have not mixed."""
        if self.unmixed:
            warn(f"{self._verdict()} {advice}", ConvergenceWarning)
        return self

    def to_frame(self, names: Sequence[str] | None = None, level: float = 0.95) -> Any:
        """A pandas frame of the estimates and diagnostics, with a row for each cell."""
        import pandas as pd

        cells, draws = self.cells(names)
        return pd.DataFrame(_figures(draws, level), index=cells)

    def summary(
        self, names: Sequence[str] | None = None, level: float = 0.95, max_rows: int = 60
    ) -> str:
        """A readable table of these variables, or of all, and whether the chains have mixed."""
        cells, draws = self.cells(names)
        figures = _figures(draws[..., : whole_number("max_rows", max_rows)], level)
        rows = [["", "mean ± sd", f"{100 * level:g}% from", "to", "ESS", "R-hat"]]
        for cell, mean, std, lower, upper, _, bulk, _, rhat in zip(
            cells, *figures.values(), strict=False
        ):
            ends = [_to_precision(end, std).partition(" ")[0] for end in (lower, upper)]
            checks = ["", ""] if np.isnan(rhat) else [f"{bulk:.0f}", f"{rhat:.3f}"]
            rows.append([cell, _to_precision(mean, std), *ends, *checks])
        rest = [f"... and {len(cells) - max_rows:,} more in to_frame()."] * (len(cells) > max_rows)
        return "\n".join([text_table(rows), *rest, self._verdict()])

    def to_arviz(self) -> Any:
        """The draws as ArviZ holds them. A list becomes one variable a column."""
        try:
            import arviz
        except ImportError as error:
            raise ImportError("to_arviz needs ArviZ: pip install 'latently[arviz]'.") from error
        values, dims, coords = {}, {}, dict[str, list[Any]]()
        for name, draws, labels in self.arrays(self.draws):
            values[name] = draws
            dims[name] = [f"{name}_dim_{axis}" for axis in range(len(labels))]
            coords |= {dim: list(along) for dim, along in zip(dims[name], labels, strict=True)}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(values, dims=dims, coords=coords)
        return arviz.from_dict({"posterior": values}, dims=dims, coords=coords)

    def sample_predictive(
        self, *args: Any, n_draws: int = 100, random_state: Seed = None, **options: Any
    ) -> Any:
        """Sets of new data, each simulated from its own posterior draw.

        The other arguments are the model's, such as how many rows a set has. Arrays come stacked,
        (n_draws, ...), and frames in a list.
        """
        if self.simulate is None:
            raise ValueError("This posterior has no model of the data. Give gibbs a simulate=.")
        rng, total = generator(random_state), self.n_chains * self.n_draws
        picks = np.resize(rng.permutation(total), whole_number("n_draws", n_draws))
        sets = [
            self.simulate(self.draw(*divmod(int(pick), self.n_draws)), rng, *args, **options)
            for pick in picks
        ]
        is_numeric = all(isinstance(one, np.ndarray | Real) for one in sets)
        return np.array(sets) if is_numeric and len(set(map(np.shape, sets))) == 1 else sets

    def draw(self, chain: int, index: int) -> dict[str, Any]:
        """One draw of every variable."""
        return {name: self._apply(lambda values: values[chain, index], name) for name in self.draws}

    def arrays(self, names: Collection[str] | None = None) -> Iterator[tuple[str, Array, Any]]:
        """Each variable's name, draws and labels by axis. A list gives one of those a column."""
        for name in self._names(names):
            draws, labels = self.draws[name], self.labels.get(name)
            if isinstance(draws, list):
                by_column = labels or dict.fromkeys(range(len(draws)))
                for part, (column, own) in zip(draws, by_column.items(), strict=True):
                    yield f"{name}[{column}]", part, _axes(part, own)
            else:
                yield name, draws, _axes(draws, labels)

    def cells(self, names: Collection[str] | None = None) -> tuple[list[str], Array]:
        """The name of each number in these variables, and their draws, (chain, draw, cell)."""
        cells, parts = [], [np.empty((self.n_chains, self.n_draws, 0))]
        for name, draws, labels in self.arrays(names):
            places = (", ".join(map(str, place)) for place in itertools.product(*labels))
            cells += [f"{name}[{place}]" if labels else name for place in places]
            parts.append(draws.reshape(*draws.shape[:2], -1))
        return cells, np.concatenate(parts, axis=2)

    def _names(self, names: Collection[str] | None) -> list[str]:
        if names is None:
            return [name for name in self.draws if name not in self.latent]
        names = [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in names if name not in self.draws]:
            raise ValueError(f"There are draws of {listing(self.draws)}, not {listing(unknown)}.")
        return names

    def _apply(self, function: Callable[[Array], Any], name: str | None) -> Any:
        if name is None:
            return {name: self._apply(function, name) for name in self._names(None)}
        draws = self.draws[self._names(name)[0]]
        return [function(part) for part in draws] if isinstance(draws, list) else function(draws)

    def _verdict(self) -> str:
        size = f"{self.n_chains} chain{'s' * (self.n_chains > 1)} of {self.n_draws:,} draws"
        if not self.unmixed:
            return f"{size}: {'mixed' if self.converged else 'too few to check'}."
        (worst, sign), others = next(iter(self.unmixed.items())), len(self.unmixed) - 1
        more = f", and {others:,} more fall short" if others else ""
        return f"The chains have not mixed: after {size}, {worst} has {sign}{more}."


def central_interval(draws: Array, level: float) -> Array:
    """The ends of the central interval of draws (chain, draw, ...), shaped (2, ...)."""
    level = probability("level", level)
    return np.quantile(1.0 * draws, [(1 - level) / 2, (1 + level) / 2], axis=(0, 1))


def _std(draws: Array) -> Array:
    scaled, units = diagnostics.unit_free(draws, (0, 1))
    return units * scaled.std(axis=(0, 1))


def _axes(draws: Array, labels: Labels | None) -> list[Sequence[Any]]:
    sizes = np.shape(draws)[2:]
    pairs = zip(sizes, labels or [None] * len(sizes), strict=True)
    return [range(size) if along is None else along for size, along in pairs]


def _figures(draws: Array, level: float) -> dict[str, Array]:
    lower, upper = central_interval(draws, level)
    return {
        "mean": draws.mean(axis=(0, 1)),
        "std": _std(draws),
        "lower": lower,
        "upper": upper,
        "mcse": diagnostics.mcse(draws),
        "ess_bulk": diagnostics.ess_bulk(draws),
        "ess_tail": diagnostics.ess_tail(draws),
        "r_hat": diagnostics.rhat(draws),
    }


def _to_precision(value: float, spread: float) -> str:
    is_known = np.isfinite(value) and 0 < spread < np.inf
    return with_spread(value, spread, spread) if is_known else f"{value:.6g}"
