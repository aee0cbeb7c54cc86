"""Components that any learner can use, over plain arrays and tensors."""
