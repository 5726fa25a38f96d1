"""How many episodes a rollout has in play, and how much it puts up with from outside."""

import dataclasses
from typing import Self

from jaxplan.core.protocols import Environment


@dataclasses.dataclass(frozen=True)
class Limits:
    """The config's `eval` keys of the same names."""

    step_timeout: float = 120.0
    max_errors: int = 0
    concurrency: int = 64

    def fitted_to(self, env: Environment) -> Self:
        """The same limits, with no more episodes in play than the environment has workers for."""
        most = env.worker_limit or self.concurrency
        return dataclasses.replace(self, concurrency=min(self.concurrency, most))

    def one_at_a_time(self) -> Self:
        return dataclasses.replace(self, concurrency=1)


DEFAULT_LIMITS = Limits()
