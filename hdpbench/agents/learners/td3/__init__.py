"""TD3 over a window of past observations."""
