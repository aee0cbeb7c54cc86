"""Linear recurrences over time: compiled on a CPU, and as parallel scans on a GPU."""
