"""The progress bar behind `verbose=True`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[float], None]


def silent(figure: float) -> None:
    """Report nothing."""


@contextmanager
def counter(
    title: str, verbose: bool, unit: str, total: int | None = None
) -> Iterator[Callable[..., None]]:
    """A function to call with the units just done, and any note to show beside their count."""
    if not verbose:
        yield lambda count, note="": None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, unit=f" {unit}", total=total) as bar:

        def advance(count: int, note: str = "") -> None:
            bar.set_postfix_str(note, refresh=False)
            bar.update(count)

        yield advance


@contextmanager
def progress(title: str, verbose: bool, figure_name: str = "objective") -> Iterator[Report]:
    """A function to call after each step, with a figure to show beside the count."""
    with counter(title, verbose, "steps") as advance:
        yield (lambda figure: advance(1, f"{figure_name} {figure:.10g}")) if verbose else silent
