"""The words of the mailbox through which a worker thread gets its calls."""

TOKENS = 0  # Calls that wait for the thread, or −1 while it sleeps on its pipe.
POSTED = 1
ENTRY = 2
ARGUMENTS = 3
BASES = 4
READ_END = 5
WRITE_END = 6
# What the thread writes has cache lines of its own.
FINISHED = 16
RESULT = 17
MAILBOX_WORDS = 32

# How long a thread waits for the next call before it sleeps.
SPIN_NANOSECONDS = 500_000
