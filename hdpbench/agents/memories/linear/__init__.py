"""Memories whose update is linear in the state, so that a scan computes a whole sequence."""
