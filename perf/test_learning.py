"""What the learners reach at their defaults and on test seeds, and in how much time."""

from functools import cache

import gymnasium
import numpy as np
import pytest
import scipy.stats
import torch
from timing import measure_cpu_seconds
from workloads import evaluate_recurrent_ppo

import hdpbench
from hdpbench.benchmark.training.trainer import train_and_test

pytestmark = pytest.mark.long

SEEDS = range(10)
RECURRENT = ["lstm-q", "gru-q"]
POPGYM = "popgym:popgym-RepeatPreviousEasy-v0"
TASKS = {  # name: options, training steps
    "t-maze": ({"length": 50}, 250_000),
    "repeat-previous": ({"lag": 3}, 60_000),
    "tiger": ({}, 30_000),
    "cartpole-position": ({}, 150_000),
    "gymnasium": ({"id": POPGYM}, 60_000),
}
MARKET_EPISODES = {("gru-q", "execution"): 3000}  # and 1000 for the rest
ON_MARKETS = ["gru-q", "sig-mlp-q"]
SPEED_UP = 10


def run_seeds(agent, task, **settings):
    return [train_and_test(agent, task, seed=seed, eval_every=0, **settings).record for seed in SEEDS]


def get_returns(runs):
    return np.array([run.test_return for run in runs])


@cache
def run_on_toy(agent, task):
    if task == "gymnasium":
        pytest.importorskip("popgym")
    options, steps = TASKS[task]
    return run_seeds(agent, task, task_options=options, steps=steps)


def get_target_return(record):
    scale = record.scale
    return 0.95 if "id" in record.spec.task.options else scale.floor + 0.9 * (scale.ceiling - scale.floor)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("agent", RECURRENT)
def test_seeds_that_solve_a_toy(bench, agent, task):
    bench.time(lambda: run_on_toy(agent, task))
    runs = bench.result
    bench.record_metric("seconds a run", np.mean([run.seconds for run in runs]))
    bench.record_metric("seeds in ten", (get_returns(runs) >= get_target_return(runs[0])).sum(), at_least=8)


@pytest.mark.parametrize("task", TASKS)
def test_beside_recurrent_ppo(bench, task):
    """The peer stops when it reaches the score, or at the cap: ten times our slower agent's mean time."""
    peer = pytest.importorskip("sb3_contrib")
    from stable_baselines3.common.env_util import make_vec_env

    ours = max(np.mean([run.seconds for run in run_on_toy(agent, task)]) for agent in RECURRENT)
    target, options = get_target_return(run_on_toy("lstm-q", task)[0]), TASKS[task][0]

    def make_envs(count):
        if task == "gymnasium":
            return make_vec_env(lambda: gymnasium.make(POPGYM), count, seed=count)
        return make_vec_env(lambda: gymnasium.make(f"hdpbench/{task}-v0", **options), count, seed=count)

    # RL Zoo's settings for CartPole without velocities, with constant rates and a network of our size.
    network = {"lstm_hidden_size": 64, "net_arch": [64], "ortho_init": False, "activation_fn": torch.nn.ReLU}
    discount = 0.95 if task == "tiger" else 1
    model = peer.RecurrentPPO(
        "MlpLstmPolicy", make_envs(8), learning_rate=1e-3, n_steps=32, batch_size=256, n_epochs=20,
        gamma=min(discount, 0.98), gae_lambda=0.8, policy_kwargs=network, seed=0, device="cpu",
    )  # fmt: skip

    def train_peer():
        elapsed, best = 0.0, -np.inf
        while elapsed < SPEED_UP * ours and best < target:
            elapsed += measure_cpu_seconds(lambda: model.learn(2048, reset_num_timesteps=False))
            best = max(
                best, evaluate_recurrent_ppo(model, make_envs, 1000 if task == "tiger" else 32, discount)
            )
        return elapsed, best

    bench.time(train_peer)
    elapsed, best = bench.result
    bench.record_metric(f"RecurrentPPO's best return, of the {target:.3f} needed", best)
    bench.record_metric("times our time, when it stopped", elapsed / ours, at_least=SPEED_UP)


@cache
def run_on_market(agent, task):
    return get_returns(run_seeds(agent, task, episodes=MARKET_EPISODES.get((agent, task), 1000)))


@pytest.mark.parametrize("agent", ON_MARKETS)
def test_seeds_within_three_percent_of_the_baseline(bench, agent):
    bench.time(lambda: run_on_market(agent, "execution"))
    ratios = bench.result / run_on_market("baseline", "execution")
    bench.record_metric("the worst seed's cost over the baseline's", ratios.max())
    bench.record_metric("seeds in ten", (ratios <= 1.03).sum(), at_least=9)


@pytest.mark.parametrize("agent", ON_MARKETS)
def test_memory_helps_when_the_inventory_is_hidden(bench, agent):
    bench.time(lambda: run_on_market(agent, "execution-blind"))
    remembering, memoryless = bench.result, run_on_market("mlp-q", "execution-blind")
    bench.record_metric("mean return", remembering.mean())
    bench.record_metric("mlp-q's mean return", memoryless.mean())
    bench.record_metric(
        "p", scipy.stats.ttest_rel(remembering, memoryless, alternative="greater").pvalue, at_most=0.01
    )


@pytest.mark.parametrize(
    ("task", "options", "steps"),
    [
        ("t-maze", {"length": 50}, 100_000),
        ("t-maze", {"length": 1500}, 1_000_000),
        ("levy-area", {}, 100_000),
    ],
)
def test_sig_lsq_on_toys(bench, task, options, steps):
    bench.time(lambda: run_seeds("sig-lsq", task, task_options=options, steps=steps))
    scores = [run.scale.score(run.test_return) for run in bench.result]
    bench.record_metric("the worst seed's score", min(scores))
    bench.record_metric("mean score", np.mean(scores), at_least=0.9)


def test_default_sig_q_never_stalls_at_the_thesis_budget(bench, tmp_path):
    envs = [{"name": "execution", "episodes": 3000, "test_episodes": 300, "eval_every": 0}]
    bench.time(
        lambda: hdpbench.run({"agents": ["sig-q"], "envs": envs, "seeds": 30}, tmp_path, quiet=True).runs
    )
    bench.record_metric("the worst seed's return", bench.result.test_return.min(), at_least=-0.3)


def test_sig_lsq_on_mountain_car(bench):
    bench.time(lambda: run_seeds("sig-lsq", "mountain-car", episodes=800))
    errors = [abs(run.metrics["value"] - run.metrics["realised_value"]) for run in bench.result]
    bench.record_metric("mean return", get_returns(bench.result).mean(), at_least=-0.52)
    bench.record_metric("the largest error of v₀", max(errors), at_most=0.15)


def test_the_mountain_car_matrix(bench, tmp_path):
    bench.time(lambda: hdpbench.run("mountain-car", tmp_path, quiet=True).runs)
    runs = bench.result
    rate = runs.train_steps.sum() / runs.seconds.sum()
    bench.record_metric("training steps/s", rate)
    bench.record_metric("times the 2,000 steps/s of the thesis's code", rate / 2000, at_least=50)
    bench.record_metric("success", runs.success.mean(), at_least=0.99)
    bench.record_metric("mean return", runs.test_return.mean(), at_least=-0.67, at_most=-0.63)
