"""The exact returns of `gaussian-signal` and `alpha-execution`, against published values and simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import solve_toeplitz

import hdpbench
from hdpbench.benchmark.training.trainer import train_and_test
from hdpbench.envs.registry import TASKS

CONTINUOUS = {"choices": 1001, "max_action": 10}
WINDOW_SCRIPTS = {1: "baseline", 4: "window-4", 16: "window-16", 2000: "optimal"}


def create_task(name, size=1, phase="train", **options):
    return TASKS[name](TASKS[name].Options.parse(options), size, phase)


def run_script(task, name):
    """The rewards, the actions and the observations that followed, each as (steps, episodes, ...)."""
    script, slots, rows = task.scripts()[name], np.ones(task.size, np.bool_), []
    task.reset(slots, np.arange(task.size))
    notes = np.zeros((task.size, script.notes))
    while not task.terminated.all():
        task.step(actions := script.act(task.observation, notes), slots)
        rows.append((task.reward.copy(), actions, task.observation.copy()))
    return map(np.array, zip(*rows, strict=True))


def assert_mean(samples, expected):
    assert abs(samples.mean() - expected) < 4 * samples.std() / np.sqrt(len(samples)) < 0.3 * expected


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("gaussian-signal", {}, [13.00, 21.74, 27.18, 27.52]),
        ("gaussian-signal", {"persistence": 0.99, "drift_sd": 0.2}, [6.17, 11.46, 18.12, 21.40]),
        ("gaussian-signal", {"process": "cycle", "persistence": 0.99}, [12.52, 15.65, 28.01, 32.61]),
        ("gaussian-signal", {"process": "fractional"}, [67.58, 82.25, 86.25, 87.07]),
        ("alpha-execution", CONTINUOUS, [24.77, 68.28, 103.98, 106.00]),
        (
            "alpha-execution",
            CONTINUOUS | {"process": "fractional", "hurst": 1 / 3},
            [3.13, 6.08, 9.00, 10.19],
        ),
    ],
)
def test_window_returns_are_those_derived_independently(name, options, expected):
    task = create_task(name, **options)
    assert [task.compute_window_return(w) for w in WINDOW_SCRIPTS] == pytest.approx(expected, abs=0.012)


@settings(max_examples=20)
@given(st.sampled_from(["drift", "cycle", "fractional"]), st.floats(0.1, 0.99), st.integers(1, 12))
def test_a_windows_return_follows_from_the_yule_walker_equations(process, parameter, window):
    options = {"process": process, "hurst" if process == "fractional" else "persistence": parameter}
    task = create_task("gaussian-signal", length=10, **options)
    g = task.options.compute_autocovariance(14)
    variances = [g[1 : n + 1] @ solve_toeplitz(g[:n], g[1 : n + 1]) for n in np.minimum(range(1, 10), window)]
    assert task.compute_window_return(window) == pytest.approx(np.sqrt(2 / np.pi * np.array(variances)).sum())


@pytest.mark.parametrize("process", ["drift", "fractional"])
@pytest.mark.parametrize(("window", "script"), WINDOW_SCRIPTS.items())
def test_a_signal_script_earns_its_return_in_realised_and_in_expected_rewards(process, window, script):
    training, test = (
        create_task("gaussian-signal", 1000, phase, process=process) for phase in ("train", "test")
    )
    rewards, actions, observations = run_script(training, script)
    np.testing.assert_array_equal(rewards, (actions - 1) * observations[..., 0])
    for samples in (rewards, next(run_script(test, script))):
        assert_mean(samples.sum(axis=0), test.compute_window_return(window))


@pytest.mark.parametrize("options", [{}, {"process": "fractional", "impact": 0.3}])
@pytest.mark.parametrize(("window", "script"), WINDOW_SCRIPTS.items())
def test_an_execution_script_earns_its_return_in_rewards_and_in_real_sales(options, window, script):
    task = create_task("alpha-execution", 8000, length=30, max_action=1.5, **options)
    rewards, actions, observations = run_script(task, script)
    prices, inventory, sales = (
        np.vstack([np.zeros(task.size), observations[..., 0].cumsum(axis=0)]),
        310.0,
        [],
    )
    for sales_left, deviation in zip(
        range(31, 0, -1), [*(actions - 3) / 2, np.zeros(task.size)], strict=True
    ):
        sales.append(inventory / sales_left + deviation)
        inventory = inventory - sales[-1]
    revenue, twap = ((x * (prices - task.options.impact * x)).sum(axis=0) for x in (np.array(sales), 10))
    for samples in (rewards.sum(axis=0), revenue - twap):
        assert_mean(samples, task.compute_window_return(window))


@pytest.mark.parametrize("name", ["gaussian-signal", "alpha-execution"])
def test_a_twin_shows_the_prediction_on_which_the_optimum_acts(name):
    task = create_task(name, 20, observe_state=True, length=40)
    _, actions, observations = run_script(task, "optimal")
    expected = task.select_actions(observations[:-1, :, -1], np.arange(1, 40)[:, None])
    np.testing.assert_array_equal(actions[1:], expected)


def test_an_option_of_another_process_is_refused():
    with pytest.raises(hdpbench.UserError, match=r"hurst = 0.3 has no effect with process = 'drift'"):
        create_task("gaussian-signal", hurst=0.3)


def test_a_return_becomes_the_window_that_earns_it():
    task = create_task("gaussian-signal")
    returns = [-1, *map(task.compute_window_return, (1, 4, 16)), 27.5, 1e9]
    lengths = [task.compute_run_metrics(value)["memory_length"] for value in returns]
    assert lengths == pytest.approx([0, 1, 4, 16, 16.92, 16.92], abs=0.01)


def test_a_reward_that_would_reveal_the_prediction_is_no_input():
    class Observer(hdpbench.Agent):
        largest = 0

        def act(self, batch):
            self.largest = max(self.largest, abs(batch.previous_reward).max())
            return np.zeros(batch.size, np.int64)

    settings = {"steps": 600, "test_episodes": 2, "eval_every": 0}
    assert train_and_test(Observer, "alpha-execution", **settings).agent.largest == 0
    options = {"previous_reward": True, "width": 1, "context": 5}
    table = train_and_test("gru-q", "alpha-execution", agent_options=options, **settings).agent.replay.table
    assert table[:, 0].any() and not table[:, 2].any()
