"""R2D2, PQN and PPO on test seeds, beside the implementations that users would otherwise run.

`HDPBENCH_PQN_PEER` is a command that trains purejaxql's recurrent PQN on its memory chain of length 100. For
each JSON line with `parameters` and `steps`, it prints the CPU seconds of one run, without compilation.
"""

import json
import os
import shlex
import subprocess
from functools import partial
from statistics import median

import gymnasium
import numpy as np
import pytest
import torch
from workloads import evaluate_recurrent_ppo

from hdpbench.benchmark.training.trainer import train_and_test
from hdpbench.envs.toys.memory_chain import MemoryChain

pytestmark = pytest.mark.long

SEEDS = range(5)
PQN_PEER = os.environ.get("HDPBENCH_PQN_PEER")
PQN_SIZES = {10_000: {}, 27_000: {"hidden": 72}}
PPO_STEPS = 100_000


class UnmaskedChain(MemoryChain):
    """As in gymnax, the learner is not told that only the last action counts."""

    def set_horizon(self, options):
        super().set_horizon(options)
        self.warmup = 0


def run_seeds(bench, agent, task, steps, options=None, **task_options):
    settings = {"agent_options": options, "task_options": task_options, "steps": steps, "eval_every": 0}
    train = partial(train_and_test, agent, task, test_episodes=256, **settings)
    bench.time(lambda: np.array([train(seed=seed).record.test_return for seed in SEEDS]))
    bench.record_metric("mean return", bench.result.mean())
    return bench.result


@pytest.mark.parametrize("task", [MemoryChain, UnmaskedChain])
@pytest.mark.parametrize(("parameters", "peer_count"), [(10_000, 1), (27_000, 5)])
def test_pqn_solves_as_many_chains_as_purejaxql(bench, parameters, peer_count, task):
    """`peer_count` was measured as docs/learners.md describes."""
    returns = run_seeds(bench, "pqn", task, 100_000, PQN_SIZES[parameters], length=100)
    bench.record_metric("seeds in five", (returns >= 0.9).sum(), at_least=peer_count)


@pytest.mark.skipif(not PQN_PEER, reason="HDPBENCH_PQN_PEER is not set")
@pytest.mark.parametrize("parameters", PQN_SIZES)
def test_pqn_speed_beside_purejaxql(bench, parameters):
    steps, pipes = 16 * 4096, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    settings = {"agent_options": PQN_SIZES[parameters], "task_options": {"length": 100}, "steps": steps}
    train = partial(train_and_test, "pqn", UnmaskedChain, eval_every=0, test_episodes=1, **settings)

    def time_peer():
        print(json.dumps({"parameters": parameters, "steps": steps}), file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with subprocess.Popen(shlex.split(PQN_PEER), **pipes) as process:
        seconds = bench.time(train, rounds=5, warm_up=True, peers={"purejaxql": time_peer}, statistic=median)
    bench.record_metric("parameters", bench.result.record.parameters)
    bench.record_metric("steps/s", steps / seconds)
    bench.record_speedup(seconds, at_least=2)


def train_recurrent_ppo(seed):
    """sb3-contrib's PPO with `ppo`'s defaults. Its value loss lacks the factor of one half."""
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    def make_envs(count):
        return make_vec_env(
            partial(gymnasium.make, "hdpbench/cartpole-position-v0"), count, seed=seed + count
        )

    def make_test_envs(count):
        test_envs = VecNormalize(make_envs(count), training=False, norm_reward=False)
        test_envs.obs_rms = envs.obs_rms
        return test_envs

    envs = VecNormalize(make_envs(32))
    network = {"lstm_hidden_size": 32, "net_arch": [64, 64], "activation_fn": torch.nn.ReLU}
    model = RecurrentPPO(
        "MlpLstmPolicy", envs, lambda remaining: 2.5e-4 * max(remaining, 0), n_steps=128, batch_size=1024,
        n_epochs=4, ent_coef=0.01, vf_coef=0.25, policy_kwargs=network, seed=seed, device="cpu",
    )  # fmt: skip
    return evaluate_recurrent_ppo(model.learn(PPO_STEPS), make_test_envs, 64, 1)


def test_ppo_beside_sb3_contrib(bench):
    pytest.importorskip("sb3_contrib")
    returns = run_seeds(bench, "ppo", "cartpole-position", PPO_STEPS, {"memory": "lstm"})
    peer_return = np.mean([train_recurrent_ppo(seed) for seed in SEEDS])
    bench.record_metric("sb3-contrib's mean return", peer_return)
    bench.record_metric("our lead", returns.mean() - peer_return, at_least=0)


@pytest.mark.parametrize(
    ("task", "options", "min_count"),
    [("cartpole-position", {}, 4), ("memory-chain", {"context": 120}, 4), ("memory-chain", {}, None)],
)
def test_r2d2_solves(bench, task, options, min_count):
    """With the published trace of 80 steps, no gradient reaches a cue that is 100 steps old."""
    returns = run_seeds(bench, "r2d2", task, 200_000, options, **({"length": 100} if "chain" in task else {}))
    bench.record_metric("seeds in five", (returns >= 0.9).sum(), at_least=min_count)
