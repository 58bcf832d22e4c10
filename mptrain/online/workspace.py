"""The memory that the kernels work in: options as settings, and buffers that grow on demand."""

import math
from typing import Any

import numpy as np

from mptrain.errors import InputError
from mptrain.online import layout
from mptrain.online.costs.policy import new_policy
from mptrain.online.interactions import WILDCARD, WILDCARD_INDICES, expand_interactions
from mptrain.online.io.batch import CHUNK_BYTES
from mptrain.online.layout import NAME_BYTES, NAMESPACE_INDICES
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.online.model.state import Model
from mptrain.online.options import Options
from mptrain.online.vetting import refused_events
from mptrain.runtime.arena import Arena
from mptrain.runtime.integers import bits_for, round_up

MAX_FEATURES = 2**26
FIRST_CAPACITY = 4096
RING_SLOTS = 48
# Words in a cache line.
LINE_WORDS = 16
NEVER = 2**62


class TooWide(InputError):
    """An example has more features than the limit."""


def _settings(model: Model, options: Options) -> dict[str, Any]:
    hyperparameters = model.hyperparameters
    adaptive, normalized, invariant = hyperparameters.modes
    steep = normalized and not adaptive and hyperparameters.power_t == 0.5
    active = layout.ACTIVE if options.active else layout.PASSIVE
    shards = not (options.hogwild or hyperparameters.variant or hyperparameters.cost_flag)
    factor = "." in options.progress
    return {
        "mask": model.slots - 1,
        "first_slot": model.held.start,
        "table_slots": len(model.table),
        "shift": bits_for(hyperparameters.feature_slots),
        "classes": hyperparameters.oaa or 0,
        "constant": not hyperparameters.noconstant,
        "ngrams": hyperparameters.ngram_lengths(),
        "dropped": hyperparameters.dropped(),
        "loss": layout.LOSSES.index(hyperparameters.loss_function),
        "tau": hyperparameters.quantile_tau,
        "link": layout.LINKS.index(hyperparameters.link),
        "binary": hyperparameters.binary,
        "frozen": hyperparameters.frozen,
        "adaptive": adaptive,
        "normalized": normalized,
        "invariant": invariant,
        "rate": hyperparameters.first_rate,
        "power": hyperparameters.power_t,
        "exponent": -1 if steep else hyperparameters.power_t - 1,
        "l1": hyperparameters.l1,
        "l2": hyperparameters.l2,
        "delay": hyperparameters.delay,
        "training": not options.testonly,
        "probabilities": options.probabilities,
        "holdout_period": options.period_for(hyperparameters),
        "holdout_after": options.holdout_after,
        "active": layout.SIMULATED if options.simulation else active,
        "mellowness": options.mellowness,
        "hogwild": options.hogwild and not len(model.pending),
        "shard_features": options.shard_features if shards else NEVER,
        "refused": refused_events(model, options, not options.testonly),
        "costs": bool(hyperparameters.cost_flag),
        "two_classes": hyperparameters.has_two_classes,
        "warn": True,
        "first_pass": True,
        "row_step": 0 if factor else int(options.progress),
        "row_factor": float(options.progress),
    }


def _variant_settings(hyperparameters: Hyperparameters) -> dict[str, Any]:
    pairs = hyperparameters.pairs
    paired = {WILDCARD, *"".join(pair.namespaces for pair in pairs)}
    alpha = hyperparameters.ftrl_alpha or (4.0 if hyperparameters.coin else 0.5)
    has_accumulators = len(hyperparameters.columns) > 1
    return {
        "rule": hyperparameters.rule,
        "alpha": alpha,
        "beta": hyperparameters.ftrl_beta,
        "class_slots": hyperparameters.class_slots,
        "pairs": len(pairs),
        "dropout": hyperparameters.lrqdropout,
        "crosses_factors": any(paired & set(terms) for terms in hyperparameters.interactions),
        "draw_scale": 0.5 / math.sqrt(pairs[0].rank) if hyperparameters.lrqfa else 1.0,
        # A factor's first value is seeded with its place in Vowpal Wabbit's table of floats.
        "seed_stride": hyperparameters.slot_floats if has_accumulators else 1,
    }


