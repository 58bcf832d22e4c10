"""`mptrain online --daemon`: Vowpal Wabbit's line protocol over TCP."""
