"""Compiled arithmetic on pointers and offset tables. It knows no layers and no processes.

Only the contracts may be imported outside the compiler process.
"""
