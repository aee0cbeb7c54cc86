"""The built-in tasks."""

from typing import TYPE_CHECKING

from hdpbench.core.registry import Registry

if TYPE_CHECKING:
    from hdpbench.envs.base import Task

BUILT_IN_TASKS = {
    "execution": "hdpbench.envs.market.tasks.execution:Execution",
    "execution-blind": "hdpbench.envs.market.tasks.execution:ExecutionBlind",
    "abides-execution": "hdpbench.envs.market.tasks.abides_execution:AbidesExecution",
    "abides-daily-investor": "hdpbench.envs.market.tasks.daily_investor:DailyInvestor",
    "execution-timing": "hdpbench.envs.market.tasks.execution_timing:ExecutionTiming",
    "market-making": "hdpbench.envs.market.tasks.market_making:MarketMaking",
    "t-maze": "hdpbench.envs.toys.t_maze:TMaze",
    "memory-chain": "hdpbench.envs.toys.memory_chain:MemoryChain",
    "repeat-previous": "hdpbench.envs.toys.repeat_previous:RepeatPrevious",
    "tiger": "hdpbench.envs.toys.tiger:Tiger",
    "heaven-hell": "hdpbench.envs.toys.heaven_hell:HeavenHell",
    "parity": "hdpbench.envs.toys.parity:Parity",
    "levy-area": "hdpbench.envs.toys.levy_area:LevyArea",
    "hidden-drift": "hdpbench.envs.toys.hidden_drift:HiddenDrift",
    "transient-impact": "hdpbench.envs.toys.transient_impact:TransientImpact",
    "cartpole-position": "hdpbench.envs.toys.cartpole_position:CartPolePosition",
    "mountain-car": "hdpbench.envs.toys.mountain_car:MountainCar",
    "concentration": "hdpbench.envs.toys.concentration:Concentration",
    "battleship": "hdpbench.envs.toys.battleship:Battleship",
    "minesweeper": "hdpbench.envs.toys.minesweeper:Minesweeper",
    "autoencode": "hdpbench.envs.toys.autoencode:Autoencode",
    "count-recall": "hdpbench.envs.toys.count_recall:CountRecall",
    "endless-t-maze": "hdpbench.envs.toys.endless_t_maze:EndlessTMaze",
    "bandit": "hdpbench.envs.toys.bandit:Bandit",
    "gaussian-signal": "hdpbench.envs.signals.gaussian_signal:GaussianSignal",
    "alpha-execution": "hdpbench.envs.signals.alpha_execution:AlphaExecution",
    "pomdp": "hdpbench.envs.pomdp.task:Pomdp",
    "trading": "hdpbench.envs.trading.task:Trading",
}

EXTERNAL_TASKS = {
    "gymnasium": "hdpbench.envs.external.gymnasium_task:GymnasiumTask",
    "old-gym": "hdpbench.envs.external.old_gym_task:OldGymTask",
}

TASKS: Registry[Task] = Registry("task", BUILT_IN_TASKS | EXTERNAL_TASKS)
