"""The record of the samples that a model has learnt, so that no later run is scored on them."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

# Of more samples than this, the record keeps those with the lowest hashes.
MAX_SAMPLES = 2**17
HIGHEST_HASH = 2**32 - 1
# In place of the member of a bagged model that has left a sample out.
NO_MEMBER = 255
NEW = -1
UNRECORDED = -2


class Learnt(Struct, frozen=True, forbid_unknown_fields=True):
    hashes: bytes = b""  # Rising uint32, little-endian.
    members: bytes = b""  # For each hash, the member that has not learnt the sample.
    limit: Annotated[int, Meta(ge=0, le=HIGHEST_HASH)] = HIGHEST_HASH  # Higher hashes are not kept.
    is_complete: bool = True  # False if the model has also learnt samples that nothing is known of.
    columns: tuple[str, ...] = ()  # Of a table: those that the hashes cover.

    def __post_init__(self) -> None:
        if len(self.hashes) != 4 * len(self.members):
            raise ValueError("a record of samples needs a member for each hash")

    def members_of(self, hashes: np.ndarray) -> np.ndarray:
        """For each sample the member that has left it out, or NO_MEMBER, NEW or UNRECORDED."""
        found = np.where(hashes > self.limit, UNRECORDED, NEW)
        known = np.frombuffer(self.hashes, "<u4")
        if len(known):
            places = np.searchsorted(known, hashes).clip(max=len(known) - 1)
            is_known = known[places] == hashes
            found[is_known] = np.frombuffer(self.members, np.uint8)[places[is_known]]
        return found

    def extended(self, hashes: np.ndarray, members: np.ndarray) -> "Learnt":
        """The record after those samples have been learnt too."""
        hashes = np.concatenate([np.frombuffer(self.hashes, "<u4"), hashes]).astype(np.uint64)
        members = np.concatenate([np.frombuffer(self.members, np.uint8), members.astype(np.uint8)])
        pairs = np.sort((hashes << np.uint64(8) | members)[hashes <= self.limit])
        hashes = pairs >> np.uint64(8)
        firsts = np.flatnonzero(np.diff(hashes.astype(np.int64), prepend=-1))
        lasts = np.flatnonzero(np.diff(hashes.astype(np.int64), append=-1))
        # What one member has left out at one time, and another later, both have learnt.
        members = np.where(pairs[firsts] == pairs[lasts], pairs[firsts].astype(np.uint8), NO_MEMBER)
        kept = hashes[firsts[:MAX_SAMPLES]]
        return Learnt(
            kept.astype("<u4").tobytes(),
            members[:MAX_SAMPLES].astype(np.uint8).tobytes(),
            int(kept[-1]) if len(firsts) > MAX_SAMPLES else self.limit,
            self.is_complete,
            self.columns,
        )


UNKNOWN = Learnt(is_complete=False)
