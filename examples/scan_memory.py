"""A linear recurrence of your own: `hdpbench run --plugin examples/scan_memory.py --envs t-maze`."""

import torch

import hdpbench


class GatedAverages(hdpbench.Memory):
    """Deep Q-learning on moving averages whose rates depend on the input: a minimal GRU."""

    name = "gated-average-q"
    family = "recurrent"

    def __init__(self, input_size, options, problem):
        super().__init__(input_size, options, problem)
        self.output_size = self.state_size = 64
        self.gate, self.candidate = torch.nn.Linear(input_size, 64), torch.nn.Linear(input_size, 64)
        self.gate.bias.data = hdpbench.chrono_time_scales(64, problem.effective_horizon).log()

    def forward(self, inputs, state):  # (steps, batch, input_size) and (batch, state_size)
        decay = self.gate(inputs).sigmoid()
        states = hdpbench.linear_scan(decay, (1 - decay) * self.candidate(inputs), state)
        return states, states[-1]
