"""`concentration`, `battleship` and `minesweeper` beside POPGym, and the speed of their scripts."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from stepping import make_single_loop, open_task, sample_actions
from timing import measure_cpu_seconds

WIDTH, STEP_COUNT = 256, 3000
SETTINGS = {
    "ConcentrationEasy": ("concentration", {"cards": 52, "ranks": 2}),
    "ConcentrationMedium": ("concentration", {"cards": 104, "ranks": 2}),
    "ConcentrationHard": ("concentration", {"cards": 52, "ranks": 13}),
    "BattleshipEasy": ("battleship", {"side": 8}),
    "BattleshipHard": ("battleship", {"side": 12}),
    "MineSweeperEasy": ("minesweeper", {"side": 4}),
    "MineSweeperHard": ("minesweeper", {"side": 8}),
}

each_setting = pytest.mark.parametrize("peer", SETTINGS)


def make_loop(env, actions):
    """Steps a vector environment, which resets itself."""
    env.reset(seed=0)

    def run_steps():
        for batch in actions:
            env.step(batch)

    return run_steps


def make_peer_loop(peer):
    pytest.importorskip("popgym")
    env = gymnasium.make(f"popgym-{peer}-v0")
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(STEP_COUNT)]
    env.reset(seed=0)

    def run_steps():
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return {"POPGym": partial(measure_cpu_seconds, run_steps)}


@each_setting
def test_single_environment_beside_popgym(bench, peer):
    name, options = SETTINGS[peer]
    run_steps = make_single_loop(f"hdpbench/{name}-v0", STEP_COUNT, **options)
    elapsed = bench.time(run_steps, rounds=7, peers=make_peer_loop(peer))
    bench.record_metric("steps/s", STEP_COUNT / elapsed)
    bench.record_speedup(elapsed, at_least=2)


@each_setting
def test_vector_environment_beside_popgym(bench, peer):
    name, options = SETTINGS[peer]
    envs = gymnasium.make_vec(f"hdpbench/{name}-v0", WIDTH, **options)
    actions = sample_actions(envs.single_action_space, 300, WIDTH)
    elapsed = bench.time(make_loop(envs, list(actions)), rounds=5, peers=make_peer_loop(peer))
    bench.record_metric("steps/s", actions.size / elapsed)
    bench.record_speedup(elapsed * STEP_COUNT / actions.size, at_least=20)


@each_setting
def test_expert_script(bench, peer):
    name, options = SETTINGS[peer]
    task = open_task(name, 500, **options)
    script = task.scripts()["expert"]

    def run_episodes():
        active, notes = np.ones(task.size, bool), np.zeros((task.size, script.notes))
        task.reset(active, np.arange(task.size))
        while active.any():
            task.step(script.act(task.observation, notes), active)
            active &= ~task.terminated

    bench.record_metric("seconds for 500 episodes", bench.time(run_episodes), at_most=2)