class Workspace:
    """The kernels' arguments, by name in `arrays`. `size` is about the most text in a batch."""

    def __init__(self, model: Model, options: Options, workers: int, size: int) -> None:
        self.model = model
        self.workers = workers
        self.arena = Arena()
        records = {"syntax": layout.SYNTAX, "settings": layout.SETTINGS, "totals": layout.TOTALS}
        places = {name: self.arena.add(kind.itemsize, np.uint8) for name, kind in records.items()}
        places["signals"] = self.arena.add(layout.SIGNAL_WORDS, np.int64)
        self.arena.allocate("the learner", model.shared)
        self.arrays = {name: self.arena[place] for name, place in places.items()}
        self.syntax = layout.Record(self.arrays["syntax"], layout.SYNTAX)
        self.settings = layout.Record(self.arrays["settings"], layout.SETTINGS)
        self.totals = layout.Record(self.arrays["totals"], layout.TOTALS)
        hyperparameters = model.hyperparameters
        for name, value in (_settings(model, options) | _variant_settings(hyperparameters)).items():
            self.settings[name] = value
        self._lists = layout.LISTS + (1 if hyperparameters.pairs or options.split_table else 0)
        if hyperparameters.cost_flag:
            self.arrays["variant_memory"] = new_policy(model)
        else:
            self._list_pairs()
        self._list_class_weights()
        self.syntax.hash_all = hyperparameters.hash == "all"
        self.syntax.hash_seed = hyperparameters.hash_seed
        named = [ord(namespace_index) for namespace_index in hyperparameters.named_namespaces]
        self.syntax.watched[named] = 1
        if any(WILDCARD in terms for terms in hyperparameters.interactions):
            self.syntax.watched[WILDCARD_INDICES] = 1
            self.settings.unseen[WILDCARD_INDICES] = 1
        self.totals.next_row = np.inf if options.quiet else self.settings.row_step or 1
        self._seen: list[str] = []
        self._list_interactions()
        self.make_room(max(FIRST_CAPACITY, model.longest_pending))
        self._ring_words = min(max(RING_SLOTS, 3 * workers), 2 + size // CHUNK_BYTES) * CHUNK_BYTES
        self.resize_ring(CHUNK_BYTES)

    def _list_pairs(self) -> None:
        rows = [
            (*map(ord, pair.namespaces), *pair.offsets, pair.rank, 0)
            for pair in self.model.hyperparameters.pairs
        ]
        memory = self.model.allocate((len(rows), layout.PAIR_WORDS), np.int32, "low-rank pairs")
        memory[:] = np.reshape(rows, memory.shape)
        self.arrays["variant_memory"] = memory

    def _list_class_weights(self) -> None:
        hyperparameters = self.model.hyperparameters
        weights = hyperparameters.class_weights()
        if hyperparameters.has_two_classes and 0 in weights:
            weights[-1] = weights.pop(0)
        self.settings.weighted_classes = len(weights)
        self.settings.weighted_labels[: len(weights)] = list(weights)
        self.settings.class_weights[: len(weights)] = list(weights.values())

    def _list_interactions(self) -> None:
        self.interactions = expand_interactions(self.model.hyperparameters.interactions, self._seen)
        words = [word for terms in self.interactions for word in (len(terms), *map(ord, terms))]
        self.arrays["interactions"] = self.model.allocate(
            (len(words) + 1,), np.int32, "interactions"
        )
        self.arrays["interactions"][:-1] = words

    def make_room(self, count: int) -> None:
        """Provide for what `expand` returned: more features, or a new namespace index."""
        if count >= layout.UNSEEN_NAMESPACE:
            self.settings.unseen[count - layout.UNSEEN_NAMESPACE] = 0
            self._seen.append(chr(count - layout.UNSEEN_NAMESPACE))
            self._list_interactions()
            return
        if count > MAX_FEATURES:
            raise TooWide(f"the example has {count:,} features; the limit is {MAX_FEATURES:,}")
        settings = self.settings
        # Odd multiples of a cache line keep slots and values in different cache sets.
        settings.capacity = min((count + count // 2) // 32 * 32 + 48, MAX_FEATURES)
        lists = 2 * self._lists * int(settings.capacity)
        settings.scratch_words = round_up(
            int(layout.SCRATCH_WORDS + settings.classes + 1 + lists), LINE_WORDS
        )
        words = int(settings.scratch_words) * (self.workers if settings.hogwild else 1)
        self.arrays["scratches"] = self.model.allocate((words,), np.int32, "an example's features")

    def resize_ring(self, slot_words: int) -> None:
        """Make a new ring. It has fewer slots if they are long, so fewer workers parse at once."""
        slots = max(2, self._ring_words // slot_words)
        self.arrays["ring"] = self.model.allocate((slots * slot_words,), np.int32, "parsed lines")
        self.settings.slot_words = slot_words
        self.settings.slots = slots
        self.settings.parsers = min(self.workers, slots // 2 + 1)

    def merged_names(self) -> list[tuple[bytes, bytes]]:
        """Return two names for each index that a flag names and several namespaces share."""
        if not self.syntax.merged.any():
            return []
        names = self.syntax.names.reshape(NAMESPACE_INDICES, 2, NAME_BYTES)[self.syntax.merged > 0]
        return [(bytes(one).rstrip(b"\0"), bytes(other).rstrip(b"\0")) for one, other in names]
