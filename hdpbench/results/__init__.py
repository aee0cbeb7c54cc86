"""The record of a run, and the directory that keeps it."""
