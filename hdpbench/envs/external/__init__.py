"""Adapters that make tasks of external Gymnasium and old-style gym environments."""
