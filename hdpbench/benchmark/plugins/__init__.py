"""Loading, hashing and shipping users' code."""
