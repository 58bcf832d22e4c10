"""Compiled arithmetic on series. Only the compiler process imports these modules."""
