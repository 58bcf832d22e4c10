"""Which samples are held out for validation."""

from typing import Literal, NamedTuple

import numpy as np

from mptrain.errors import InputError

SplitKind = Literal["random", "copies", "groups", "time"]
# Rows along a date count as so many stretches, since neighbours err alike.
TIME_UNITS = 8
# A warm start trains on at least half of the samples that are new to it.
MAX_UNLEARNT_SHARE = 0.5


def table_share(rows: int) -> float:
    """Return the share that a table holds out unless it is told otherwise."""
    return 0.2 if rows < 10_000 else 0.1


def held_out(count: int, classes: np.ndarray | None, share: float, seed: int) -> np.ndarray:
    """Return a mask of that share of the samples and of each class; none is held out whole."""
    held = np.zeros(count, bool)
    if not share:
        return held
    order = np.random.default_rng(seed).permutation(count)
    if classes is not None:
        # NumPy sorts the narrowest whole numbers fastest.
        numbers = classes.astype(np.min_scalar_type(classes.max()))[order]
        by_class = np.argsort(numbers, kind="stable")
        # The first of each class stays behind.
        sizes = np.bincount(numbers)
        order = np.delete(order[by_class], (np.cumsum(sizes) - sizes)[sizes > 0])
    wanted = max(1, round(share * count))
    if wanted > min(len(order), count - 1):
        raise InputError(
            f"holding out {share:.0%} of {count:,} leaves too little to train on: "
            "give a lower --val-split, or 0"
        )
    # The middles of `wanted` equal stretches, so that each class gives its share.
    middles = (2 * np.arange(wanted) + 1) * len(order) // (2 * wanted)
    held[order[middles]] = True
    return held


