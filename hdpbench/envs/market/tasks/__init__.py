"""The tasks on the compiled ABIDES market."""
