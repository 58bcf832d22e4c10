"""A model of `mptrain online` as a classifier or a regression like any other.

Its reader computes each row's scores. The network that follows has only a loss layer, so all that
works on a network's predictions works on these.
"""
