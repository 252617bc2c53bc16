"""The loop, and the controllers that it runs.

Records change only between awaits, so no two controllers can interleave a read and a write.
Whatever has to wait goes to the work queue. A pass derives that work from the records alone, which
is why a restart needs no recovery code. Work acts on the world only once the records that call for
it are saved.
"""

from hostler.coordinator.loop import Coordinator
from hostler.coordinator.runtime.context import Context

__all__ = ["Context", "Coordinator"]
