"""The numbers that kernels and their callers agree on."""

from mptrain.runtime.target import LANES, REGISTERS

# The register tile of a matrix product: its rows, by its width in vectors. Eight rows hide the
# latency of the multiply-add, and leave general registers for the row addresses.
TILE_ROWS = {1: 8, 2: 8, 3: 8, 4: 6} if REGISTERS == 32 else {1: 8, 2: 6}
TILE_VECTORS = max(TILE_ROWS)
# The tile of a sparse product is one row of vectors, and each needs a register for its address.
SPARSE_VECTORS = 10
# A dense layer's backward pass keeps the weights of this many vectors of units in registers, and
# as many sums.
STRIP_VECTORS = 6
STRIP = STRIP_VECTORS * LANES
# Winograd's transforms take this many of a tile's channels at a time.
CHANNEL_RUN = 64
# A product in bfloat16 packs this many rows and steps at a time, and keeps a block of sums.
HALF_ROWS = 48
HALF_DEPTH = 512
HALF_PITCH = HALF_DEPTH // 2 + 16
HALF_PANEL = TILE_VECTORS * LANES
HALF_SCRATCH = HALF_ROWS * (HALF_PANEL + HALF_PITCH) + HALF_DEPTH // 2 * HALF_PANEL

# A step is one minibatch. Its record is float64, and each worker has a copy of the current one.
FIRST = 0  # Where its samples start in the list of rows, and in the lists of scores.
LIVE = 1  # How many there are. The minibatch is filled up with repeats that count for nothing.
POSITION = 2  # The first one's position in the run.
SAMPLES = 3  # LIVE summed over all ranks.
UPDATE_FIRST = 4  # FIRST of the update's first step.
OPENS = 5  # 1 in an update's first step.
CLOSES = 6  # 1 in its last.
WEIGHT = 7  # 1 / the update's samples.
RATE = 8
UPDATE = 9  # Its number in the run, from 1, had none been skipped in this call.
RECORD = 10
# After the record come values that last from step to step.
MOMENTUM = 10
SCALE = 11  # What clipping multiplies the gradient by.
SKIPPED = 12  # Updates left out in this call.
SKIP_BELOW = 13
NEXT_STEP = 14  # Where a paused worker goes on.
NEXT_WORD = 15
STEP_WORDS = 32

# The control block is int64; each word has its own pair of cache lines.
STOP = 0  # Set by anyone to end the call after a whole update.
LIMIT = 16  # How many steps to run. Only worker 0 lowers it.
DONE = 32  # Steps whose scores can be read.
CONTROL_WORDS = 48

# A tape is ops: the kernel's space or one of these, the op's length, its timer, the arguments.
END = -1
BARRIER = -2
PAUSE = -3
OP_HEADER = 3

# How a data array holds its samples.
BYTES = 0
FLOATS = 1
CLASSES = 2
