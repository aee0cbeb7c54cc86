"""From a matrix file to validated jobs."""
