"""Makes the next item of an iterator on another core, while the caller works on the last."""

import itertools
from collections.abc import Iterator
from typing import TypeVar

from mptrain.runtime.cpus import usable_cores

Item = TypeVar("Item")


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items. Closing it waits for the one that is being made, so none may block."""
    if usable_cores() < 2:
        yield from items
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(list, itertools.islice(items, 1))
        while made := coming.result():
            coming = thread.submit(list, itertools.islice(items, 1))
            yield made.pop()
