"""The background traders and the learning agent."""
