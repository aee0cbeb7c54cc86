"""Least-squares Q-iteration on signatures."""
