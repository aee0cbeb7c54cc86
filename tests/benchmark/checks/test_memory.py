"""`hdpbench.check` fails a memory that acts and learns differently, or that mixes episodes."""

import runpy
from pathlib import Path

import pytest
import torch

import hdpbench
from hdpbench.agents.learners.deep_q.agents import create_deep_q_class
from hdpbench.agents.registry import AGENTS
from hdpbench.benchmark.checks.memory import MemoryChecker
from hdpbench.benchmark.checks.result import run_check

EXAMPLE = Path(__file__).parents[3] / "examples" / "memory.py"
Averages = runpy.run_path(str(EXAMPLE))["Averages"]


def get_failures(agent_class):
    """The messages of the memory's own checks, without the slower ones of the whole agent."""
    results = [run_check("memory", check) for check in MemoryChecker(agent_class).get_checks()]
    return " ".join(result.message for result in results if result.verdict != "ok")


class IgnoresState(Averages):
    def forward(self, inputs, state):
        return super().forward(inputs, torch.zeros_like(state))


class ReturnsOldState(Averages):
    def forward(self, inputs, state):
        return super().forward(inputs, state)[0], state


class ReturnsFirstState(Averages):
    def forward(self, inputs, state):
        outputs, _ = super().forward(inputs, state)
        return outputs, outputs[0]


class NonCausal(Averages):
    def forward(self, inputs, state):
        return super().forward(inputs + inputs.mean(dim=0), state)


class NonCausalOnceTrained(Averages):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.gate = torch.nn.Parameter(torch.zeros(self.output_size))

    def forward(self, inputs, state):
        outputs, state = super().forward(inputs, state)
        return outputs + self.gate * outputs[-1], state


class DropsStateBetweenChunks(Averages):
    def forward(self, inputs, state):
        outputs = torch.cat([Averages.forward(self, chunk, state)[0] for chunk in inputs.split(128)])
        return outputs, outputs[-1]


class Dropout(Averages):
    def forward(self, inputs, state):
        return super().forward(torch.nn.functional.dropout(inputs, 0.1), state)


class BatchMean(Averages):
    def forward(self, inputs, state):
        return super().forward(inputs - 0.1 * inputs.mean(dim=1, keepdim=True), state)


class BatchWideInitialState(Averages):
    def forward(self, inputs, state):
        return super().forward(inputs, state if state.any() else state + 1)


class WrongStateShape(Averages):
    def forward(self, inputs, state):
        outputs, _ = super().forward(inputs, state)
        return outputs, outputs[-1:]


class LogSpaceScan(Averages):
    """minGRU's parallel scan, whose rounding differs from a loop's."""

    def forward(self, inputs, state):
        gates = self.mix(inputs)
        log_decay = torch.nn.functional.logsigmoid(-gates).cumsum(dim=0)
        log_values = torch.nn.functional.logsigmoid(gates) + torch.nn.functional.logsigmoid(
            gates + self.rates
        )
        outputs = (log_decay + (log_values - log_decay).logcumsumexp(dim=0)).exp() + log_decay.exp() * state
        return outputs, outputs[-1]


@pytest.mark.parametrize(
    ("memory_class", "cause"),
    [
        (IgnoresState, "carried state has no effect"),
        (ReturnsOldState, "carried state has no effect"),
        (ReturnsFirstState, "return the state after the last step"),
        (NonCausal, "not causal"),
        (NonCausalOnceTrained, "not causal"),
        (DropsStateBetweenChunks, "one by one at step 128"),
        (Dropout, "no dropout"),
        (BatchMean, "other episodes in its batch"),
        (BatchWideInitialState, "other episodes in its batch"),
        (WrongStateShape, "a state of shape (1, 6, 32); expected (6, 32)"),
    ],
)
def test_a_faulty_memory_fails_with_its_cause(memory_class, cause):
    assert cause in get_failures(create_deep_q_class(memory_class))


@pytest.mark.parametrize("memory_class", [Averages, LogSpaceScan])
def test_a_correct_memory_passes(memory_class):
    assert not get_failures(create_deep_q_class(memory_class))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name, location in AGENTS.built_in.items() if ".deep_q." in location]
)
def test_built_in_memories_pass(name):
    assert not get_failures(AGENTS[name])


@pytest.mark.slow
def test_check_passes_the_example_and_fails_it_without_its_carried_state(tmp_path):
    faulty = tmp_path / "faulty.py"
    faulty.write_text(
        EXAMPLE.read_text().replace("        for mixed in", "        state = 0 * state\n        for mixed in")
    )
    assert {result.verdict for result in hdpbench.check(str(EXAMPLE))} == {"ok"}
    (failure,) = [result for result in hdpbench.check(str(faulty)) if result.verdict == "FAIL"]
    assert "a whole sequence differs from the same steps one by one" in failure.message
