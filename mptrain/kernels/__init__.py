"""Compiled arithmetic on pointers and offset tables. It knows no layers and no processes.

Only `contract` may be imported outside the compiler process.
"""
