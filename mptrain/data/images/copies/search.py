"""The search for near copies: signatures name candidates, which are aligned and compared."""

import numpy as np

from mptrain.data.arrays.access import Array, spread
from mptrain.data.arrays.copies import inputs_of
from mptrain.data.dataset import Dataset
from mptrain.data.images.copies import comparison
from mptrain.data.images.copies.groups import connected, without_giants
from mptrain.data.images.copies.neighbours import nearest
from mptrain.data.images.copies.signatures import Signatures
from mptrain.data.images.copies.thumbnails import Thumbnails
from mptrain.runtime.threads import map_blocks

ROUGH_SIDE = 16
FINE_SIDE = 64
# Each photo is aligned with so many others, and compared closely with the best of them.
CANDIDATES = 4
COMPARED = 3
# Photos that have found a copy look again beyond their group, so that a long burst becomes one.
MAX_ROUNDS = 4
ROUGH_PAIRS_AT_ONCE = 512
FINE_PAIRS_AT_ONCE = 16

MAX_ROUGH_MISFIT = 0.06
MAX_DIFFERENCE = 2.0
MAX_GAIN = 3.0
MIN_SHARE_OF_DETAIL = 0.6
# Flat shapes on a plain ground can be made to match by moving and scaling. So in a photo with less
# detail and less texture than this, a copy's things must lie where the photo's do.
PLAIN_DETAIL = 0.35
PLAIN_TEXTURE = 0.75
MAX_PLAIN_MOVE = 0.01
MAX_MISLED_MOVE = 0.05
SLIGHT_GAIN = 1.1
MIN_DETAIL = 0.02
# A copy differs at most this share as much as a rival does: a photo that is like it, but ranks too
# far down to be one more copy. That spares photos that are all alike, as a fixed camera's are.
RIVAL_SHARE = 0.35
NEAR_RIVAL = 24
FAR_RIVAL_SHARE = 0.25
MIN_RIVAL = 4
RIVALS = 4  # Of so many from that rank on, the one counts that aligns best.
RIVALS_LOOKED_AT = 1024
# A pair as alike as this needs only to beat the far rival, so that a burst may be long.
SLIGHT_DIFFERENCE = 0.6
FULL_SHARE_OF_DETAIL = 0.9


class _Photos:
    """The distinct photos of an array, with what is kept in memory of each."""

    def __init__(self, array: Array) -> None:
        self._thumbnails = Thumbnails(array)
        self.digests, small = self._thumbnails.survey(ROUGH_SIDE)
        _, firsts, places = np.unique(self.digests, return_index=True, return_inverse=True)
        # They keep the data's order, so that the result does not depend on the digests.
        self._firsts, ranks = np.unique(firsts, return_inverse=True)
        self.of_rows = ranks[places][self._thumbnails.owners]
        self.digests = self.digests[self._firsts]
        self.small = small[self._firsts]
        self.side = min(FINE_SIDE, self._thumbnails.shortest)
        self.signatures = np.empty((len(self.small), 0), np.float32)

    def __len__(self) -> int:
        return len(self.small)

    def large(self, photos: np.ndarray, side: int) -> np.ndarray:
        return self._thumbnails.of(self._firsts[photos], side)


