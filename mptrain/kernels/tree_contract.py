"""The numbers that the booster's kernels and their caller agree on."""

SQUARED, QUANTILE, POISSON, LOGISTIC, SOFTMAX = range(5)
# In place of the histogram's cell at which a node splits, if it does not.
NO_CELL = -1
# The int64 words that a node takes while its tree grows.
NODE_WORDS = 8
# Random draws are a slice of `noise`, which starts at a place below 2 to this power.
OFFSET_BITS = 14
# A forest walks so many trees side by side, so it is quickest with a multiple of this.
SIDE_BY_SIDE = 8
# The samples that a binned forest takes at a time: whole vectors of bytes, of any width.
FOREST_BLOCK = 64
# A byte tells the bins between so many thresholds apart.
COLUMN_EDGES = 255
# Bins and ranks are stored with this bit turned, since processors compare bytes with a sign.
BIN_OFFSET = 0x80
