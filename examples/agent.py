"""A whole agent: hdpbench run --plugin examples/agent.py --agents trace-q,random --envs t-maze"""

import numpy as np

import hdpbench


class TraceQ(hdpbench.Agent):
    """Linear Q-learning on the observation, a decaying sum of the earlier ones, and their products."""

    name = "trace-q"
    learner_name, memory_name = "linear", "fading sum"
    reports_loss = True  # so a run that makes no update is marked
    weights = ("table",)  # stored with the run
    checkpointed = ()  # nothing else changes in training, so a long run can resume

    class Options(hdpbench.AgentOptions):
        width: int = 16
        fade: float = 0.95
        """The decay factor of the sum, per step."""
        learning_rate: float = 0.2
        epsilon: float = 0.1
        gamma: float = 0.9

    def __init__(self, problem, options, seed):
        super().__init__(problem, options, seed)
        self.table = np.zeros(((problem.observation_size + 1) ** 2, problem.action_size))

    def new_memory(self, size):
        return {"past": np.zeros((size, self.problem.observation_size)), "latest": 0.0}

    def act(self, batch):
        memory = batch.memory
        memory["past"] = self.faded(memory["past"], memory["latest"]) * ~batch.first[:, None]
        memory["latest"] = batch.observation
        actions = (self.features(memory["past"], batch.observation) @ self.table).argmax(axis=1)
        if batch.training:
            explore = batch.rng.random(batch.size) < self.options.epsilon
            actions[explore] = batch.rng.integers(self.problem.action_size, size=explore.sum())
        return actions

    def learn(self, batch, step):
        features = self.features(batch.memory["past"], batch.observation)
        next_features = self.features(
            self.faded(batch.memory["past"], batch.observation), step.next_observation
        )
        next_value = (next_features @ self.table).max(axis=1) * ~step.terminated  # truncation is bootstrapped
        chosen = np.eye(self.problem.action_size)[step.action]
        errors = step.reward + self.options.gamma * next_value - (features @ self.table * chosen).sum(axis=1)
        scaled = errors / (features**2).sum(axis=1) / batch.size
        self.table += self.options.learning_rate * features.T @ (chosen * scaled[:, None])
        return np.mean(errors**2)

    def faded(self, past, observation):
        return self.options.fade * past + observation

    def features(self, past, observation):
        one = np.ones((len(past), 1))
        products = np.hstack([one, past])[:, :, None] * np.hstack([one, observation])[:, None, :]
        return products.reshape(len(past), -1)

    def parameter_count(self):
        return self.table.size

    @classmethod
    def search_space(cls, trial):
        return {
            "fade": trial.suggest_float("fade", 0.5, 1.0),
            "learning_rate": trial.suggest_float("learning_rate", 0.01, 1.0, log=True),
        }
