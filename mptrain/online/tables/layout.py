"""The records and codes that Python and the kernels for tables share.

The features that the kernels make are part of a model's format: they can never change.
"""

from mptrain.online.layout import record_type

# What is made of a column. The first three are hashed, and the others are read as numbers.
CATEGORY, TEXT, CLASS, NUMBER, DATE, AMOUNT, WEIGHT = range(7)

# The values of indicators. A table's model takes all values as they are, so a feature learns the
# faster the larger it is. One that few rows have must learn from those, and others can average.
RARE = 1.0
BIN = 0.7
COMMON = 0.5
# A number's own value is its distance from the mean, as a share of so many deviations at most.
MAX_DEVIATIONS = 3.0

# A cell counts up to these.
MAX_CELL_BYTES = 4096
MAX_WORDS = 256
MAX_CELL_FEATURES = 5
# Stands for a missing cell among whole numbers.
NO_WHOLE = -(2**63)

# A list of hashes is sorted, and each has a small number in its last bits.
ENTRY_BITS = 24
# Those numbers, for the texts that mean a missing cell.
ALWAYS_MISSING, NO_NUMBER = 1, 2
# A hash is only sought among those if its byte in a filter of this size is set.
FILTER_BYTES = 2**14

# See `schema.Column`. `size` is its indicators' value, and `seed` is added to its hashes.
COLUMN = record_type(
    i8="kind namespace seed cased mixed exact hours scaled",
    f8="size origin per_unit mean per_deviation bins per_day",
)

# Where a column's cells are in one chunk: addresses, or 0. A row has the double in `numbers`; or
# if that is NaN, the integer in `wholes`; or else the bytes of `text` from `starts[n] + gap` to
# `ends[n]`, where n is the row or its place in `codes`. `size` is the length of `text`, and `mark`
# its decimal mark. Cells that are `settled` have been through Python, so that none is unread.
# With `codes`, the kernel keeps each text's hash in `hashes`, which start as 0.
CELLS = record_type(i8="numbers wholes text size starts ends gap codes mark settled hashes")

# The kernel goes on from `row`. It leaves the place of a column that it cannot read in `unread`.
# Of the `codes`, the first `shared_codes` hold for all columns, and the others for the target.
PLAN = record_type(
    i8="columns rows row unread tile_rows widest blanks classes codes shared_codes positive",
    f8="initial",
)
