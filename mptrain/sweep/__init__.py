"""A queue of training jobs, the performers that take them, and the ledger of how they ended."""