def held_out_groups(groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Return a mask of the samples in that share of the groups, which are numbered from 0."""
    return held_out(int(groups.max()) + 1, None, share, seed)[groups]


class Splitter(NamedTuple):
    """What decides on which side of a split each sample lies."""

    rows: np.ndarray  # Their places in the file.
    classes: np.ndarray | None = None
    groups: np.ndarray | None = None  # Samples with one number stay on one side.
    times: np.ndarray | None = None
    copies: np.ndarray | None = None  # A number that only a sample's copies share, if any has one.
    kind: SplitKind = "random"
    column: str | None = None  # The one that has the groups or the times.
    reason: str = "random samples, as nothing shows that they depend on each other"
    # Whether groups are dealt by their rarest class. Stored runs' were not, and must resume.
    evens_classes: bool = False
    keys: np.ndarray | None = None  # Of a table: 64 bits for each row, from its cells alone.
    # Of a warm start: the samples that the earlier model has learnt, with their groups, and with
    # times all up to the latest of them. They are never held out.
    learnt: np.ndarray | None = None
    spent: np.ndarray | None = None  # Of a bagged one: those that every member may have learnt.

    def among(self, places: np.ndarray) -> "Splitter":
        """The splitter of those samples alone."""
        fields = self._asdict().items()
        some = self._replace(**{k: v[places] for k, v in fields if isinstance(v, np.ndarray)})
        if some.groups is None:
            return some
        return some._replace(groups=np.unique(some.groups, return_inverse=True)[1])

    def units(self) -> np.ndarray:
        """A number from 0 for each sample, which those share whose errors are not independent."""
        if self.times is not None:
            earlier = np.searchsorted(np.sort(self.times), self.times)
            return np.unique(earlier * TIME_UNITS // len(self.rows), return_inverse=True)[1]
        return np.arange(len(self.rows)) if self.groups is None else self.groups

    def held_out(self, share: float, seed: int) -> np.ndarray:
        if self.learnt is not None:
            return self._held_out_unlearnt(self.learnt, share, seed)
        if self.times is not None:
            return _latest(self.times, share)
        if self.groups is not None and self.evens_classes:
            return self._held_out_evenly(self.groups, share, seed)
        if self.groups is not None:
            return held_out_groups(self.groups, share, seed)
        return held_out(len(self.rows), self.classes, share, seed)

    def _held_out_unlearnt(self, learnt: np.ndarray, share: float, seed: int) -> np.ndarray:
        """Return the usual mask if it has no learnt sample, and else one drawn among the rest."""
        usual = self._replace(learnt=None).held_out(share, seed)
        if self.times is not None or not (usual & learnt).any():
            return usual & ~learnt
        held = np.zeros(len(learnt), bool)
        places = np.flatnonzero(~learnt)
        new = self.among(places)._replace(learnt=None)
        if not len(places) or new.units().max() < 1:
            return held
        # Each class keeps a sample, which few samples of many classes cannot afford.
        if new.classes is not None and 2 * len(np.unique(new.classes)) >= len(places):
            new = new._replace(classes=None)
        held[places] = new.held_out(
            min(share * len(learnt) / len(places), MAX_UNLEARNT_SHARE), seed
        )
        return held

    def dealt(self, seed: int) -> np.ndarray:
        """Return a number for each row, which its group shares. The groups are counted off class by
        class and by size, so the remainders of these numbers make even folds of any count."""
        groups = np.arange(len(self.rows)) if self.groups is None else self.groups
        sizes = np.bincount(groups)
        order = np.random.default_rng(seed).permutation(len(sizes))
        if self.groups is not None:
            order = order[np.argsort(-sizes[order], kind="stable")]
        if self.classes is not None:
            of_group = np.empty(len(sizes), np.uint16)
            of_group[groups] = self.classes
            if self.groups is not None and self.evens_classes:
                of_group = _rarest_classes(groups, self.classes)
            order = order[np.argsort(of_group[order], kind="stable")]
        numbers = np.empty_like(order)
        numbers[order] = np.arange(len(order))
        return numbers[groups]

    def _held_out_evenly(self, groups: np.ndarray, share: float, seed: int) -> np.ndarray:
        """Return a mask of that share of the groups of each class and size."""
        if not share:
            return np.zeros(len(groups), bool)
        numbers = self.dealt(seed)
        count = int(numbers.max()) + 1
        wanted = min(max(1, round(share * count)), count - 1)
        held = np.isin(numbers, (2 * np.arange(wanted) + 1) * count // (2 * wanted))
        if self.classes is not None:
            for label in np.setdiff1d(self.classes, self.classes[~held]):
                own = self.classes == label
                if held[own].all():
                    held &= groups != groups[own.argmax()]
        # If each group has a class of its own, no split is even.
        return held if held.any() else held_out_groups(groups, share, seed)

    def folds(self, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Give the places to train on and to test on, for each fold.

        With times, the rows are cut into `count` + 1 periods, and each but the first is predicted
        from those before it. A warm start gets no more folds than its new samples can fill.
        """
        if self.learnt is not None:
            return self._folds_of_unlearnt(self.learnt, count, seed)
        if self.times is not None:
            cuts = np.sort(self.times)[np.arange(1, count + 1) * len(self.rows) // (count + 1)]
            periods = np.searchsorted(cuts, self.times, "right")
            masks = [(periods <= fold, periods == fold + 1) for fold in range(count)]
        else:
            numbers = self.dealt(seed) % count
            masks = [(numbers != fold, numbers == fold) for fold in range(count)]
        return [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in masks]

    def _folds_of_unlearnt(
        self, learnt: np.ndarray, count: int, seed: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        places = np.flatnonzero(~learnt)
        if not len(places):
            return []
        folds = [
            (np.union1d(np.flatnonzero(learnt), places[train]), places[test])
            for train, test in self.among(places)._replace(learnt=None).folds(count, seed)
            if len(test)
        ]
        return folds if len(folds) > 1 else []


def _rarest_classes(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return for each group the rank by size of the rarest class that it has."""
    ranks = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
    rarest = np.full(groups.max() + 1, len(ranks))
    np.minimum.at(rarest, groups, ranks[classes])
    return rarest


def _latest(times: np.ndarray, share: float) -> np.ndarray:
    """Return a mask of about that share of the rows. Those of one time stay together."""
    if not share:
        return np.zeros(len(times), bool)
    rising = np.sort(times)
    first = rising[min(len(times) - 1, round((1 - share) * len(times)))]
    return times >= first if first > rising[0] else times > first
