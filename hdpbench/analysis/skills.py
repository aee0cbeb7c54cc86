"""Scores over a skill's ladder, and over all skills. They are compared as the cells of a task are."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from hdpbench.analysis.cells import Cell, TaskResults
from hdpbench.analysis.statistics.intervals import Estimate, compute_mean, compute_t_interval
from hdpbench.analysis.statistics.solve_rates import SOLVED_SCORE, estimate_mixture_mean
from hdpbench.results.schema import OVERALL, Rung, TaskEntry


class SkillCell(Cell):
    """One agent on every rung. Its only metric is `score`: a seed's weighted mean over the rungs."""

    task: Skill

    def __init__(self, skill: Skill, agent: str) -> None:
        self.rung_cells = [rung.cells[agent] for rung in skill.rungs]
        super().__init__(self.rung_cells[0].agent, skill, [r for cell in self.rung_cells for r in cell.runs])
        self._rung_scores = list(map(_get_clipped_scores, self.rung_cells))
        seeds = sorted(set.intersection(*map(set, self._rung_scores)))
        weighted = list(zip(skill.weights, self._rung_scores, strict=True))
        means = {seed: math.fsum(weight * scores[seed] for weight, scores in weighted) for seed in seeds}
        self._values["score"] = means if self.seed_count else {}
        self.seed_count = len(self._values["score"])

    @property
    def invalid_reason(self) -> str:
        return next(filter(None, (cell.invalid_reason for cell in self.rung_cells)), "")

    @cached_property
    def is_solve_or_fail(self) -> bool:
        return False

    @cached_property
    def is_rising(self) -> bool:
        return any(cell.is_rising for cell in self.rung_cells)

    @cached_property
    def mixed_provenance(self) -> str:
        return next(filter(None, (cell.mixed_provenance for cell in self.rung_cells)), "")

    @cached_property
    def solved_rung_count(self) -> int:
        """The rungs that are solved without a gap, from the lowest."""
        unsolved = (index for index, cell in enumerate(self.rung_cells) if not _is_solved(cell))
        return next(unsolved, len(self.rung_cells))

    @property
    def largest_solved(self) -> Any:
        """The size of the last of those rungs, or None."""
        ladder = self.task.ladder
        return ladder.sizes[self.solved_rung_count - 1] if ladder and self.solved_rung_count else None

    def estimate_on_seeds(self, name: str, seeds: Collection[int]) -> Estimate:
        """The t interval, widened to what an unobserved outcome on one solve-or-fail rung would allow."""
        mean = compute_t_interval([self._values[name][seed] for seed in seeds])
        half_width = mean.half_width or 0
        for weight, cell, by_seed in zip(self.task.weights, self.rung_cells, self._rung_scores, strict=True):
            if cell.is_solve_or_fail:
                scores = [by_seed[seed] for seed in seeds]
                rung = estimate_mixture_mean(scores, [score >= SOLVED_SCORE for score in scores], 0, 1)
                half_width = max(half_width, *(weight * abs(limit - rung.value) for limit in rung.limits))
        return (
            mean._replace(low=mean.value - half_width, high=mean.value + half_width) if half_width else mean
        )


class Skill(TaskResults):
    """One ladder, or the overall mean of several. It has a cell for each agent that ran on every rung."""

    def __init__(self, label: str, ladders: Sequence[Sequence[TaskResults]]) -> None:
        self.label = label
        self.entry = TaskEntry(label=label, name=label)
        self.rungs = [rung for ladder in ladders for rung in ladder]
        self.weights = [1 / (len(ladders) * len(ladder)) for ladder in ladders for _ in ladder]
        self.ladder: Rung | None = self.rungs[0].entry.rung if len(ladders) == 1 else None
        """The swept option and its sizes. The overall mean has none."""
        agents = (agent for agent in self.rungs[0].cells if all(agent in rung.cells for rung in self.rungs))
        self.skill_cells = {agent: SkillCell(self, agent) for agent in agents}
        self.cells = dict(self.skill_cells)
        self.runs = [run for cell in self.cells.values() for run in cell.runs]
        self.learner_cells = [cell for cell in self.cells.values() if not cell.is_fixed]
        self.record, self.overrides, self.budget = None, [], None

    @property
    def ranking_metric(self) -> str:
        return "score"

    @property
    def has_exact_scale(self) -> bool:
        return all(rung.has_exact_scale for rung in self.rungs if rung.scale)


def collect_skills(tasks: Sequence[TaskResults]) -> tuple[list[Skill], dict[str, str]]:
    """The skills whose whole ladder is among `tasks`, and for each other skill the reason why it is not."""
    by_skill: dict[str, list[tuple[Rung, TaskResults]]] = {}
    for task in tasks:
        if (rung := task.entry.rung) and not task.entry.is_twin:
            by_skill.setdefault(rung.skill, []).append((rung, task))
    skills, reasons = [], {}
    for name, found in by_skill.items():
        sizes = found[0][0].sizes
        rungs = [task for size in sizes for rung, task in found if rung.size == size]
        unscored = [task for task in rungs if not task.scale and task.has_metric("return")]
        if len(rungs) != len(sizes):
            reasons[name] = f"this table has {len(rungs)} of its {len(sizes)} rungs"
        elif unscored:
            reasons[name] = f"{unscored[0].label} has no score"
        else:
            skills.append(Skill(name, [rungs]))
    return skills, reasons


def create_overall_skill(skills: Sequence[Skill]) -> Skill | None:
    return Skill(OVERALL, [skill.rungs for skill in skills]) if len(skills) > 1 else None


def _get_clipped_scores(cell: Cell) -> dict[int, float]:
    """By seed, for every listed run. One without a score counts as 0, so losing a run never raises a mean."""
    scores = cell.get_values_by_seed("score")
    return {run.seed: min(max(scores.get(run.seed, 0.0), 0.0), 1.0) for run in cell.runs}


def _is_solved(cell: Cell) -> bool:
    """Scores are not clipped here, so this agrees with the rung's own table."""
    scores = cell.get_values("score")
    return len(scores) == len(cell.runs) and not cell.invalid_reason and compute_mean(scores) >= SOLVED_SCORE
