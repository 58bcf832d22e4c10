"""One rank's share of a model whose table is split across machines."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from mptrain.errors import InputError
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.online.model.state import Model
from mptrain.runtime.integers import bits_for
from mptrain.runtime.ranks import Ranks


class SplitModel(Model):
    """Each rank holds one range of the slots. All that is not in the table is the same on all."""

    def __init__(self, hyperparameters: Hyperparameters, shared: bool, ranks: Ranks) -> None:
        # A feature's classes stay on one rank.
        shift = bits_for(hyperparameters.feature_slots)
        features = 2**hyperparameters.bit_precision >> shift
        if features < ranks.size:
            raise InputError(f"the table is too small to split among {ranks.size} ranks: raise -b")
        start, stop = (features * edge // ranks.size for edge in (ranks.rank, ranks.rank + 1))
        super().__init__(hyperparameters, shared, range(start << shift, stop << shift))
        self.ranks = ranks

    @contextmanager
    def collected(self) -> Iterator[None]:
        """Have the other ranks send their rows whenever rank 0 asks, until it leaves the block."""
        if self.ranks.rank:
            while (request := self.ranks.first(None)) is not None:
                for _ in self._rows_of_all(*request):
                    pass
        yield
        if self.ranks.rank == 0:
            self.ranks.first(None)

    def rows(
        self, weights_only: bool, with_blanks: bool = False
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows of all ranks, in order. They must be read to their end."""
        self.ranks.first((weights_only, with_blanks))
        return self._rows_of_all(weights_only, with_blanks)

    def _rows_of_all(
        self, weights_only: bool, with_blanks: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        own = super().rows(weights_only, with_blanks)
        for sender in range(self.ranks.size):
            sends = sender == self.ranks.rank
            while block := self.ranks.gather(next(own, None) if sends else None)[sender]:
                yield block
