"""The progress bar of every command, and a way to keep the log quiet."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

log = logging.getLogger("mptrain")


@contextmanager
def silence() -> Iterator[None]:
    """Hides all of the log but its errors."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


class ProgressBar:
    """A bar on stderr, drawn from the first `show` on, if that is a terminal and the log is on.

    Lines of the log appear above it. `scaled` abbreviates counts, as in 1.2M.
    """

    def __init__(self, unit: str, title: str | None = None, scaled: bool = True) -> None:
        self.visible = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self._style = {"unit": unit, "desc": title, "unit_scale": scaled}
        self._bar: Any = None
        self._open = ExitStack()

    def show(self, done: int, total: int | None, remark: str | None = None) -> None:
        """Move the bar. The first call's `done` counts as earlier work, and not in the rate."""
        if not self.visible:
            return
        if self._bar is None:
            from tqdm import tqdm
            from tqdm.contrib.logging import logging_redirect_tqdm

            self._open.enter_context(logging_redirect_tqdm([log]))
            style: dict[str, Any] = self._style | {"leave": False, "dynamic_ncols": True}
            bar = tqdm(initial=done, total=total, miniters=1, **style)
            self._bar = self._open.enter_context(bar)
        if remark is not None:
            self._bar.set_postfix_str(" ".join(remark.split()), refresh=False)
        self._bar.update(done - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.close()
