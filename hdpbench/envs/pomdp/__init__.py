"""The task on Cassandra's `.POMDP` files, with their parser and solvers."""
