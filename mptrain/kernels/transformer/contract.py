"""The numbers that the kernels of transformers and their callers agree on."""

from mptrain.kernels.contract import TILE_ROWS, TILE_VECTORS
from mptrain.runtime.target import AVX2, CPU_FEATURES, CPU_NAME, LANES

_features = CPU_FEATURES.split(",")

# The columns of a panel of weights, and of a strip of `strided.product`.
PANEL = TILE_VECTORS * LANES
STRIP = 2 * LANES
# The inputs of a product that are taken at a time, so that a panel stays in the first cache.
DEPTH = 384
# The tokens that go through a block's products together. A multiple of every tile's height.
ROWS = 132
ROW_UNIT = 12
# Numbers that a packed row has beside its values.
ROW_FACTS = 4

# Whether float32 products also use the adders, which Zen 3 has beside its multipliers.
PAIRED = CPU_NAME == "znver3" and AVX2
FLOAT_HEIGHT = 4 if PAIRED else TILE_ROWS[TILE_VECTORS]
# A float32 matrix's table begins with its root mean square, in a cache line of its own.
TABLE_HEADER = 16

# In 8 bits, a token has a scale for each group of inputs. The first two of every four inputs are
# one half of the group, and the others the second. The Euclidean lengths of a token's and of a
# unit's halves are limited, so by Cauchy and Schwarz their dot product fits in 16 bits.
GROUP = 128
TOKEN_LENGTH = 193
UNIT_LENGTH = 169
# Rounding lengthens a half by no more than this.
ROUNDING_LENGTH = 4.01
# Inputs in one turn of the loop over a group. A matrix is padded to a multiple of it.
BYTE_STEP = 16
BYTE_HEIGHT = TILE_ROWS[TILE_VECTORS]
# The instructions for 8 bits: "vnni", "pairs" for AVX2's vpmaddubsw, or "plain" arithmetic.
if ("+avx512vnni" if LANES == 16 else "+avxvnni") in _features:
    BYTE_METHOD = "vnni"
elif ("+avx512bw" if LANES == 16 else "+avx2") in _features:
    BYTE_METHOD = "pairs"
else:
    BYTE_METHOD = "plain"

# The steps of a block, as bits. Workers that share a sample wait for each other between them.
PROJECT = 1
ATTEND = 2
FINISH = 4
