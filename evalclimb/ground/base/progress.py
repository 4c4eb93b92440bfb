"""Progress bars. They stay silent unless the command line shows them.

Messages go to the `evalclimb` logger.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich import progress as bars
from rich.console import Console

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)
_bars = bars.Progress(
    bars.TextColumn("{task.description}", markup=False),
    bars.BarColumn(),
    bars.MofNCompleteColumn(),
    bars.TimeRemainingColumn(),
    console=stderr,
    transient=True,
    refresh_per_second=4,
)


@contextmanager
def showing() -> Iterator[None]:
    if stderr.is_terminal:
        with _bars:
            yield
    else:
        yield


@contextmanager
def track(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances a bar by a count."""
    bar = _bars.add_task(label, total=total)

    def advance(count: int) -> None:
        with suppress(KeyError):  # a download or a cancelled trial can report after the end
            _bars.advance(bar, count)

    try:
        yield advance
    finally:
        _bars.remove_task(bar)
