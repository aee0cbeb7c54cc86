"""Online Q-learning that is linear in the signature."""
