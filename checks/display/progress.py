"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def open_progress_bar(task: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a progress bar in the context, and yield a callback that sets the completed count."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    # No refresh thread: it could hold a lock when a worker process is forked.
    progress = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task_id = progress.add_task(task, total=total, completed=done)
    with progress:
        yield lambda completed: progress.update(task_id, completed=completed, refresh=True)
