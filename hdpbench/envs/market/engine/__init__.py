"""The exchange, its order book, and the state and messages of one market."""
