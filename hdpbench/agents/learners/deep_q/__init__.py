"""The deep Q-learner, and its agents."""
