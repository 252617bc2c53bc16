"""The processes that jobs have left, told from those that were there before the first job."""

import os
from typing import Optional

from hostler.guest.processes import Family, Process, list_all, read_proc
from hostler.guest.provisioning.account import Account

_INIT = 1


class Strays:
    """Finds what jobs have left running.

    A new process is judged by its elder: its nearest ancestor that was there before the first job.
    So a daemon that was already running keeps its children.
    """

    def __init__(self, family: Family, user: Optional[Account]) -> None:
        """A `user` means that we are root in our own machine, so every process is examined."""
        self._family = family
        self._user = user
        self._adopters = {os.getpid(), os.getppid()}  # the guest and its watchdog
        self._settled = {(each.pid, each.started) for each in list_all()}

    def find(self) -> list[Process]:
        table = {each.pid: each for each in list_all()}
        family = {each.pid: each for each in self._family.members()}
        table.update(family)  # This adds any process that began between the two listings.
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
        # The walk is bounded: a listing is not atomic, so its parents could form a loop.
        for _ in table:
            if process.parent not in table:
                break
            process = table[process.parent]
            if self._is_settled(process):
                return process.pid
        return None

    def _escaped(self, pid: int, elder: Optional[int]) -> bool:
        """Say whether a process outside our family belongs to a job all the same."""
        if self._user is None or elder is None:
            return False
        if self._user.uid != 0 and _uid(pid) == self._user.uid != _uid(elder):
            return True  # A job started it through cron, sshd or the user's own service manager.
        # The system's services have control groups of their own, whenever they start.
        return elder == _INIT and read_proc(pid, "cgroup") == read_proc(os.getpid(), "cgroup")


def _uid(pid: int) -> Optional[int]:
    words = read_proc(pid, "status").partition("\nUid:")[2].split(None, 1)
    return int(words[0]) if words else None
