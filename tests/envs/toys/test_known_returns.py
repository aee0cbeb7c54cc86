"""The stated returns, against scripted policies, exhaustive search on the dynamics, and other derivations."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdpbench.envs.registry import TASKS
from hdpbench.envs.toys.tiger import Tiger

SETTINGS = [
    *[("t-maze", {"length": n, "active": active}) for n in (1, 10, 200) for active in (False, True)],
    *[("memory-chain", {"length": n, "bits": bits}) for n, bits in ((1, 1), (10, 3), (100, 8))],
    *[("memory-chain", {"length": n, "bits": 2, "interference": True}) for n in (1, 10, 100)],
    *[("t-maze", {"length": n, "distractors": 6}) for n in (1, 10, 100)],
    *[("repeat-previous", {"lag": n}) for n in (1, 3, 63)],
    *[("tiger", {"accuracy": p}) for p in (0.95, 0.85, 0.7, 0.6)],
    *[("heaven-hell", {"distance": n}) for n in (1, 3, 20)],
    *[("parity", {"bits": n}) for n in (2, 7, 64)],
    *[("levy-area", {"length": n}) for n in (2, 7, 64)],
    *[("hidden-drift", {"agreement": p}) for p in (0.75, 0.6, 0.55)],
    *[("transient-impact", {"trades": n, "recovery": k}) for n, k in ((2, 1), (10, 5), (50, 20))],
]


def make_task(name, size=1, **options):
    return TASKS[name](TASKS[name].Options.parse(options), size)


def run_policy(task, act, notes=0):
    """The return and the length of one episode per slot."""
    active, notes = np.ones(task.size, bool), np.zeros((task.size, notes))
    task.reset(active, np.arange(task.size))
    returns, lengths = np.zeros(task.size), np.zeros(task.size, int)
    while active.any():
        task.step(act(task.observation, notes), active)
        returns += active * task.reward * task.discount**lengths
        lengths += active
        active &= ~(task.terminated | task.truncated)
    return returns, lengths


def run_script(task, policy):
    script = task.scripts()[policy]
    return run_policy(task, script.act, script.notes)


@pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)
def test_scripts_earn_the_stated_returns(name, options):
    task = make_task(name, TASKS[name].test_episodes, **options)
    for policy, expected in (
        ("optimal", task.compute_returns().optimal),
        ("baseline", task.compute_returns().memoryless),
    ):
        returns, lengths = run_script(task, policy)
        assert returns.mean() == pytest.approx(expected, abs=1e-12 + 4 * returns.std() / math.sqrt(task.size))
        assert lengths.max() <= task.horizon
        assert name in ("tiger", "heaven-hell") or lengths.min() == task.horizon
    assert task.scripts()["baseline"].notes == 0


@pytest.mark.parametrize("name", sorted({name for name, _ in SETTINGS} - {"transient-impact"}))
def test_default_test_noise_is_small_relative_to_the_gap(name):
    task = make_task(name, TASKS[name].test_episodes)
    floor, ceiling, note, _ = task.references()
    assert "sees only" in note
    for policy in "optimal", "baseline":
        assert run_script(task, policy)[0].std() / math.sqrt(task.size) < 0.025 * (ceiling - floor)


class ExhaustiveSearch:
    """Evaluates every policy on the compiled dynamics, with one slot for each random outcome."""

    def __init__(self, task_class, options, likelihood=None, sample_count=4000):
        options = task_class.Options.parse(options)
        probe, all_slots = task_class(options, sample_count), np.ones(sample_count, bool)
        probe.reset(all_slots, np.arange(sample_count))
        observations = [probe.observation.copy()]
        for _ in range(probe.horizon):
            probe.step(np.zeros(sample_count, np.int64), all_slots)
            observations.append(probe.observation.copy())
        hidden = [probe.states[field] for field in probe.states.dtype.names if field != "rng_key"]
        outcomes = np.column_stack(observations + hidden)
        _, seeds = np.unique(outcomes.view(f"V{outcomes.strides[0]}"), return_index=True)
        self.probability = np.full(len(seeds), 1 / len(seeds))
        if likelihood:
            self.probability = likelihood(probe.states[seeds], np.hstack(observations[1:])[seeds])
        assert self.probability.sum() == pytest.approx(1), "some random outcome was never sampled"
        self.task = task_class(options, len(seeds))
        self.task.reset(all_slots[: len(seeds)], seeds)
        self.start = 0, self.task.states.copy(), self.task.observation.copy(), np.ones(len(seeds), bool)
        self.cache = {}

    def simulate_step(self, t, states, active, actions):
        task = self.task
        task.states[:] = states
        task.step(np.array(actions, np.int64), active)
        reward = task.discount**t * (self.probability * task.reward)[active].sum()
        still_active = active & ~(task.terminated | task.truncated)
        return reward, (t + 1, task.states.copy(), task.observation.copy(), still_active)

    def find_optimal(self, t, states, observation, active):
        key = t, str(states[active].tolist()), observation[active].tobytes()
        if key not in self.cache:
            total = 0
            for observed in {tuple(row) for row in observation[active]}:
                is_same = active & (observation == observed).all(axis=1)
                successors = [
                    self.simulate_step(t, states, is_same, [a] * len(active))
                    for a in range(self.task.action_space.n)
                ]
                total += max(reward + self.find_optimal(*node) for reward, node in successors)
            self.cache[key] = total
        return self.cache[key]

    def find_memoryless(self, t, states, observation, active, policy):
        if not active.any():
            return 0
        observed = [tuple(row) for row in observation.tolist()]
        undecided = (
            [] if t < self.task.warmup else list(set(itertools.compress(observed, active)) - set(policy))
        )
        best = -math.inf
        for choices in itertools.product(range(self.task.action_space.n), repeat=len(undecided)):
            extended = policy | dict(zip(undecided, choices, strict=True))
            reward, node = self.simulate_step(t, states, active, [extended.get(row, 0) for row in observed])
            best = max(best, reward + self.find_memoryless(*node, extended))
        return best


def make_likelihood(field, probability):
    return lambda states, signs: (
        np.where(signs == states[field][:, None], probability, 1 - probability).prod(1) / 2
    )


class ShortTiger(Tiger):
    horizon = 4


@pytest.mark.parametrize(
    ("task_class", "options", "search_options"),
    [
        *[(TASKS["t-maze"], {"length": n, "active": on}, {}) for n in (1, 2, 4) for on in (False, True)],
        (TASKS["memory-chain"], {"length": 1}, {}),
        (TASKS["memory-chain"], {"length": 3, "bits": 3}, {}),
        (TASKS["repeat-previous"], {"lag": 1, "answers": 2}, {}),
        (TASKS["repeat-previous"], {"lag": 2, "answers": 1}, {}),
        (
            ShortTiger,
            {"accuracy": 0.9},
            {"likelihood": make_likelihood("tiger", 0.9), "sample_count": 200_000},
        ),
        (
            ShortTiger,
            {"accuracy": 0.8},
            {"likelihood": make_likelihood("tiger", 0.8), "sample_count": 20_000},
        ),
        *[(TASKS["heaven-hell"], {"distance": n}, {}) for n in (1, 2)],
        *[(TASKS["parity"], {"bits": n}, {}) for n in (2, 5)],
        (TASKS["memory-chain"], {"length": 2, "interference": True}, {}),
        (TASKS["t-maze"], {"length": 1, "distractors": 1}, {}),
        (TASKS["levy-area"], {"length": 2}, {}),
        (
            TASKS["hidden-drift"],
            {"agreement": 0.7, "length": 5},
            {"likelihood": make_likelihood("trend", 0.7)},
        ),
        (TASKS["transient-impact"], {"trades": 4, "recovery": 3}, {}),
    ],
    ids=lambda value: getattr(
        value, "__name__", str(list(value.values()) if type(value) is dict else "")[:12]
    ),
)
def test_exhaustive_search_finds_the_stated_returns(task_class, options, search_options):
    search = ExhaustiveSearch(task_class, options, **search_options)
    assert search.find_optimal(*search.start) == pytest.approx(
        search.task.compute_returns().optimal, abs=1e-12
    )
    assert search.find_memoryless(*search.start, {}) == pytest.approx(
        search.task.compute_returns().memoryless, abs=1e-12
    )


@pytest.mark.parametrize(
    ("name", "options", "floor", "ceiling"),
    [
        ("tiger", {}, -7.175, 3.7702),
        ("heaven-hell", {}, 0, 0.9044),
        ("levy-area", {"length": 8}, 0, 0.8530),
        ("levy-area", {"length": 16}, 0, 0.9357),
        ("hidden-drift", {}, 1.96, 6.2474),
    ],
)
def test_standard_settings_have_the_known_values(name, options, floor, ceiling):
    assert make_task(name, **options).references()[:2] == pytest.approx((floor, ceiling), abs=5e-5)


def test_the_levy_optimum_matches_a_count_of_walks():
    walks = Counter({(0, 0, 0): 1})
    for length in range(1, 19):
        walks, previous_walks = Counter(), walks
        for (x, y, area), count in previous_walks.items():
            for dx, dy in (1, 0), (-1, 0), (0, 1), (0, -1):
                walks[x + dx, y + dy, area + x * dy - y * dx] += count
        nonzero_fraction = sum(count for (_, _, area), count in walks.items() if area) / 4**length
        assert length < 2 or make_task("levy-area", length=length).compute_returns().optimal == pytest.approx(
            nonzero_fraction, abs=1e-13
        )


@given(st.integers(2, 40), st.integers(1, 30))
def test_the_impact_optimum_solves_the_continuous_problem(trades, recovery):
    times = np.arange(trades)
    impact = (1 - 1 / recovery) ** abs(times - times[:, None])
    min_cost = 0.5 / np.linalg.solve(impact, np.ones(trades)).sum()
    task = make_task("transient-impact", trades=trades, recovery=recovery)
    assert run_script(task, "optimal")[0][0] == pytest.approx(-min_cost) == task.compute_returns().optimal


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("transient-impact", {}),
        ("tiger", {"accuracy": 1}),
        ("tiger", {"accuracy": 0.5}),
        ("hidden-drift", {"agreement": 0.5}),
        ("hidden-drift", {"agreement": 1}),
        ("hidden-drift", {"length": 2}),
        ("mountain-car", {"force": 0.0005}),
        ("mountain-car", {"length": 100}),
    ],
)
def test_a_setting_with_no_gap_has_no_score(name, options):
    assert make_task(name, **options).references() is None


def test_a_stochastic_policy_beats_the_heaven_hell_floor_as_its_note_says():
    rng = np.random.default_rng(0)

    def act_stochastically(observation, notes):
        _, y, cue = observation.T
        vertical_action = np.where((y == 0) & (rng.random(len(y)) < 0.7), 3, 1)
        return np.select([y == 1, cue < 0], [0, 3], vertical_action)

    returns, _ = run_policy(make_task("heaven-hell", 4000, distance=1), act_stochastically)
    assert returns.mean() > 0.2


@pytest.mark.parametrize("length", [200, 600, 3000])
def test_the_cartpole_controller_balances_and_the_memoryless_rule_does_not(length):
    task = make_task("cartpole-position", 300, length=length)
    assert run_script(task, "optimal")[0] == pytest.approx(1)
    assert task.success.all()
    assert run_script(task, "baseline")[1].max() < 100


@pytest.mark.parametrize("options", [{"force": 0.0015}, {}, {"force": 0.0007, "length": 300}])
def test_the_mountain_car_baseline_reaches_the_goal_and_a_random_policy_does_not(options):
    task, rng = make_task("mountain-car", 500, **options), np.random.default_rng(0)
    baseline_returns = run_script(task, "baseline")[0]
    assert task.success.mean() > 0.99
    random_returns = run_policy(task, lambda *_: rng.integers(3, size=task.size))[0]
    assert task.success.mean() < 0.02
    assert baseline_returns.mean() > random_returns.mean() + 0.4
    assert task.references()[:2] == ("random", "baseline")
