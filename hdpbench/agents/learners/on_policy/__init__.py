"""The learners that train on each rollout and then discard it: PQN and PPO."""
