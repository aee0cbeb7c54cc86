"""Parsers for the tables, headers, times and numbers of exported candle files."""
