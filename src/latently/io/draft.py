"""A network as a file is read: each part is checked as it comes, and faults get their line."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from latently._core.arrays import Array
from latently._core.errors import listing
from latently.bayesnet.graph import CycleError, check_table_size
from latently.bayesnet.labels import checked_labels
from latently.bayesnet.network import Network, RowError
from latently.io.text import FormatError, Passage, at_line


class Family(NamedTuple):
    """A variable whose table is being read."""

    name: Hashable
    parents: list[Any]
    shape: tuple[int, ...]
    line: int


class Draft:
    """Declare every variable, then give each its family and its table, and then `build`."""

    def __init__(self) -> None:
        self.states: dict[Hashable, Sequence[Any]] = {}
        self._declared_at: dict[Hashable, int] = {}
        self._families: dict[Hashable, Family] = {}
        self._tables: dict[Hashable, Array] = {}
        self._line_of_row: dict[Hashable, Callable[[int], int]] = {}
        self._n_cells = 0

    def declare(self, name: Hashable, labels: Any, line: int) -> None:
        """Add a variable."""
        if name in self.states:
            raise FormatError(line, f"{name!r} was declared on line {self._declared_at[name]} too.")
        self.states[name] = at_line(line, checked_labels, name, labels)
        self._declared_at[name] = line

    def family(self, name: Hashable, parents: list[Any], line: int) -> Family:
        """Start a variable's table."""
        try:
            shape = tuple([len(self.states[member]) for member in (*parents, name)])
        except KeyError as error:
            known = listing(self.states) or "none"
            raise FormatError(
                line, f"{error} is not declared. The variables are {known}."
            ) from None
        if name in self._families:
            raise FormatError(
                line, f"{name!r} has a table on line {self._families[name].line} too."
            )
        if len(set(parents)) < len(parents):
            raise FormatError(line, f"{name!r} has the same parent twice.")
        self._n_cells = at_line(line, check_table_size, name, shape, self._n_cells)
        self._families[name] = Family(name, parents, shape, line)
        return self._families[name]

    def fill(self, family: Family, cells: Array, line_of_row: Callable[[int], int] | None) -> None:
        """Finish a table, whose last parent is fastest but for the variable itself."""
        self._tables[family.name] = cells.reshape(family.shape)
        self._line_of_row[family.name] = line_of_row or (lambda _: family.line)

    def fill_from(self, family: Family, passage: Passage) -> None:
        """The same, from numbers in that order."""
        cells = counted_numbers(family, passage, math.prod(family.shape))
        self.fill(family, cells, lambda row: passage.line_of_word(row * family.shape[-1]))

    def build(self) -> Network:
        """The network, if it is whole and sound."""
        if not self.states:
            raise FormatError(1, "The file declares no variable.")
        for name, line in self._declared_at.items():
            if name not in self._tables:
                raise FormatError(line, f"{name!r} has no table.")
        parents = {name: family.parents for name, family in self._families.items()}
        try:
            return Network.from_params(self.states, parents, self._tables)
        except RowError as error:
            raise FormatError(self._line_of_row[error.variable](error.row), str(error)) from None
        except CycleError as error:
            line = max(self._families[name].line for name in error.names)
            raise FormatError(line, str(error)) from None


def counted_numbers(family: Family, passage: Passage, count: int) -> Array:
    """The numbers of a table, of which there must be so many."""
    cells = passage.numbers()
    if len(cells) != count:
        problem = f"{family.name!r} needs {count:,} numbers here, but there are {len(cells):,}."
        raise FormatError(passage.line, problem)
    return cells


def unsupported(line: int, name: str, kind: str) -> FormatError:
    """The refusal of a node that a network of discrete chance variables cannot hold."""
    return FormatError(line, f"{name!r} is a {kind} node. Only discrete chance nodes are read.")
