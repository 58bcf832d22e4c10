"""A run's progress bar."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

log = logging.getLogger("mptrain")


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int | None, float | None], None] | None]:
    """Gives a `Hooks.on_progress`, or None if stderr is no terminal or the log is off."""
    if not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO)):
        yield None
        return
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    bars: list[tqdm] = []
    with ExitStack() as stack:

        def show(done: int, total: int | None, error: float | None) -> None:
            if not bars:
                stack.enter_context(logging_redirect_tqdm([log]))
                style = {"unit": " samples", "unit_scale": True, "dynamic_ncols": True}
                bar = tqdm(initial=done, total=total, leave=False, miniters=1, **style)  # type: ignore[call-overload]
                bars.append(stack.enter_context(bar))
            if error is not None:
                bars[0].set_postfix_str(f"error {error:.4g}", refresh=False)
            bars[0].update(done - bars[0].n)

        yield show
