"""The built-in memories. Each pairs with any `NeuralLearner`."""
