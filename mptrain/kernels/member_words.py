"""The words by which workers share out an ensemble's members."""

# In a step's record, after those of `contract`: the member that it trains, or else 0.
MEMBER = 16

# A member's place in the queue.
TAKEN = 0  # Not 0 while a team has it.
CHUNKS_DONE = 1
QUEUE_WORDS = 16

# A chunk is a run of steps. Its row is float64.
CHUNK_END = 0  # The step after its last.
AVERAGE_RATE = 1  # By how much the average then moves to the weights.
CHUNK_WORDS = 2
