"""Which repository to poll next.

An active repository is polled whenever it is due. Dormant ones queue for what the rate limit can
spare, so where there are few they are polled just as often. Each owner has a queue of its own,
because an App has a rate limit for each.
"""

import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from hostler.core.model.scope import Repository, Scope
from hostler.core.timer import Timer

ACTIVE_AT_ONCE = 8
DORMANT_AT_ONCE = 4
DORMANT_EVERY_S = 10  # a queue moves this often even when nothing can be spared
ASK_AGAIN_S = 1  # how soon to ask again whether the rate limit can spare a poll
HINT_LIFE_S = 120  # a run can take a minute to show in a listing


@dataclass(eq=False)
class Entry:
    """One repository in the schedule."""

    repository: Repository
    due_at: float
    unseen_since: float  # when its last good poll began, or it became active
    active_until: float = 0
    polled_at: float = -math.inf
    hurried_at: float = -math.inf

    @property
    def key(self) -> str:
        return self.repository.name.lower()


class PollSchedule:
    def __init__(self, poll_s: float, can_spare: Callable[[Repository], bool]) -> None:
        self.entries: dict[str, Entry] = {}  # by name, in lower case
        self._poll_s = poll_s
        self._can_spare = can_spare
        self._pushes: dict[Scope, dict[str, float]] = {}  # the last push of each repository
        self._active: dict[str, Entry] = {}
        self._queues: defaultdict[str, OrderedDict[str, Entry]] = defaultdict(OrderedDict)
        self._moved_at: dict[str, float] = {}  # by owner
        self._polling: dict[str, bool] = {}  # under way, and whether it began as active

    def relist(self, scope: Scope, listing: Mapping[Repository, float], now: float) -> None:
        """Take a scope's repositories, each with the time of its last push."""
        before = self._pushes.get(scope)
        self._pushes[scope] = {each.name.lower(): at for each, at in listing.items()}
        for repository in sorted(listing, key=listing.__getitem__, reverse=True):
            entry = self._entry(repository, now)
            if entry.polled_at == -math.inf:
                entry.due_at = min(entry.due_at, now)
            if before is not None and before.get(entry.key) != listing[repository]:
                self.wake(repository, now, until=now + HINT_LIFE_S)
            elif entry.key not in self._active:
                self._queue(entry).setdefault(entry.key, entry)
        for key in (before or {}).keys() - self._active.keys():
            if key in self.entries and not self._listed(key):
                del self._queue(self.entries.pop(key))[key]

    def wake(
        self, repository: Repository, now: float, *, until: float, soon: bool = False
    ) -> Entry:
        """Make a repository active, for one poll at least. `soon` makes that poll due now."""
        entry = self._entry(repository, now)
        entry.active_until = max(entry.active_until, until, entry.polled_at)
        if soon:
            entry.due_at = min(entry.due_at, now)
        if entry.key not in self._active:
            self._queue(entry).pop(entry.key, None)
            self._active[entry.key] = entry
            entry.unseen_since = now
        return entry

    def turns(self, timer: Timer) -> Iterator[Entry]:
        """The polls to begin now. Each is under way until `done`."""
        under_way = Counter(self._polling.values())
        idle = (entry for key, entry in self._active.items() if key not in self._polling)
        due = sorted((p for p in idle if timer.reached(p.due_at)), key=lambda p: p.due_at)
        for entry in due[: ACTIVE_AT_ONCE - under_way[True]]:
            yield self._begin(entry, timer.now, active=True)
        for owner in sorted(self._queues, key=lambda owner: self._moved_at.get(owner, 0)):
            while under_way[False] < DORMANT_AT_ONCE and (head := self._next_in(owner, timer)):
                under_way[False] += 1
                self._moved_at[owner] = timer.now
                self._queues[owner].move_to_end(head.key)
                yield self._begin(head, timer.now, active=False)

    def done(self, entry: Entry, *, seen: bool) -> None:
        del self._polling[entry.key]
        if seen:
            entry.unseen_since = entry.polled_at
        dormant = entry.active_until < entry.polled_at
        if dormant and self._active.get(entry.key) is entry:
            del self._active[entry.key]
            if self._listed(entry.key):
                self._queue(entry)[entry.key] = entry
            else:
                del self.entries[entry.key]

    def unseen_s(self, now: float) -> dict[str, float]:
        """For each kind of repository, the longest that a job can have gone unnoticed in one."""
        longest = {"active": 0.0, "dormant": 0.0}
        for key, entry in self.entries.items():
            kind = "active" if key in self._active else "dormant"
            longest[kind] = max(longest[kind], now - entry.unseen_since)
        return longest

    def _next_in(self, owner: str, timer: Timer) -> Entry | None:
        head = next((p for key, p in self._queues[owner].items() if key not in self._polling), None)
        if head is None or not timer.reached(head.due_at):
            return None
        overdue = timer.now >= self._moved_at.get(owner, 0) + DORMANT_EVERY_S
        if overdue or self._can_spare(head.repository):
            return head
        timer.set_alarm(timer.now + ASK_AGAIN_S)
        return None

    def _begin(self, entry: Entry, now: float, *, active: bool) -> Entry:
        self._polling[entry.key] = active
        entry.polled_at, entry.due_at = now, now + self._poll_s
        return entry

    def _entry(self, repository: Repository, now: float) -> Entry:
        key = repository.name.lower()
        entry = self.entries.setdefault(key, Entry(repository, now + self._poll_s, now))
        if repository.enterprise or not entry.repository.enterprise:  # only webhooks name it
            entry.repository = repository
        return entry

    def _queue(self, entry: Entry) -> OrderedDict[str, Entry]:
        return self._queues[entry.key.partition("/")[0]]

    def _listed(self, key: str) -> bool:
        return any(key in pushes for pushes in self._pushes.values())
