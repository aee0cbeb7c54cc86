"""`hdpbench.check` on tasks."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import hdpbench
from hdpbench.envs.registry import BUILT_IN_TASKS

EXAMPLE = Path(__file__).parents[3] / "examples" / "task.py"
Majority = runpy.run_path(str(EXAMPLE))["Majority"]


def get_failures(task):
    return " ".join(result.message for result in hdpbench.check(task) if result.verdict == "FAIL")


class Unseeded(Majority):
    def reset(self, slots, seeds):
        super().reset(slots, np.random.default_rng().integers(2**32, size=self.size))


class GlobalNoise(Majority):
    def step(self, actions, slots):
        super().step(actions, slots)
        self.observation[slots] *= np.random.random()  # noqa: NPY002


class StaleSuccess(Majority):
    def step(self, actions, slots):
        super().step(actions, slots)
        self.success[slots] |= self.reward[slots] > 0


class UnseededInTests(Unseeded):
    def reset(self, slots, seeds):
        (Unseeded if self.phase == "test" else Majority).reset(self, slots, seeds)


class SharedGenerator(Majority):
    def reset(self, slots, seeds):
        super().reset(slots, np.random.default_rng(seeds[slots][0]).integers(2**32, size=self.size))


class ResetsEverySlot(Majority):
    def reset(self, slots, seeds):
        super().reset(np.ones_like(slots), seeds)


class ResetsEveryClock(Majority):
    def reset(self, slots, seeds):
        super().reset(slots, seeds)
        self.time[:] = 0


class ClearsEveryReward(Majority):
    def step(self, actions, slots):
        self.reward[:] = 0
        super().step(actions, slots)


class ReplacesReward(Majority):
    def step(self, actions, slots):
        super().step(actions, slots)
        self.reward = self.reward.copy()


class NarrowSpace(Majority):
    def spaces(self):
        return Box(0, 1, (1,)), Discrete(2)


class NanReward(Majority):
    def step(self, actions, slots):
        super().step(actions, slots)
        self.reward[slots & self.terminated] = np.nan


class PassesHorizon(Majority):
    def step(self, actions, slots):
        super().step(actions, slots)
        self.terminated[slots] = False


class RewardInWarmup(Majority):
    warmup = 6


class ActsInWarmup(Majority):
    warmup = 2

    def step(self, actions, slots):
        super().step(actions, slots)
        self.observation[slots, 0] *= actions[slots]


def create_task_with_references(*bounds):
    return type("Restated", (Majority,), {"references": lambda self: hdpbench.References(*bounds)})


def create_task_with_scripts(references=None, **actions):
    def get_scripts(self):
        constant = {
            name: hdpbench.Script(name, lambda observation, notes, a=action: np.full(len(observation), a))
            for name, action in actions.items()
        }
        return {"counter": Majority.scripts(self)["optimal"]} | constant

    return type("Scripted", (Majority,), {"scripts": get_scripts, "references": lambda self: references})


@pytest.mark.parametrize(
    ("task_class", "cause"),
    [
        (Unseeded, "not deterministic: replaying episode_seed="),
        (GlobalNoise, "not deterministic"),
        (StaleSuccess, "success differs at step 6"),
        (UnseededInTests, "in phase 'test'"),
        (SharedGenerator, "depends on its slot or on the others"),
        (ResetsEverySlot, "reset changes observation in slots that are not flagged"),
        (ResetsEveryClock, "when other slots are reset or stepped"),
        (ClearsEveryReward, "step changes reward in slots that are not flagged"),
        (ReplacesReward, "step replaces self.reward"),
        (NarrowSpace, "is outside Box(0.0, 1.0"),
        (NanReward, "the reward at step 6 is nan"),
        (PassesHorizon, "after horizon = 6 steps"),
        (RewardInWarmup, "expected 0 within warmup = 6"),
        (ActsInWarmup, "are not ignored"),
        (create_task_with_references(0.0, 1.1), "optimal return of 1.1, but the policy 'optimal' earns 1"),
        (create_task_with_references(0.0, 0.9), "optimal return of 0.9, but the policy 'optimal' earns 1"),
        (create_task_with_references(-1.0, 1.0), "memoryless return of -1, but the policy 'random'"),
        (create_task_with_references("optimal", "random"), "does not exceed its floor"),
        (create_task_with_references("random", "optimall"), "did you mean 'optimal'"),
        (
            create_task_with_scripts(hdpbench.References(0.5, 1.0), baseline=0),
            "of 0.5, but the policy 'baseline'",
        ),
        (create_task_with_scripts(optimal=0), "the policy 'counter' earns 1"),
        (create_task_with_scripts(baseline=2), "outside the action space"),
    ],
)
def test_a_faulty_task_fails_with_its_cause(task_class, cause):
    assert cause in get_failures(task_class)


def test_the_example_passes_by_file_by_class_and_by_name():
    for target, plugins in (EXAMPLE, ()), (Majority, ()), ("majority", [EXAMPLE]):
        assert [result.verdict for result in hdpbench.check(target, plugins)] == ["ok"] * 5


def test_a_task_that_declares_itself_not_replayable_need_not_be_deterministic():
    results = hdpbench.check(type("Live", (Unseeded,), {"replayable": False}))
    assert [result.verdict for result in results] == ["ok", "skip", "skip", "ok", "ok"]


@pytest.mark.parametrize(
    ("target", "message"), [("t-mase", "did you mean 't-maze'"), (None, "expected a name, a class")]
)
def test_an_unknown_target_is_rejected(target, message):
    with pytest.raises(hdpbench.UserError, match=message):
        hdpbench.check(target)


@pytest.mark.slow
def test_the_command_exits_with_1_on_a_faulty_task(command, tmp_path):
    (tmp_path / "faulty.py").write_text(EXAMPLE.read_text().replace("rng(seeds[slot])", "rng()"))
    failed, passed = command("check", "faulty.py"), command("check", "majority", "--plugin", EXAMPLE)
    assert (failed.returncode, passed.returncode) == (1, 0)
    assert "FAIL  majority: it is not deterministic" in failed.stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", [*BUILT_IN_TASKS, "CartPole-v1"])
def test_built_in_tasks_pass(name):
    assert not get_failures(name)