class NearCopies:
    """Photos that are the same but for size, compression, exposure and a slight crop or shift."""

    def __init__(self, data: Dataset) -> None:
        self.photos = _Photos(inputs_of(data))
        self.signatures = Signatures(self.photos.small)
        self.photos.signatures = self.signatures.of(self.photos.small)

    def numbers(self) -> np.ndarray:
        photos = self.photos
        everyone = np.ones(len(photos), bool)
        asking = everyone
        groups = np.arange(len(photos))
        tried = np.empty(0, np.int64)
        links = np.empty((0, 2), np.int64)
        differences = np.empty(0)
        for _ in range(MAX_ROUNDS):
            pairs = nearest(photos.signatures, asking, everyone, groups, CANDIDATES)
            keys, firsts = np.unique(np.sort(pairs) @ (len(photos), 1), return_index=True)
            pairs = pairs[firsts[~np.isin(keys, tried)]]
            tried = np.union1d(tried, keys)
            found, own_differences = self._copies_among(photos, pairs)
            if not len(found):
                break
            links = np.concatenate([links, found])
            differences = np.concatenate([differences, own_differences])
            groups = connected(len(photos), links)
            asking = np.isin(groups, groups[found[:, 0]])
        return without_giants(groups, links[np.argsort(differences, kind="stable")])[photos.of_rows]

    def has(self, other: Dataset) -> np.ndarray:
        theirs = _Photos(inputs_of(other))
        theirs.signatures = self.signatures.of(theirs.small)
        is_seen = np.isin(theirs.digests, self.photos.digests)
        points = np.concatenate([theirs.signatures, self.photos.signatures])
        asking = np.concatenate([~is_seen, np.zeros(len(self.photos), bool)])
        places = np.arange(len(points))
        pairs = nearest(points, asking, places >= len(theirs), places, CANDIDATES)
        found, _ = self._copies_among(theirs, pairs - (0, len(theirs)))
        is_seen[found[:, 0]] = True
        return is_seen[theirs.of_rows]

    def _copies_among(self, theirs: _Photos, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return those pairs of one of theirs and one of ours that are copies, and differences."""
        warps, misfits = self._aligned(theirs, pairs)
        misfits[~comparison.are_slight(warps)] = 1
        order = np.lexsort((misfits, pairs[:, 0]))
        ranks = np.arange(len(order)) - pairs[order, 0].searchsorted(pairs[order, 0])
        best = order[(ranks < COMPARED) & (misfits[order] < MAX_ROUGH_MISFIT)]
        likeness = self._likeness(theirs, pairs[best], warps[best])
        least = PLAIN_DETAIL * FINE_SIDE / self.photos.side  # Outlines fill more of a small photo.
        is_rich = (likeness.shared > least) | (likeness.texture > PLAIN_TEXTURE)
        is_fixed = likeness.moved < MAX_PLAIN_MOVE
        # Lost highlights mislead the alignment. If it has gained next to nothing, nothing moved.
        unsure = np.flatnonzero(~is_rich & ~is_fixed & (likeness.moved < MAX_MISLED_MOVE))
        unmoved = self._likeness(theirs, pairs[best[unsure]], None).difference
        is_fixed[unsure] = unmoved < SLIGHT_GAIN * likeness.difference[unsure]
        is_fixed &= likeness.shared > MIN_DETAIL
        are_alike = (
            (likeness.difference < MAX_DIFFERENCE)
            & (likeness.gain < MAX_GAIN)
            & (likeness.shared > MIN_SHARE_OF_DETAIL * likeness.detailed)
            & (is_rich | is_fixed)
        )
        pairs = pairs[best[are_alike]]
        differences = likeness.difference[are_alike]
        are_copies = differences < self._limits(theirs, pairs[:, 0], NEAR_RIVAL)
        is_full = likeness.shared > FULL_SHARE_OF_DETAIL * likeness.detailed
        are_slight = ~are_copies & is_full[are_alike] & (differences < SLIGHT_DIFFERENCE)
        far_limits = self._limits(theirs, pairs[are_slight, 0], len(self.photos))
        are_copies[are_slight] = differences[are_slight] < far_limits
        return pairs[are_copies], differences[are_copies]

    def _limits(self, theirs: _Photos, photos: np.ndarray, rank: int) -> np.ndarray:
        """Return how much a copy of each of those photos may differ, by its rivals of that rank."""
        count = len(self.photos)
        if count < MIN_RIVAL + RIVALS or not len(photos):
            return np.full(len(photos), np.inf)
        photos, places = np.unique(photos, return_inverse=True)
        some = spread(count, RIVALS_LOOKED_AT)
        rank = max(MIN_RIVAL, round(min(rank / count, FAR_RIVAL_SHARE) * len(some)))
        known = self.photos.signatures[some]
        halves = np.square(known).sum(1) / 2
        rivals = []
        for part in _parts(photos, ROUGH_PAIRS_AT_ONCE):
            order = np.argsort(halves - theirs.signatures[part] @ known.T, kind="stable")
            rivals.append(some[order[:, rank : rank + RIVALS]])
        pairs = np.stack([np.repeat(photos, RIVALS), np.concatenate(rivals).ravel()], 1)
        warps, misfits = self._aligned(theirs, pairs)
        best = misfits.reshape(-1, RIVALS).argmin(1) + RIVALS * np.arange(len(photos))
        alike = best[misfits[best] < comparison.HOPELESS_MISFIT]
        limits = np.full(len(photos), np.inf)
        differences = self._likeness(theirs, pairs[alike], warps[alike]).difference
        limits[alike // RIVALS] = RIVAL_SHARE * differences
        return limits[places]

    def _aligned(self, theirs: _Photos, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        warps = np.empty((len(pairs), 3, 3), np.float32)
        misfits = np.empty(len(pairs), np.float32)
        for part in _parts(np.arange(len(pairs)), ROUGH_PAIRS_AT_ONCE):
            first, second = pairs[part].T
            small = theirs.small[first], self.photos.small[second]
            warps[part], misfits[part] = comparison.roughly_aligned(*small)
        return warps, misfits

    def _likeness(
        self, theirs: _Photos, pairs: np.ndarray, warps: np.ndarray | None
    ) -> comparison.Likeness:
        side = min(theirs.side, self.photos.side)
        values = np.empty((len(comparison.Likeness._fields), len(pairs)), np.float32)

        def compare(part: np.ndarray) -> None:
            first, second = pairs[part].T
            large = theirs.large(first, side), self.photos.large(second, side)
            values[:, part] = comparison.likeness(*large, None if warps is None else warps[part])

        map_blocks(compare, _parts(np.arange(len(pairs)), FINE_PAIRS_AT_ONCE))
        return comparison.Likeness(*values)


def _parts(values: np.ndarray, size: int) -> list[np.ndarray]:
    return [values[start : start + size] for start in range(0, len(values), size)]
