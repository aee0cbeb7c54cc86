import numpy as np
import pytest

import hdpbench
from hdpbench.agents.registry import AGENTS


def get_failures(agent):
    return [result.message for result in hdpbench.check(agent) if result.verdict == "FAIL"]


def test_the_example_agent_passes_every_check(examples):
    assert [result.verdict for result in hdpbench.check(str(examples / "agent.py"))] == ["ok"] * 6


def test_a_memory_that_is_not_cleared_is_detected(trace_q):
    class KeepsMemory(trace_q):
        def act(self, batch):
            batch.first = np.zeros_like(batch.first)
            return super().act(batch)

    assert any("depends on the one before" in message for message in get_failures(KeepsMemory))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("batch mean", "their observations change"),
        ("clears every slot", "they start at other steps"),
        ("batch size", "they are removed"),
    ],
)
def test_dependence_on_other_episodes_in_the_batch_is_detected(trace_q, fault, cause):
    class Coupled(trace_q):
        def act(self, batch):
            if fault == "clears every slot":
                batch.first = np.full(batch.size, batch.first.any())
            return super().act(batch)

        def faded(self, past, observation):
            if fault == "batch mean":
                return super().faded(past - past.mean(axis=0), observation)
            return super().faded(past, observation + (fault == "batch size") * 16 / len(past))

    assert any(
        "other episodes in its batch" in message and cause in message for message in get_failures(Coupled)
    )


def test_a_stochastic_policy_is_not_mistaken_for_a_coupled_one():
    class RandomIfPositive(hdpbench.Agent):
        learns = False

        def act(self, batch):
            return np.array([batch.rng.integers(2) if row[0] > 0 else 0 for row in batch.observation])

    assert not get_failures(RandomIfPositive)


def test_a_misspelled_policy_is_rejected_unless_some_task_has_it():
    baseline = AGENTS["baseline"]
    for policy in ("cash", "baseline", "optimal"):
        baseline.validate_script_names(baseline.Options(policy=policy), {"cash"})
    with pytest.raises(hdpbench.UserError, match="unknown policy 'optimall'; did you mean 'optimal'"):
        baseline.validate_script_names(baseline.Options(policy="optimall"), {"cash"})


def test_learning_during_tests_is_detected(trace_q):
    class LearnsInTests(trace_q):
        def act(self, batch):
            self.table *= 0.99999
            return super().act(batch)

    (message,) = get_failures(LearnsInTests)
    assert "weights change during tests" in message


def test_undeclared_state_that_tests_change_is_detected(trace_q):
    class CountsCalls(trace_q):
        calls = 0

        def act(self, batch):
            self.calls += 1
            return super().act(batch) ^ (self.calls % 50 == 0)

    assert any("changes" in message and "batch.memory" in message for message in get_failures(CountsCalls))


def test_an_unseeded_generator_is_detected(trace_q):
    class Unseeded(trace_q):
        def act(self, batch):
            batch.rng = np.random.default_rng() if batch.training else batch.rng
            return super().act(batch)

    assert "two runs with one seed differ" in get_failures(Unseeded)[0]


def test_truncation_treated_as_termination_is_detected(trace_q):
    class TerminatesOnTruncation(trace_q):
        def learn(self, batch, step):
            return super().learn(batch, step._replace(terminated=step.terminated | step.truncated))

    (message,) = get_failures(TerminatesOnTruncation)
    assert "truncation as termination" in message


def test_an_agent_that_does_not_learn_is_detected(trace_q):
    class NegatesReward(trace_q):
        def learn(self, batch, step):
            return super().learn(batch, step._replace(reward=-step.reward))

    (message,) = get_failures(NegatesReward)
    assert "did not learn" in message


def test_state_left_out_of_checkpoints_is_detected(trace_q):
    class UncheckpointedState(trace_q):
        updates = 0

        def learn(self, batch, step):
            self.updates += 1
            return super().learn(batch, step._replace(reward=step.reward * (1 + 1 / self.updates)))

    (message,) = get_failures(UncheckpointedState)
    assert "resumed run differs" in message


def test_unsaved_state_that_only_affects_bootstrapping_is_detected(trace_q):
    class UncheckpointedTarget(trace_q):
        updates = 0

        def learn(self, batch, step):
            self.updates += 1
            next_observation = step.next_observation * (1 + 1 / self.updates)
            return super().learn(batch, step._replace(next_observation=next_observation))

    (message,) = get_failures(UncheckpointedTarget)
    assert "resumed run differs" in message


def test_an_exception_is_reported_with_the_users_line(tmp_path):
    source = (
        "import hdpbench\nclass Faulty(hdpbench.Agent):\n name = 'faulty'\n def act(self, batch):\n  1 / 0"
    )
    (tmp_path / "faulty.py").write_text(source)
    assert get_failures(str(tmp_path / "faulty.py"))[0].endswith("division by zero (faulty.py, line 5)")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in AGENTS.built_in if name != "td3"])
def test_built_in_agents_pass(name):
    assert not get_failures(name)


@pytest.mark.slow
def test_td3_passes():
    """Its defaults are sized for trading, and would take minutes."""

    class Small(AGENTS["td3"]):
        class Options(AGENTS["td3"].Options):
            lookback_window: int = 2
            frame_stack: int = 2
            hidden: int = 32
            batch_size: int = 64
            learning_rate: float = 0.003
            tau: float = 0.05

    assert [result.verdict for result in hdpbench.check(Small)] == ["ok"] * 6
