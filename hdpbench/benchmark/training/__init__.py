"""One run: the training loop, evaluation and what they record."""
