"""Changing the operating system, as root: its commands and its files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Optional

from hostler.guest.deadlines import Deadline
from hostler.guest.logs import last_line
from hostler.guest.machine import Machine
from hostler.guest.provisioning.account import Account
from hostler.guest.runner.process import describe_exit
from hostler.guest.steps import Steps, failure

_QUIET = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}


class System:
    """Runs commands as root. Its time limits are shares of the boot's, so that it fails first."""

    def __init__(self, machine: Machine, steps: Steps) -> None:
        self.steps = steps
        self.profile = machine.profile
        self.is_vm = machine.settings.end == "poweroff"
        self.home = Path(machine.settings.home)
        self.retry_for_s = self.profile.boot_timeout_s / 5
        self._clock = machine.clock
        self._log_file = Path(machine.settings.log_file)

    def attempt(
        self, argv: Sequence[str], user: Optional[Account] = None, output: Optional[Path] = None
    ) -> str:
        """Run a command, and return what went wrong, or ""."""
        output = output or self._log_file
        command = self.steps.system_command(argv, _QUIET, user=user, output=output)
        code = self.steps.run(argv[0], command, limit_s=2 * self.retry_for_s)
        return "" if code == 0 else f"{argv[0]} {describe_exit(code)}: {last_line(output)}"

    def must(self, aim: str, mend: str, *argv: str) -> None:
        if problem := self.attempt(argv):
            raise failure(f"could not {aim}; {mend}. {problem}")

    def tries(self) -> Iterator[None]:
        """Yield for each try, with growing pauses between, for up to `retry_for_s`."""
        deadline, pause_s = Deadline(self._clock, self.retry_for_s), 0.1
        yield
        while deadline.left_s() > 0:
            self.steps.pause(min(pause_s, deadline.left_s()))
            pause_s = min(1.5 * pause_s, 5.0)
            yield


def write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode)
    path.chmod(mode)
    path.write_bytes(text.encode())
