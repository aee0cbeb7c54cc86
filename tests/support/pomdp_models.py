"""Random dense POMDPs, their text in random spellings, and exhaustive solutions for comparison."""

from itertools import product
from typing import NamedTuple

import numpy as np


class DenseModel(NamedTuple):
    discount: float
    start: np.ndarray
    transition: np.ndarray  # action, state, next state
    emission: np.ndarray  # action, next state, observation
    reward: np.ndarray  # action, state, next state, observation

    @property
    def joint(self):
        return self.transition[..., None] * self.emission[:, None]

    @property
    def expected_reward(self):
        return (self.joint * self.reward).sum(axis=(2, 3))


def sample_distributions(rng, *shape):
    """Sparse, deterministic and uniform rows, so that every keyword of the format applies to some."""
    weights = rng.integers(0, 4, shape) * (rng.random(shape) < 0.6)
    weights += np.eye(shape[-1], dtype=int)[rng.integers(shape[-1], size=shape[:-1])]
    weights[rng.random(shape[:-1]) < 0.15] = 1
    return weights / weights.sum(axis=-1, keepdims=True)


def sample_model(rng, discount=0.9, min_count=1, max_count=4):
    actions, states, observations = rng.integers(min_count, max_count + 1, 3)
    start = sample_distributions(rng, states)
    transition = sample_distributions(rng, actions, states, states)
    transition[rng.random((actions, states)) < 0.15] = start
    transition[rng.random(actions) < 0.2] = np.eye(states)
    shape = actions, states, states, observations
    reward = rng.integers(-8, 9, [size if rng.random() < 0.7 else 1 for size in shape]) / 4
    emission = sample_distributions(rng, actions, states, observations)
    return DenseModel(discount, start, transition, emission, np.broadcast_to(reward, shape))


def to_dense_arrays(model):
    """A parsed model's joint probabilities and rewards, by action, state, next state and observation."""
    outcomes = model.outcomes
    shape = model.action_count, outcomes.state_count, outcomes.observation_count
    cells = np.repeat(np.arange(np.prod(shape)), np.diff(outcomes.offsets))
    action, state, observation = np.unravel_index(cells, shape)
    assert np.array_equal(observation, outcomes.observation)
    arrays = np.zeros((2, *shape[:2], *shape[1:]))
    arrays[:, action, state, outcomes.next_state, observation] = outcomes.probability, outcomes.reward
    return arrays


