import pytest

from hdpbench.agents.learners.sig_q.agent import SigQOptions
from hdpbench.core.errors import UserError
from hdpbench.core.schedules import Schedule

CLOCKS = {"steps": 40, "episodes": 4, "successes": 2, "progress": 0.5}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, 1),
        ({"decay": "linear", "over": 100}, 0.6),
        ({"decay": "linear", "over": 100, "floor": 0.5}, 0.8),
        ({"decay": "linear", "over": 10, "floor": 0.5}, 0.5),
        ({"decay": "linear", "over": 100, "delay": 30}, 0.9),
        ({"decay": "linear", "over": 100, "delay": 50}, 1),
        ({"decay": "linear", "over": 8, "per": "success"}, 0.75),
        ({"decay": "exponential", "factor": 0.5, "per": "episode"}, 1 / 16),
        ({"decay": "exponential", "factor": 0.5, "per": "episode", "floor": 0.1}, 0.1),
        ({"decay": "exponential", "factor": 0.25, "per": "budget"}, 0.5),
    ],
)
def test_values(fields, expected):
    assert Schedule(start=1, **fields).at(**CLOCKS) == pytest.approx(expected)


def test_a_number_is_a_constant():
    assert Schedule.model_validate(0.3).at(**CLOCKS) == 0.3


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"decay": "linear"}, "over"),
        ({"factor": 0.5}, "exponential"),
        ({"floor": 2}, "floor"),
        ({"flor": 0}, "did you mean 'floor'"),
    ],
)
def test_contradictions_are_refused(fields, cause):
    with pytest.raises(UserError, match=cause):
        Schedule.parse({"start": 1, **fields})


def test_epsilon_is_a_probability():
    with pytest.raises(UserError, match="cannot exceed 1"):
        SigQOptions.parse({"epsilon": 1.5})
