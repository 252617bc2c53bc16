"""A pool's `agents` table, after checking."""

from msgspec import Struct

from hostler.core.model.pools import Needs, Pool
from hostler.core.model.settings import Config


class AgentNeeds(Struct, Needs, frozen=True):
    """What a pool asks of an agent."""

    labels: frozenset[str] = frozenset()  # in lower case; the agent must have them all
    # These three replace the agent's own.
    image: str = ""
    cpus: float | None = None
    memory_mib: int | None = None

    @classmethod
    def of(cls, pool: Pool) -> "AgentNeeds":
        return pool.needs_of(cls) or cls()

    def spec(self, config: Config) -> dict[str, object]:
        """Of all agents, only the one in this file is known here. The pool's keys overrule it."""
        agent = config.agent if config.agent and self.labels <= config.agent.labels else self
        return {
            "labels": self.labels,
            "image": self.image or agent.image,
            "cpus": self.cpus or agent.cpus,
            "memory_mib": self.memory_mib or agent.memory_mib,
        }
