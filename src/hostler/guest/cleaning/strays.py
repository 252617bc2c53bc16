"""The processes that jobs have left, told from those that were there before the first job."""

import os
from typing import Optional

from hostler.guest.processes import Family, Process, list_all, read_proc
from hostler.guest.provisioning.account import Account

_INIT = 1


class Strays:
    """A newcomer is judged by its nearest ancestor that is not one: a daemon keeps its children."""

    def __init__(self, family: Family, user: Optional[Account]) -> None:
        """With the runner's `user` we are root in a machine of our own, and look at all of it."""
        self._family = family
        self._user = user
        self._adopters = {os.getpid(), os.getppid()}  # the guest and its watchdog
        self._settled = {(each.pid, each.started) for each in list_all()}

    def find(self) -> list[Process]:
        table = {each.pid: each for each in list_all()}
        family = {each.pid: each for each in self._family.members()}
        table.update(family)  # with any that began between the two listings
        found = []
        for each in table.values():
            if each.state == "Z" or self._is_settled(each):
                continue
            elder = self._elder(each, table)
            if each.pid in family:
                if elder in self._adopters or elder not in family:
                    found.append(each)
            elif self._escaped(each.pid, elder):
                found.append(each)
        return found

    def _is_settled(self, process: Process) -> bool:
        return (process.pid, process.started) in self._settled

    def _elder(self, process: Process, table: dict[int, Process]) -> Optional[int]:
        for _ in table:  # a listing is not of one instant, so it could hold a loop
            if process.parent not in table:
                break
            process = table[process.parent]
            if self._is_settled(process):
                return process.pid
        return None

    def _escaped(self, pid: int, elder: Optional[int]) -> bool:
        """Say whether one from outside our family is a job's all the same."""
        if self._user is None or elder is None:
            return False
        if self._user.uid != 0 and _uid(pid) == self._user.uid != _uid(elder):
            return True  # through cron, sshd or the user's own service manager
        # The system's services have control groups of their own, whenever they start.
        return elder == _INIT and read_proc(pid, "cgroup") == read_proc(os.getpid(), "cgroup")


def _uid(pid: int) -> Optional[int]:
    words = read_proc(pid, "status").partition("\nUid:")[2].split(None, 1)
    return int(words[0]) if words else None
