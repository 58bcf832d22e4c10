"""What `mptrain audit` finds in the data of a run."""
