"""The losses of PQN, PPO and R2D2, against their papers' formulas in plain torch, one episode at a time."""

import copy
from itertools import pairwise

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from hdpbench import Batch, Problem, Step
from hdpbench.agents.common.packed_sequences import PackedSequences, group_sequences
from hdpbench.agents.common.prioritized_replay import PrioritizedTraceBuffer
from hdpbench.agents.common.sequence_buffers import RolloutBuffer
from hdpbench.agents.learners.r2d2 import invert_rescaling, rescale_values
from hdpbench.benchmark.plugins.loader import PluginRegistry

WIDTH, GAMMA = 3, 0.9


def create_agent(name, **options):
    """The inputs are the observations, and the weights do not change."""
    options = {"width": WIDTH, "gamma": GAMMA, "normalise": False, "learning_rate": 0, "head": [8]} | options
    options |= {"previous_action": False, "previous_reward": False, "clock": False}
    agent_class = PluginRegistry().find_configured("agent", name, options)[0]
    return agent_class(Problem(Box(-1, 1, (2,)), Discrete(3)), agent_class.Options.parse(options), 0)


def run_steps(agent, count):
    """Each slot's episodes, as lists of (observation, action, reward, terminated, next observation, time)."""
    rng, episodes = np.random.default_rng(1), [[[]] for _ in range(WIDTH)]
    batch = Batch(
        WIDTH, True, rng, rng.normal(size=(WIDTH, 2)), np.ones(WIDTH, bool), agent.new_memory(WIDTH)
    )
    for time in range(count):
        ending = rng.integers(24, size=WIDTH)
        outcome = rng.normal(size=WIDTH), rng.normal(size=(WIDTH, 2)), ending == 0, ending == 1
        agent.learn(batch, step := Step(agent.act(batch), *outcome))
        for slot, own in enumerate(episodes):
            columns = batch.observation, step.action, step.reward, step.terminated, step.next_observation
            own[-1].append((*(column[slot] for column in columns), time))
            if ending[slot] < 2:
                own.append([])
        batch.first = ending < 2
        batch.observation = np.where(batch.first[:, None], rng.normal(size=(WIDTH, 2)), step.next_observation)
    return [[episode for episode in own if episode] for own in episodes]


def unroll(network, steps, state=None):
    """The outputs at each step and after the last, and the state before that last observation."""
    state = torch.zeros(1, network.memory.state_size) if state is None else state
    inputs = torch.tensor(np.array([step[0] for step in steps] + [steps[-1][4]]), dtype=torch.float32)
    features, _ = network.memory.forward_in_torch(inputs[:, None], state)
    state = network.memory.forward_in_torch(inputs[:-1, None], state)[1].detach()
    return network.head.forward_in_torch(features[:, 0], inputs)[0], state


def iterate_last_rollout(network, episodes, start_time):
    """Each piece of an episode from `start_time` on, with the outputs from the state that it had there."""
    for episode in (episode for own in episodes for episode in own):
        earlier = [step for step in episode if step[-1] < start_time]
        if steps := episode[len(earlier) :]:
            yield steps, unroll(network, steps, unroll(network, earlier)[1] if earlier else None)[0]


def record_gradients(agent):
    calls, step = [], agent.optimizer.step
    agent.optimizer.step = lambda gradients, rate: (calls.append(gradients), step(gradients, rate))
    return calls


