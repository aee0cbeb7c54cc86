"""The options of `sig-lsq`."""

from pydantic import Field

from hdpbench.agents.base import QOptions
from hdpbench.agents.signature.options import SignatureOptions
from hdpbench.core.schedules import ProbabilitySchedule, Schedule


class SigLsqOptions(QOptions, SignatureOptions):
    width: int = Field(8, ge=1, le=4096)
    term_budget: int = Field(100, ge=1)
    """The maximum number of terms at the default depth, and at the default degree."""
    scaling: bool = False
    """Whether each term is divided by its largest magnitude so far. The fit standardises them anyway."""
    degree: int | None = Field(None, ge=0, le=16)
    """The degree of the polynomials in the observation, its change and its sum. With 0 there are none."""

    gamma: float | None = Field(None, gt=0, le=1)
    """Discount factor of the targets. By default 0.99, or 0.5 on a task with immediate rewards."""
    trace_decay: float = Field(0.95, ge=0, le=1)
    """Trace decay λ of the value's target: 0 looks one step ahead, and 1 to the episode's end."""
    off_policy_decay: float = Field(0.7, ge=0, le=1)
    """Trace cutting: a further factor on the trace at each non-greedy action."""
    refund: float = Field(0.5, ge=0, le=1)
    """Off-policy correction: the fraction of such an action's estimated regret added to the target."""
    ridge: float = Field(1.0, ge=1e-3)
    """L2 penalty on standardised weights, in units of one sample."""
    history_ridge: float = Field(1000.0, ge=1e-3)
    """L2 penalty for the signature and the sums. It is larger, so the history is used only where needed."""
    weighting: float = Field(1.4, ge=0, le=2)
    """Weighted least squares: a step's weight is its predicted error to the power of minus this."""
    outliers: float = Field(0.01, ge=0, le=0.5)
    """Huber regression: the fraction of steps, those with the largest errors, whose influence is capped."""
    fits: int = Field(20, ge=1, le=10_000)
    """Fits per training budget. There are more early on, and at least one per turnover of the buffer."""
    learning_starts: int | None = Field(None, ge=0)
    """From this step on, fits do not wait for episodes to end. Default: 1/8 of a budget of few episodes."""
    sweeps: int = Field(5, ge=1, le=10_000)
    """The rounds of Q-iteration in a fit."""
    capacity: int | None = Field(None, ge=1)
    """Replay buffer capacity, in steps. By default 200 horizons, but from 100,000 to 400,000."""

    epsilon: ProbabilitySchedule = Schedule(start=0.3)
    """Maximum exploration rate: each episode samples its ε log-uniformly, from 0.1/horizon to this."""
    perturbation: float = Field(0.5, ge=0)
    """Posterior sampling: each episode follows Q plus a sample of its estimation error, times this."""
    caution: float = Field(1.0, ge=0)
    """Pessimism: a test is greedy on Q minus this many standard errors."""
