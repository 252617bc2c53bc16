"""The records that concern a controller, kept so that a pass need not look at the others.

A controller gives a rule, which files one record in a group or leaves it out. The index always
holds what that rule would make of the whole table, but asks it again only when an input changes:

    The rule reads                       The record is invalidated by
    the record                           `Records.put`
    the time, through its timer          the alarm that the timer took down
    a value of its own for each record   the `SideTable` that holds it
    anything else                        a call of `invalidate`, by whoever changes that

The last is for guests' reports and liveness, and for facts that many records share, such as a
pool's `min`. The tests' coordinator audits every index against the whole table, so a missing call
fails them. A rule itself must change nothing.
"""

import heapq
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, Literal, TypeVar

from hostler.coordinator.runtime.pacing import Pace
from hostler.core.ports import Clock, R
from hostler.core.timer import Timer

V = TypeVar("V")
H = TypeVar("H", bound=Hashable)
Rule = Callable[[R, Timer], H | Literal[False] | None]


class Index(Generic[R, H]):
    def __init__(self, find: Callable[[str], R | None], rule: Rule[R, H]) -> None:
        self._find: Callable[[str], R | None] = find
        self._rule: Rule[R, H] = rule
        self._filed: dict[H, dict[str, R]] = {}
        self._alarms: list[tuple[float, str]] = []  # a heap; those not in `_due_at` are void
        # These three are by record key.
        self._invalid: dict[str, None] = {}  # not a set, whose order no seed would replay
        self._groups: dict[str, H] = {}
        self._due_at: dict[str, float] = {}
        self._watchers: list[Callable[[H, R, bool], None]] = []

    def __contains__(self, key: str) -> bool:
        return key in self._groups

    def group_of(self, key: str) -> H | None:
        """As of the last look."""
        return self._groups.get(key)

    def watch(self, watcher: Callable[[H, R, bool], None]) -> None:
        """Tell it of each record that enters a group (True) or leaves one (False).

        A record that is looked at again leaves as it was and enters as it is, even if unchanged.
        """
        self._watchers.append(watcher)

    def by_group(self, timer: Timer) -> Mapping[H, Mapping[str, R]]:
        """Good until the next call. No group is empty."""
        self._ring(timer.now)
        own = Timer(timer.now)
        for key in self._invalid:
            own.wake_at = math.inf
            self._refile(key, own)
        self._invalid.clear()
        timer.set_alarm(self._next_alarm())
        return self._filed

    def backlog(self, now: float) -> int:
        """How many records the next look must ask the rule about."""
        self._ring(now)
        return len(self._invalid)

    async def catch_up(self, clock: Clock, pace: Pace) -> None:
        """Work off the backlog in slices, so that the next look is short."""
        own = Timer(clock())
        for key in list(self._invalid):
            # One record can take as long as a slice: a job may suit a thousand pools.
            if pace.is_due:
                await pace.rest()
                own = Timer(clock())
            if key in self._invalid:
                own.wake_at = math.inf
                self._refile(key, own)
                del self._invalid[key]

    def under(self, group: H, timer: Timer) -> list[R]:
        return list(self.by_group(timer).get(group, {}).values())

    def all(self, timer: Timer) -> list[R]:
        return [record for filed in self.by_group(timer).values() for record in filed.values()]

    def invalidate(self, key: str) -> None:
        self._invalid[key] = None

    def forget(self, key: str) -> None:
        self._unfile(key)
        self._invalid.pop(key, None)
        self._due_at.pop(key, None)

    def _refile(self, key: str, timer: Timer) -> None:
        record = self._find(key)
        group = None if record is None else self._rule(record, timer)
        if record is None or group is None or group is False:
            if key in self._groups:
                self._unfile(key)
        elif self._groups.get(key) == group:
            before, self._filed[group][key] = self._filed[group][key], record
            for watcher in self._watchers:
                watcher(group, before, False)
                watcher(group, record, True)
        else:
            self._unfile(key)
            self._groups[key] = group
            self._filed.setdefault(group, {})[key] = record
            for watcher in self._watchers:
                watcher(group, record, True)

        if timer.wake_at == math.inf:
            self._due_at.pop(key, None)
        elif timer.wake_at != self._due_at.get(key):
            self._due_at[key] = timer.wake_at
            heapq.heappush(self._alarms, (timer.wake_at, key))

    def _unfile(self, key: str) -> None:
        if (group := self._groups.pop(key, None)) is not None:
            record = self._filed[group].pop(key)
            if not self._filed[group]:
                del self._filed[group]
            for watcher in self._watchers:
                watcher(group, record, False)

    def _ring(self, now: float) -> None:
        while self._next_alarm() <= now:
            _, key = heapq.heappop(self._alarms)
            del self._due_at[key]
            self.invalidate(key)

    def _next_alarm(self) -> float:
        if len(self._alarms) > 2 * len(self._due_at):  # most deadlines are hours off, and void soon
            self._alarms = sorted((at, key) for key, at in self._due_at.items())
        while self._alarms:
            at, key = self._alarms[0]
            if self._due_at.get(key) == at:
                return at
            heapq.heappop(self._alarms)
        return math.inf


class SideTable(Generic[V]):
    """Values that an index's rule reads, by record key. A change invalidates that record."""

    def __init__(self, index: Index[Any, Any]) -> None:
        self._index = index
        self._values: dict[str, V] = {}
        self.get = self._values.get
        self.keys = self._values.keys

    def put(self, key: str, value: V) -> None:
        self._values[key] = value
        self._index.invalidate(key)

    def discard(self, key: str) -> None:
        if self._values.pop(key, None) is not None:
            self._index.invalidate(key)
