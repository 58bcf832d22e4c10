"""The records and codes that Python and the kernels share."""

from enum import IntEnum
from typing import Any

import numpy as np

from mptrain.online.choices import LINKS, LOSSES

SQUARED, CLASSIC, HINGE, LOGISTIC, QUANTILE, POISSON = range(len(LOSSES))
IDENTITY, SIGMOID, GLF1, EXPONENTIAL = range(len(LINKS))
PASSIVE, SIMULATED, ACTIVE = range(3)
GRADIENT_DESCENT, FTRL, COIN = range(3)

# A slot of the table is one quarter of a cache line: a weight beside its accumulators.
WEIGHT, GRADIENTS, SCALE, RATE = range(4)
SLOT_FLOATS = 4
# Under --ftrl the accumulators are the dual weight z and the sum of squared gradients.
DUAL, SQUARES = 1, 2
# Under --coin a slot is twice as long. The sums are of -gradient and of |gradient|.
SIGNED_SUM, ABSOLUTE_SUM, LARGEST_VALUE, REWARD, LARGEST_SLOPE = range(1, 6)
COIN_FLOATS = 8
SHARDS = 8
# As in Vowpal Wabbit, a namespace's index is the first byte of its name.
NAMESPACE_INDICES = 256
MAX_TERMS = 16
NAME_BYTES = 40
MAX_CLASS_WEIGHTS = 1024
# In place of a count of features: this plus a namespace index that wildcards do not cover yet.
UNSEEN_NAMESPACE = 2**40


class YieldReason(IntEnum):
    """Why a kernel returned before the end of its batch."""

    NOTHING = 0
    TIME_SLICE = 1  # It has worked for long enough that signals and progress are due.
    DRAIN = 2
    OUTPUT_ROOM = 3
    CACHE_ROOM = 4
    RING_ROOM = 5
    FEATURE_ROOM = 6
    QUEUE_ROOM = 7
    SAVE = 8
    REFUSAL = 9
    DAMAGED_CACHE = 10
    # Only under --split-table.
    EXCHANGE = 11
    WINDOW_ROOM = 12
    STOP = 13


class EventCode(IntEnum):
    """What is reported about a line. Caches hold the parser's codes, those before HUGE."""

    NONE = 0
    JUNK = 1
    NOT_A_NUMBER = 2
    LABEL_JUNK = 3
    LONG_HEADER = 4
    CARRIAGE_RETURN = 5
    LABEL_AS_TAG = 6
    LABEL_BEFORE_TAB = 7
    NEGATIVE_IMPORTANCE = 8
    TEXT_AS_LABEL = 9
    NO_BAR = 10
    CLASS_AS_TAG = 11
    HUGE = 12
    TINY = 13
    OVERFLOW = 14
    ODD_LABEL = 15
    UNKNOWN_CLASS = 16
    BAD_CLASS = 17
    UNKNOWN_LOSS = 18
    PROGRESS = 19
    # Only where labels are costs.
    BAD_COST = 20
    COST_AS_TAG = 21
    CUT_LINE = 22
    NO_PROBABILITY = 23
    TWO_COSTS = 24
    BAD_ACTION = 25
    STRAY_SHARED = 26
    NO_ACTIONS = 27
    SOME_COSTS = 28
    HIGH_PROBABILITY = 29


def event_mask(*codes: EventCode) -> int:
    """Return a set of events as the kernels take it, with a bit for each."""
    return sum(1 << code for code in set(codes))


# The events that `--strict_parse` refuses.
MALFORMED = event_mask(
    EventCode.JUNK,
    EventCode.NOT_A_NUMBER,
    EventCode.LABEL_JUNK,
    EventCode.LONG_HEADER,
    EventCode.CARRIAGE_RETURN,
    EventCode.TEXT_AS_LABEL,
    EventCode.NO_BAR,
)
MAX_REPEATS = 5


def record_type(**names_by_type: str) -> np.dtype:
    """Return a C structure's type. Each keyword is a NumPy type; `name:n` is an array of n."""
    fields: list[Any] = []
    for kind, names in names_by_type.items():
        for name, _, length in (word.partition(":") for word in names.split()):
            fields.append((name, kind, (int(length),)) if length else (name, kind))
    return np.dtype(fields, align=True)


class Record:
    """The record at the start of an array. Its fields are attributes and items, which write to
    the array. `np.record` does the same, but takes longer for each than a line takes to learn."""

    __slots__ = ("fields",)
    fields: Any

    def __init__(self, memory: np.ndarray, dtype: np.dtype) -> None:
        object.__setattr__(self, "fields", memory.view(np.uint8)[: dtype.itemsize].view(dtype)[0])

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.fields[name] = value

    def __getattr__(self, name: str) -> Any:
        try:
            return self.fields[name]
        except ValueError:
            raise AttributeError(name) from None

    def __setattr__(self, name: str, value: Any) -> None:
        self.fields[name] = value


# A parsed line, in 32-bit words: this header, runs of features, then the tag. A run is a word
# with a count and a namespace index, then that many pairs of a hash and a float32 value.
# The learner fills in `features`, `raw`, `prediction`, `loss` and `learn_event`.
# Both events are EventCodes. `text_label` is 1 if the label is not a plain number.
EXAMPLE = record_type(
    i4="words tag_start tag_length token features",
    f4="label importance initial raw prediction loss",
    u1="form parse_event learn_event text_label",
)
EXAMPLE_WORDS = EXAMPLE.itemsize // 4
EMPTY, SAVE_COMMAND, UNLABELED, LABELED = range(4)

