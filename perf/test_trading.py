"""TD3 beside Stable-Baselines3's, and the cost of a million bars."""

from functools import partial
from statistics import median

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.wrappers import FlattenObservation, FrameStackObservation
from timing import HDPBENCH, linux_only, measure_cpu_seconds, measure_peak_megabytes
from workloads import write_bars

from hdpbench import Batch, read_candles
from hdpbench.agents.learners.td3.agent import Td3Options
from hdpbench.benchmark.training.run_config import create_run_config
from hdpbench.benchmark.training.trainer import Trainer, train_and_test

PENDULUM = {
    "lookback_window": 1,
    "frame_stack": 1,
    "hidden": 64,
    "batch_size": 128,
    "learning_rate": 0.001,
    "discount": 0.98,
    "tau": 0.005,
    "policy_noise": 0.2,
    "noise_clip": 0.5,
    "exploration_noise": 0.1,
}
PENDULUM_STEPS = 12_000


def create_sb3_td3(env, options, seed=0):
    """Stable-Baselines3's TD3 with the same hyperparameters."""
    sb3 = pytest.importorskip("stable_baselines3")
    return sb3.TD3(
        "MlpPolicy",
        env,
        learning_rate=options.learning_rate,
        buffer_size=PENDULUM_STEPS,
        learning_starts=options.random_steps,
        batch_size=options.batch_size,
        tau=options.tau,
        gamma=options.discount,
        action_noise=sb3.common.noise.NormalActionNoise(np.zeros(1), np.full(1, options.exploration_noise)),
        policy_delay=options.policy_freq,
        target_policy_noise=options.policy_noise,
        target_noise_clip=options.noise_clip,
        policy_kwargs={"net_arch": [options.hidden] * 2},
        seed=seed,
        device="cpu",
    )


def test_updates_beside_stable_baselines3(bench):
    options = Td3Options()
    frames = FrameStackObservation(gymnasium.make("hdpbench/trading-v0"), options.lookback_window)
    theirs = create_sb3_td3(FlattenObservation(FrameStackObservation(frames, options.frame_stack)), options)
    theirs.learn(options.random_steps + 2)
    run = Trainer(create_run_config("td3", "trading", episodes=1, eval_every=0))

    def run_updates(updates):
        target_updates = run.agent.updates + updates
        while run.agent.updates < target_updates:
            run.train(deadline=0)

    run_updates(2)
    # Only ours includes acting and stepping. Rounds are short, so that both run under the same load.
    peers = {"Stable-Baselines3": partial(measure_cpu_seconds, lambda: theirs.train(6, options.batch_size))}
    elapsed = bench.time(lambda: run_updates(6), rounds=7, peers=peers, statistic=median)
    bench.record_metric("updates/s", 6 / elapsed)
    bench.record_speedup(elapsed, at_least=3)


@pytest.mark.long
def test_pendulum_beside_stable_baselines3(bench):
    models = [create_sb3_td3("Pendulum-v1", Td3Options(**PENDULUM), seed) for seed in range(5)]
    settings = {"agent_options": PENDULUM, "task_options": {"id": "Pendulum-v1"}, "steps": PENDULUM_STEPS}
    train = partial(train_and_test, "td3", "gymnasium", eval_every=0, test_episodes=1, **settings)
    peers = {
        "Stable-Baselines3": partial(measure_cpu_seconds, lambda: [m.learn(PENDULUM_STEPS) for m in models])
    }
    bench.record_speedup(bench.time(lambda: [train(seed=seed).agent for seed in range(5)], peers=peers))
    ours = [evaluate_on_pendulum(create_greedy_policy(agent)) for agent in bench.result]
    theirs = [
        evaluate_on_pendulum(lambda observation, m=m: m.predict(observation, deterministic=True)[0])
        for m in models
    ]
    for seed, (our_return, their_return) in enumerate(zip(ours, theirs, strict=True)):
        bench.record_metric(f"return of seed {seed}, beside their {their_return:.0f}", our_return)
    # Either learner has an occasional seed that has not converged, which would dominate a mean of five.
    bench.record_metric("median return", median(ours), at_least=max(median(theirs) - 20, -200))


def create_greedy_policy(agent):
    def act(observation):
        size = len(observation)
        return agent.act(Batch(size, False, None, observation, np.ones(size, bool), agent.new_memory(size)))

    return act


def evaluate_on_pendulum(policy, episodes=50):
    """Both learners are scored from the same starts."""
    envs = gymnasium.make_vec("Pendulum-v1", episodes)
    observation, total = envs.reset(seed=10**6)[0], 0
    for _ in range(200):
        observation, reward, *_ = envs.step(policy(observation))
        total += reward.mean()
    return total


@pytest.fixture(scope="module")
def million_bars(tmp_path_factory):
    return write_bars(tmp_path_factory.mktemp("bars") / "million.csv", 10**6)


def test_reading_a_million_bars_beside_pandas(bench, million_bars):
    theirs = partial(
        measure_cpu_seconds, lambda: pd.read_csv(million_bars, index_col="time", parse_dates=True)
    )
    elapsed = bench.time(lambda: read_candles(million_bars), peers={"pandas": theirs})
    bench.record_metric("seconds", elapsed)
    bench.record_speedup(elapsed, at_least=1)


# One pass over the training part, with checkpoints on the way and updates at its end, then the test.
ONE_PASS = """
seeds = 1
steps = 700_000
eval_every = 0
checkpoint_every = 20
agents = [{ name = "td3", random_steps = 699_500 }]
# Costs would ruin the random trader early.
envs = [{ name = "trading", data = "million.csv", transaction_cost = 0 }]
"""


@pytest.mark.long
@linux_only
def test_training_on_a_million_bars(bench, million_bars):
    million_bars.with_name("one-pass.toml").write_text(ONE_PASS)
    bench.time(
        lambda: measure_peak_megabytes(*HDPBENCH, "run", "one-pass.toml", directory=million_bars.parent)
    )
    bench.record_metric("MB in the largest process", bench.result, at_most=1000)
