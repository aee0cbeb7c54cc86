"""Compilation with Numba. No other package uses Numba's internals."""
