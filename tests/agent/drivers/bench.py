"""What a driver brings to test_contract.py.

Each `benches/NAME.py` has `open_bench(request, folder)`: an async context manager that yields a
`Bench`, or skips with a reason. `request` is pytest's, for other fixtures, and `folder` is the
test's own. Before it closes a bench, the suite destroys the machines that it made.

The whole suite starts three machines on a bench, and waits for two of them to boot.
"""

from collections.abc import Callable
from dataclasses import dataclass

from hostler.agent.link.messages import Shape
from hostler.core.model.settings import AgentSettings
from hostler.guest.settings import Profile

MISSING = Shape("/missing")
PROFILE = Profile(boot_timeout_s=100, job_timeout_s=60, heartbeat_s=0.2, watchdog_s=1)


@dataclass(kw_only=True)
class Bench:
    settings: AgentSettings
    open_driver: Callable  # the driver's own
    # User data that never ends; and user data that prints over MAX_LOG_CHARS, then "the end", and
    # ends its machine.
    lasting: str = "#!/bin/bash\nexec sleep 600\n"
    ending: str = "#!/bin/bash\nprintf '%020000d\\n' 0; echo the end\n"
    keeps_log: bool = True  # whether that output can be read once the machine has ended
    impossible: Shape = MISSING  # refused, in words that name its image
    profile: Profile = PROFILE
    no_guest: str = ""  # why the real guest cannot boot here, if it cannot
