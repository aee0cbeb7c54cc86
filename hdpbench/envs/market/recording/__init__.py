"""Recordings of a market: its trades, its orders and its book, as DataFrames and LOBSTER files."""
