"""The counters at which a learner evaluates its schedules."""

from typing import ClassVar

from hdpbench.agents.base import Agent, Batch
from hdpbench.core.schedules import Schedule


class ScheduledAgent(Agent):
    """It counts episodes and successes. A subclass adds to `steps` as it learns."""

    checkpointed: ClassVar[tuple[str, ...]] = ("steps", "episodes", "successes")

    steps = episodes = successes = 0

    def end_episodes(self, ended: int, successes: int) -> None:
        self.episodes += ended
        self.successes += successes

    def evaluate_schedule(self, schedule: Schedule, batch: Batch) -> float:
        return schedule.at(self.steps, self.episodes, self.successes, batch.progress)
