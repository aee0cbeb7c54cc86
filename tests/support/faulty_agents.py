"""A plug-in whose agent goes wrong on one seed's run, in a chosen way."""

import os
import signal
import time

import numpy as np

import hdpbench


class Faulty(hdpbench.Agent):
    name = "faulty"

    class Options(hdpbench.AgentOptions):
        fault: str = "none"

    def act(self, batch):
        return np.full(batch.size, 99 if self.options.fault == "invalid" else 0)

    def learn(self, batch, step):
        match self.options.fault:
            case "raise":
                raise RuntimeError("out of\nideas")
            case "nan":
                return float("nan")
            case "hang":
                time.sleep(1000)
            case "slow":
                time.sleep(0.2)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exit":
                os._exit(3)
            case "print":
                print("chatter")
        return None
