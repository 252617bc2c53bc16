"""A machine's life: `apply(machine, event, now)` is the only way to a changed machine.

`events` lists what can happen, `state_table` says which status takes which event, and `transitions`
says what else each changes. `retirement` decides when a runner may be removed and a machine ended,
`deadlines` when one must go, and `orders` what its guest is to be told.
"""

from hostler.core.lifecycle.transitions import adopted, apply, consequence, launched

__all__ = ["adopted", "apply", "consequence", "launched"]
