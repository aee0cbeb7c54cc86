"""The board toys beside POPGym itself, at its three sizes."""

import math

import numpy as np
import pytest
from support.board_tasks import create_policy, create_task, get_layouts, measure_returns

pytestmark = pytest.mark.slow
EPISODE_COUNT = 60
SETTINGS = {
    "ConcentrationEasy": ("concentration", {"cards": 52, "ranks": 2}),
    "ConcentrationMedium": ("concentration", {"cards": 104, "ranks": 2}),
    "ConcentrationHard": ("concentration", {"cards": 52, "ranks": 13}),
    "BattleshipEasy": ("battleship", {"side": 8}),
    "BattleshipMedium": ("battleship", {"side": 10}),
    "BattleshipHard": ("battleship", {"side": 12}),
    "MineSweeperEasy": ("minesweeper", {"side": 4}),
    "MineSweeperMedium": ("minesweeper", {"side": 6}),
    "MineSweeperHard": ("minesweeper", {"side": 8}),
}


def get_peer_layout(name, peer):
    state = peer.get_state()
    return state == 1 if name == "minesweeper" else state[0].ravel()


def is_same_observation(name, task, observation, action, expected):
    if name == "battleship":
        return observation[0] == expected
    if name == "minesweeper":
        return not observation.any() or observation.argmax() == expected
    _, shown, matched = np.split(observation, [1, 1 + task.rank_count])
    is_face_up = expected != task.rank_count
    return (
        shown.argmax() == expected[action]
        and is_face_up[matched == 1].all()
        and is_face_up.sum() <= matched.sum() + 2
    )


@pytest.mark.parametrize("policy", ["random", "baseline", "expert"])
@pytest.mark.parametrize("peer_name", SETTINGS)
def test_a_policy_earns_the_same_as_in_popgym(peer_name, policy):
    """On POPGym's layouts every step is equal, and on the toy's own the mean return is."""
    name, options = SETTINGS[peer_name]
    peer_class = getattr(pytest.importorskip(f"popgym.envs.{name}"), peer_name)
    task, peers = create_task(name, EPISODE_COUNT, **options), [peer_class() for _ in range(EPISODE_COUNT)]
    for seed, (peer, layout) in enumerate(zip(peers, get_layouts(name, task), strict=True)):
        peer.reset(seed=seed)
        assert sorted(layout) == sorted(get_peer_layout(name, peer))
        layout[:] = get_peer_layout(name, peer)

    act, active, peer_returns = create_policy(task, policy), np.ones(task.size, bool), np.zeros(task.size)
    while active.any():
        task.step(actions := act(task.observation), active)
        for slot in np.flatnonzero(active):
            action = actions[slot] if name == "concentration" else divmod(actions[slot], options["side"])
            observation, reward, terminated, truncated, _ = peers[slot].step(action)
            assert math.isclose(task.reward[slot], reward)
            assert task.terminated[slot] == (terminated or truncated)
            assert slot >= 10 or is_same_observation(name, task, task.observation[slot], action, observation)
            peer_returns[slot] += reward
        active &= ~task.terminated

    returns = measure_returns(create_task(name, 3 * EPISODE_COUNT, **options), policy)
    standard_error = math.sqrt(returns.var() / len(returns) + peer_returns.var() / len(peer_returns))
    assert returns.mean() == pytest.approx(peer_returns.mean(), abs=4 * standard_error)
