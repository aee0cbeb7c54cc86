"""A memory of your own: `hdpbench run --plugin examples/memory.py --agents average-q --envs t-maze`."""

import torch

import hdpbench


class Averages(hdpbench.Memory):
    """Deep Q-learning on moving averages of the inputs, at learned rates."""

    name = "average-q"

    class Options(hdpbench.Options):
        averages: int = 32
        """The number of moving averages."""

    def __init__(self, input_size, options, problem):
        super().__init__(input_size, options, problem)
        self.output_size = self.state_size = options.averages
        self.mix = torch.nn.Linear(input_size, options.averages)
        self.rates = torch.nn.Parameter(torch.linspace(-4, 2, options.averages))

    def forward(self, inputs, state):  # (steps, batch, input_size) and (batch, state_size)
        rates, outputs = self.rates.sigmoid(), []
        for mixed in self.mix(inputs):
            state = state.lerp(mixed, rates)
            outputs.append(state)
        return torch.stack(outputs), state
