"""The loop, and its duties.

Records change only between awaits, so no two duties can interleave a read and a write. Whatever
waits is a chore: the pass works it out from the records alone, which is why a restart needs no
recovery code of its own. A chore acts on the world only once the records that call for it are
saved.
"""

from hostler.coordinator.loop import Coordinator
from hostler.coordinator.runtime.context import Context

__all__ = ["Context", "Coordinator"]
