"""A progress bar on stderr, for a job that is on a terminal and turns out to take a while."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_PATIENCE_S = 0.2


@contextmanager
def progress(verb: str, total_bytes: int | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each count of bytes done."""
    show_at_s = time.monotonic() + _PATIENCE_S if sys.stderr.isatty() else float("inf")
    done, show = 0, None

    with ExitStack() as stack:

        def advance(size: int) -> None:
            nonlocal done, show
            done += size
            if show is None and time.monotonic() >= show_at_s:
                show = _start(stack, verb, total_bytes)
            if show:
                show(done)

        yield advance


def _start(stack: ExitStack, verb: str, total_bytes: int | None) -> Callable[[int], None]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.BarColumn(),
        bars.DownloadColumn(binary_units=True),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    bar = bars.Progress(verb, *columns, console=console, transient=True, redirect_stdout=False)
    task = stack.enter_context(bar).add_task(verb, total=total_bytes)
    return lambda done: bar.update(task, completed=done)
