"""A machine's boot: from a stock image to one that is ready for a runner."""

from pathlib import Path
from typing import Optional

from hostler.guest.account import Account
from hostler.guest.environment import unshare_top_files
from hostler.guest.furnish import furnish, revive
from hostler.guest.machine import Machine
from hostler.guest.steps import Steps
from hostler.guest.system import System


def boot(machine: Machine, steps: Steps, *, resumed: bool) -> Optional[Account]:
    """Move `steps` to the runner's folder. Return the runner's user, if it is not the guest's."""
    settings, user = machine.settings, None
    if settings.own_root:
        user = (revive if resumed else furnish)(System(machine, steps))
        steps.folder = user.runner_folder(settings.runner_dir)
    else:
        steps.folder = Path(settings.runner_dir).expanduser()
    unshare_top_files(steps.folder)
    if not resumed:
        if script := machine.profile.pre_runner_script:
            steps.run_script("pre-runner", script)
        if user:
            user.take(steps.folder)
    return user