class RandomWriter:
    """Writes one model with random choices among the format's equivalent forms."""

    def __init__(self, rng, model):
        self.rng, self.model = rng, model
        counts = dict(zip("aso", model.emission.shape, strict=True))
        pool = ["T", "r", "O", "start", "states", "left-1", "x_2", "Include", "e5"]
        self.counts = counts
        self.names = {
            axis: rng.choice(pool, count, replace=False).tolist() if self.flip_coin() else None
            for axis, count in counts.items()
        }

    def flip_coin(self, probability=0.5):
        return self.rng.random() < probability

    def select_item(self, items):
        return items[self.rng.integers(len(items))]

    def spell_keyword(self, keyword):
        return self.select_item([keyword, keyword.upper(), keyword.lower(), keyword.title()])

    def spell_index(self, axis, index):
        return self.names[axis][index] if self.names[axis] and self.flip_coin() else str(index)

    def spell_numbers(self, values):
        tokens = []
        for value in np.ravel(values).tolist():
            digits = self.select_item([repr(abs(value)), f"{abs(value):.16e}", f"{abs(value):.17G}"])
            digits = digits[1:] if digits.startswith("0.") and self.flip_coin() else digits
            sign = "-" if value < 0 else self.select_item(["", "", "+"])
            tokens += [sign, digits] if sign and self.flip_coin() else [sign + digits]
        return tokens

    def list_start_tokens(self):
        start, keyword = self.model.start, self.spell_keyword("start")
        forms = [[keyword, ":", *self.spell_numbers(start)]]
        if len(set(start[start > 0])) == 1:
            included, excluded = (
                [self.spell_index("s", index) for index in np.flatnonzero(mask)]
                for mask in (start > 0, start == 0)
            )
            forms += [[keyword, self.spell_keyword("include"), ":", *included]]
            forms += [[keyword, "exclude", ":", *excluded]] * bool(excluded)
            forms += [[], [keyword, ":", self.spell_keyword("uniform")]] * (not excluded)
            forms += [[keyword, ":", *included]] * (len(included) == 1)
        return self.select_item(forms)

    def list_entry_tokens(self, name, axes, array, prefix=()):
        """Entries that leave `array[prefix]` right, whatever the earlier entries were."""
        block = array[prefix]
        indices = [self.spell_index(axis, index) for axis, index in zip(axes, prefix, strict=False)]

        def make_head(indices):
            return [self.spell_keyword(name), *(token for index in indices for token in (":", index))]

        wildcard_head = make_head(indices + ["*"] * block.ndim)
        if (block == block.flat[0]).all() and (not block.ndim or self.flip_coin()):
            return wildcard_head + self.spell_numbers(block.flat[0])
        if block.ndim <= 2 and self.flip_coin():
            bodies = [self.spell_numbers(block)]
            if name != "R":
                bodies += [[self.spell_keyword("uniform")]] * 2 * bool((block == block.flat[0]).all())
                bodies += [["identity"]] * 2 * np.array_equal(block, np.eye(len(block)))
                bodies += [["reset"]] * 2 * (name == "T" and np.array_equal(block, self.model.start))
            return make_head(indices) + self.select_item(bodies)
        # A wrong default for later entries to overwrite, or a zero default that they rely on.
        default = self.select_item([0, 0.25])
        tokens = wildcard_head + self.spell_numbers(default)
        for index in self.rng.permutation(len(block)):
            if (block[index] != default).any():
                tokens += self.list_entry_tokens(name, axes, array, (*prefix, index))
        return tokens

    def list_tokens(self):
        model, is_cost = self.model, self.flip_coin()
        header = [
            ["discount", *self.spell_numbers(model.discount)],
            ["values", self.spell_keyword("cost" if is_cost else "reward")],
            *(
                [keyword, *(self.names[keyword[0]] or [str(self.counts[keyword[0]])])]
                for keyword in ("states", "actions", "observations")
            ),
        ]
        tables = [
            ("T", "ass", model.transition),
            ("O", "aso", model.emission),
            ("R", "asso", -model.reward if is_cost else model.reward),
        ]
        tokens = []
        for keyword, *values in (header[index] for index in self.rng.permutation(len(header))):
            tokens += [self.spell_keyword(keyword), ":", *values]
        tokens += self.list_start_tokens()
        for index in self.rng.permutation(len(tables)):
            tokens += self.list_entry_tokens(*tables[index])
        return tokens

    def join_tokens(self, tokens):
        separators = [" ", " ", " ", "\t", "\n", "\r\n", "# T: 1 é\n"]
        pieces = []
        for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
            pieces += [token, self.select_item(separators + [""] * 4 * (":" in (token, following)))]
        return "".join(pieces)


def write_model(rng, model):
    writer = RandomWriter(rng, model)
    return writer.join_tokens(writer.list_tokens())


def compute_optimal_return(model, step_count):
    """By expanding every history of actions and observations."""
    joint, layers = model.joint, [model.start[None]]
    action_count, state_count, observation_count = model.emission.shape
    for _ in range(step_count - 1):
        layers.append(np.einsum("bs,asto->baot", layers[-1], joint).reshape(-1, state_count))
    values = (layers.pop() @ model.expected_reward.T).max(axis=1)
    for beliefs in reversed(layers):
        future = values.reshape(-1, action_count, observation_count).sum(axis=2)
        values = (beliefs @ model.expected_reward.T + model.discount * future).max(axis=1)
    return values.item()


def compute_memoryless_return(model, step_count):
    """By evaluating every deterministic memoryless policy."""
    action_count, state_count, observation_count = model.emission.shape
    joint, reward = model.joint, model.expected_reward
    policies = np.array(list(product(range(action_count), repeat=observation_count)))
    values = np.zeros((len(policies), action_count, state_count))
    for _ in range(step_count):
        chosen = np.take_along_axis(values, policies[..., None], axis=1)
        values = reward + model.discount * np.einsum("asto,pot->pas", joint, chosen)
    return (values @ model.start).max()
