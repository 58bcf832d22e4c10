"""A training run's progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mptrain.runtime.progress import ProgressBar


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int | None, float | None], None] | None]:
    """Gives a `Hooks.on_progress`, or None if stderr is no terminal or the log is off."""
    with ProgressBar(" samples") as bar:

        def show(done: int, total: int | None, error: float | None) -> None:
            bar.show(done, total, None if error is None else f"error {error:.4g}")

        yield show if bar.visible else None