# An update that --delay holds back: this header, a score for each class, slots, then values.
PENDING = record_type(i4="words features due", f4="label importance")
PENDING_WORDS = PENDING.itemsize // 4

# Two namespace indices whose features have `rank` factors each. A feature's factors start so many
# slots after its weight. `at` is scratch: where the fixed side's factors are listed.
PAIR = record_type(i4="namespaces:2 offsets:2 rank at")
PAIR_WORDS = PAIR.itemsize // 4

# Under --split-table, the examples that share one sum over the ranks. This header starts an array
# of `room` doubles; `sums` of them, from `sums_at` on, are the ones to add up.
WINDOW = record_type(i8="stage examples finished updates stopping room sums_at sums")
WINDOW_DOUBLES = WINDOW.itemsize // 8

SYNTAX = record_type(
    i8=f"hash_all hash_seed first_hash:{NAMESPACE_INDICES}",
    u1=f"watched:{NAMESPACE_INDICES} merged:{NAMESPACE_INDICES} "
    f"names:{2 * NAMESPACE_INDICES * NAME_BYTES}",
)

SETTINGS = record_type(
    i8="mask shift classes constant loss link adaptive normalized invariant frozen training "
    "binary probabilities holdout_period holdout_after active delay hogwild shard_features "
    "refused two_classes warn as_numbers as_records first_pass row_step "
    "capacity scratch_words slot_words slots parsers queue_words first_slot table_slots "
    "rule class_slots pairs dropout crosses_factors seed_stride costs weighted_classes",
    f8="rate power exponent tau l1 l2 mellowness row_factor alpha beta draw_scale",
    u1=f"ngrams:{NAMESPACE_INDICES} dropped:{NAMESPACE_INDICES} unseen:{NAMESPACE_INDICES}",
    f4=f"weighted_labels:{MAX_CLASS_WEIGHTS} class_weights:{MAX_CLASS_WEIGHTS}",
)

# With the table, the normalizers and the queue, this is all that learning changes.
STATE = record_type(
    f8="time contraction gravity low high multiplier active_loss active_labeled active_unlabeled",
    u8="random",
    i8="predicted first_class queue_start queue_end lines events actions rounds",
)
# A bandit's counts: the events that --cb_type mtr has learned, their actions, SquareCB's events.
BANDIT_STATE = ("events", "actions", "rounds")
UNDECIDED = -1

# Labels are counted by their whole part, modulo this, to tell whether the lines are sorted.
LABEL_BUCKETS = 64
# A score's bin is its sign and the leading bits of its size plus SMALL_SCORE, as a float32. That
# gives 512 bins to each doubling, up to 64. Each has the weight of the others, then of the hits.
SCORE_BINS = 2**14
SCORE_SHIFT = 14
SMALL_SCORE = np.float32(2**-10)
SMALL_SCORE_BITS = int(SMALL_SCORE.view(np.uint32))
# Up to so many scores wait for their bins, until the end of a chunk.
NOTED_SCORES = 64
# The first pass's weight and loss are noted whenever the examples have grown by this factor.
CURVE_GROWTH = 1.25
CURVE_POINTS = 128
TOTALS = record_type(
    f8="examples features labeled unlabeled label_sum loss log_loss queries learned "
    "holdout holdout_loss recent recent_loss recent_holdout recent_holdout_loss "
    "next_row next_point first_label second_label last_label",
    i8=f"labels line event_counts:{len(EventCode)} label_changes label_counts:{LABEL_BUCKETS} "
    "zero_labels negative_labels fraction_labels points",
    float64=f"curve:{2 * CURVE_POINTS} score_counts:{2 * SCORE_BINS}",
    i4=f"noted noted_bins:{NOTED_SCORES}",
    f4=f"noted_weights:{NOTED_SCORES}",
)

EVENT = record_type(
    i8="code line token labeled held examples features",
    f8="loss recent_loss weight label prediction probability answer",
)
MAX_EVENTS = 256

# A batch is what the parent hands over in one call: chunks of whole lines, or of cached examples.
CHUNK_WORDS = 16
CHUNK = record_type(i8="ready numbered start end words lines line learned reported cached spare:6")
BATCH = record_type(
    i8="chunks from_cache first_line events predictions raw cache output_bytes cache_words "
    "wanted token work lines_ahead"
)

# Words of the array through which workers coordinate, each on cache lines of its own.
CLAIMED = 0
CONSUMED = 16
HALTED = 32
WIDE = 48
REQUEST_AT = 64
SHARDS_AT = 80
SHARD_WORDS = 16
SIGNAL_WORDS = SHARDS_AT + SHARDS * SHARD_WORDS

# A learning worker's scratch: this, a score for each class, and LISTS lists of `capacity`
# slots and as many values: the current example, the next, and one sorted by shard. A low-rank
# model or a split table uses the third in its own way, and has a fourth. `firsts` and `lengths`
# tell a low-rank model where each namespace index is in the current example's list.
SCRATCH = record_type(
    i4=f"sizes:{NAMESPACE_INDICES} starts:{NAMESPACE_INDICES} order:{NAMESPACE_INDICES} "
    f"places:{MAX_TERMS} bounds:{SHARDS + 1} "
    f"firsts:{NAMESPACE_INDICES} lengths:{NAMESPACE_INDICES} namespaces",
    f4="asked",
)
SCRATCH_WORDS = SCRATCH.itemsize // 4
LISTS = 3