def assert_gradients(actual, loss, agent):
    expected = torch.autograd.grad(loss, agent.optimizer.parameters)
    torch.testing.assert_close(tuple(map(torch.as_tensor, actual)), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("memory", ["gru", "lru", "transformer"])
def test_pqn_descends_the_squared_error_of_pengs_returns(memory):
    agent = create_agent("pqn", memory=memory, context=20, epochs=1, minibatches=1, lam=0.7, epsilon=0.5)
    calls, episodes, errors = record_gradients(agent), run_steps(agent, 40), []
    for steps, q in iterate_last_rollout(agent.network, episodes, 20):
        target = q[-1].max().item()
        for t, (_, action, reward, terminated, *_) in reversed(list(enumerate(steps))):
            target = reward + GAMMA * (not terminated) * (0.7 * target + 0.3 * q[t + 1].max().item())
            errors.append(q[t, action] - target)
    assert len(calls) == 2 and len(errors) == 20 * WIDTH and sum(map(len, episodes)) > WIDTH + 2
    assert_gradients(calls[-1], torch.stack(errors).square().mean() / 2, agent)


def test_ppo_descends_the_clipped_objective_with_generalised_advantages():
    agent = create_agent("ppo", context=20, epochs=1, minibatches=1, lam=0.7, entropy_weight=0.3)
    behaviour, prepare_targets = copy.deepcopy(agent.network), agent.prepare_targets

    def prepare_and_move(rollouts):
        prepare_targets(rollouts)
        if agent.steps > 20 * WIDTH:
            agent.network.head.tensors[-1].data += torch.tensor([0.5, -0.5, 0.0, 0.2])

    agent.prepare_targets = prepare_and_move
    calls, episodes, rows = record_gradients(agent), run_steps(agent, 40), []
    pieces = (iterate_last_rollout(network, episodes, 20) for network in (behaviour, agent.network))
    for (steps, old), (_, new) in zip(*pieces, strict=True):
        advantage, old = torch.tensor(0.0), old.detach()
        for t, (_, action, reward, terminated, *_) in reversed(list(enumerate(steps))):
            discount = GAMMA * (not terminated)
            advantage = reward + discount * (old[t + 1, -1] + 0.7 * advantage) - old[t, -1]
            policy = torch.distributions.Categorical(logits=new[t, :-1])
            ratio = policy.probs[action] / old[t, :-1].softmax(0)[action]
            rows.append(
                torch.stack([ratio, advantage, new[t, -1] - advantage - old[t, -1], policy.entropy()])
            )
    ratio, advantage, error, entropy = torch.stack(rows).T
    advantage = ((advantage - advantage.mean()) / advantage.std(correction=0)).detach()
    objective = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    assert 0 < (objective < ratio * advantage).sum() < len(rows)
    assert_gradients(calls[-1], (0.5 * error.square() / 2 - objective - 0.3 * entropy).mean(), agent)


def test_an_unroll_of_a_rollout_reproduces_the_outputs_that_acted_while_statistics_changed():
    agent, acted, unrolled = create_agent("ppo", context=15, normalise=True), [], []
    agent.network.head.tensors[-2].data.normal_()
    explore = agent.explore
    agent.explore = lambda batch, inputs: (acted.append(batch.memory.outputs[0]), explore(batch, inputs))[1]
    agent.prepare_targets = lambda rollouts: unrolled.extend(
        agent.network.unroll_packed(rollouts[0])[0][rollouts[0].actions >= 0]
    )
    agent.compute_loss = lambda *_: (0.0, [torch.zeros_like(p) for p in agent.optimizer.parameters])
    run_steps(agent, 45)
    np.testing.assert_allclose(unrolled, acted, atol=1e-4)


def test_r2d2_descends_the_weighted_error_of_rescaled_double_q_targets():
    agent = create_agent(
        "r2d2", context=6, period=3, burn_in=6, n_step=2, batch=8, reuse=1, target_period=999
    )
    episodes = [episode for own in run_steps(agent, 50) for episode in own]
    actor, generator = copy.deepcopy(agent.network), torch.Generator().manual_seed(0)
    for parameter in (*agent.network.parameters(), *agent.target.parameters()):  # stored states become stale
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    traces = agent.replay.sample_traces(120, np.random.default_rng(0))
    _, gradients, priorities = agent.compute_loss(traces)

    def h(x):
        return np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + 1e-3 * x

    by_start = {np.float32(s[0][0]): (episode, t) for episode in episodes for t, s in enumerate(episode)}
    starts, losses, expected = traces.sequences.row_counts.cumsum() - traces.sequences.row_counts, [], []
    for start, priority in zip(starts, traces.priorities, strict=True):
        episode, t = by_start[traces.sequences.table[start, 0, 0]]
        steps, burn_start, outputs = episode[t : t + 6], max(t - 6, 0), []
        for network in (agent.network, agent.target):
            state = unroll(actor, episode[:burn_start])[1] if burn_start else None
            outputs.append(
                unroll(network, steps, unroll(network, episode[burn_start:t], state)[1] if t else None)[0]
            )
        (q, target_q), errors = outputs, []
        for index, step in enumerate(steps):
            end = min(index + 2, len(steps))
            target = invert_rescaling(target_q[end, q[end].argmax()].item())
            for _, _, reward, terminated, *_ in reversed(steps[index:end]):
                target = reward + GAMMA * (not terminated) * target
            errors.append(q[index, step[1]] - h(target))
        errors = torch.stack(errors)
        losses.append(errors.square() / 2 * (priority / traces.priorities.min()) ** -0.6)
        expected.append((0.9 * errors.abs().max() + 0.1 * errors.abs().mean()).item() ** 0.9)
    assert {len(table) for _, table in traces.burn_ins} == {3, 6} and np.ptp(traces.priorities) > 0
    assert_gradients(gradients, torch.cat(losses).mean(), agent)
    np.testing.assert_allclose(priorities, expected, rtol=1e-3)


def test_r2d2_copies_its_weights_to_the_target_network_periodically():
    agent = create_agent("r2d2", context=2, period=2, burn_in=0, batch=4, target_period=3, learning_rate=0.01)
    compute_loss, is_equal = agent.compute_loss, []

    def compare_and_compute(traces):
        is_equal.append(
            all(map(torch.equal, agent.network.parameters(), agent.target.parameters(), strict=True))
        )
        return compute_loss(traces)

    agent.compute_loss = compare_and_compute
    run_steps(agent, 6)
    assert is_equal[:7] == [True, False, False, True, False, False, True]


@given(st.floats(-1e6, 1e6))
def test_the_value_rescaling_is_inverted(value):
    assert invert_rescaling(rescale_values(value)) == pytest.approx(value, rel=1e-9, abs=1e-9)


def fill_replay(capacity, period, spans, seed):
    """A row's inputs are the episode's number and the step's. Returns each ended episode's length too."""
    rollout, rng = RolloutBuffer(WIDTH, period, 2, 2), np.random.default_rng(seed)
    replay, lengths = PrioritizedTraceBuffer(capacity, rollout, *spans), {}
    inputs, zeros = np.float32([[slot + 1, 0] for slot in range(WIDTH)]), np.zeros(WIDTH)
    for _ in range(80):
        ended = rng.random(WIDTH) < 0.1
        rollout.append(inputs, zeros.astype(int), ended, Step(zeros, zeros, zeros, ended, ended))
        inputs = inputs + np.float32([0, 1])
        rollout.write_final_rows(inputs)
        replay.add_linked(rollout, slots := rollout.find_complete_slots(ended), ended)
        rollout.start_sequences(slots, inputs, ended)
        lengths |= dict(inputs[ended].tolist())
        inputs[ended] = inputs[ended] * [1, 0] + [WIDTH, 0]
    return replay, lengths


@settings(max_examples=25)
@given(st.integers(60, 400), st.integers(1, 4), st.integers(1, 3), st.integers(0, 3), st.integers(0, 99))
def test_a_trace_is_complete_and_follows_its_burn_in_and_stored_state(
    capacity, period, span, burn_span, seed
):
    replay, lengths = fill_replay(capacity, period, (span, burn_span), seed)
    sequences, burn_ins, *_ = replay.sample_traces(200, np.random.default_rng(0))
    prefixes = {
        index: table[:, column] for indices, table in burn_ins for column, index in enumerate(indices)
    }
    for index, (start, end) in enumerate(pairwise([0, *sequences.row_counts.cumsum()])):
        trace = sequences.table[start:end, 0]
        rows = np.concatenate([prefixes.get(index, trace[:0]), trace])
        (episode, first_step), last_step = rows[0, :2], rows[-1, 1]
        assert rows[:, :2].tolist() == [[episode, first_step + t] for t in range(len(rows))]
        assert (rows[:, -4] >= 0).tolist() == [True] * (len(rows) - 1) + [False]
        assert len(trace) - 1 == span * period or last_step == lengths[episode]
        assert len(rows) - len(trace) <= burn_span * period
        assert sequences.states[index].tolist() == ([episode, first_step] if first_step else [0, 0])


def test_traces_are_sampled_in_proportion_to_their_priorities():
    replay, _ = fill_replay(100, 2, (1, 0), 0)
    ids = np.arange(replay.oldest_index, replay.added_count)
    replay.update_priorities(ids, priorities := ids % 3 * 1.0)
    sampled = replay.sample_traces(100_000, np.random.default_rng(0)).ids
    frequencies = np.bincount(sampled - ids[0], minlength=len(ids)) / len(sampled)
    np.testing.assert_allclose(frequencies, priorities / priorities.sum(), atol=0.005)


@pytest.mark.parametrize("memory", ["lstm", "mamba", "stack", "mlp"])
def test_sequences_of_very_unequal_lengths_unroll_as_they_do_alone(memory):
    agent, rng = create_agent("pqn", memory=memory), np.random.default_rng(0)
    network, row_counts = agent.network, np.array([3, 200, 2, 2, 30, 2, 3, 150])
    groups = group_sequences(row_counts)
    assert len(groups) > 1 and sum(np.prod(group.shape) for group in groups) < 2 * row_counts.sum()
    table = rng.standard_normal((row_counts.sum(), 1, 6), np.float32)
    states = rng.standard_normal((len(row_counts), network.memory.state_size), np.float32)
    outputs, backward = network.unroll_packed(PackedSequences(table, states, row_counts))
    inputs = torch.from_numpy(table[..., :2].copy())
    pieces = zip(inputs.split(row_counts.tolist()), torch.from_numpy(states)[:, None], strict=True)
    features = torch.cat([network.memory(*piece)[0] for piece in pieces])
    expected = network.head.forward_in_torch(features[:, 0], inputs[:, 0])[0][:, None]
    torch.testing.assert_close(torch.from_numpy(outputs), expected, rtol=1e-4, atol=1e-5)
    d_outputs = rng.standard_normal(outputs.shape, np.float32) / len(table)
    assert_gradients(backward(d_outputs), (expected * torch.from_numpy(d_outputs)).sum(), agent)
    torch.testing.assert_close(
        network._unroll_groups_in_torch(table[:, 0, :2].copy(), states, groups), expected
    )
