"""Which repository to poll next.

An active repository is polled whenever it is due. Dormant ones wait in line for what the rate limit
can spare, so where there are few they are polled just as often. Each owner has a line of its own,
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
DORMANT_EVERY_S = 10  # a line moves this often even when nothing can be spared
ASK_AGAIN_S = 1  # whether something can
HINT_LIFE_S = 120  # a run can take a minute to show in a listing


@dataclass(eq=False)
class Place:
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
        self.places: dict[str, Place] = {}  # by name, in lower case
        self._poll_s = poll_s
        self._can_spare = can_spare
        self._pushes: dict[Scope, dict[str, float]] = {}  # of the repositories that each lists
        self._active: dict[str, Place] = {}
        self._lines: defaultdict[str, OrderedDict[str, Place]] = defaultdict(OrderedDict)
        self._moved_at: dict[str, float] = {}  # by line
        self._polling: dict[str, bool] = {}  # under way, and whether it began as active

    def relist(self, scope: Scope, listing: Mapping[Repository, float], now: float) -> None:
        """Take a scope's repositories, each with the time of its last push."""
        before = self._pushes.get(scope)
        self._pushes[scope] = {each.name.lower(): at for each, at in listing.items()}
        for repository in sorted(listing, key=listing.__getitem__, reverse=True):
            place = self._place(repository, now)
            if place.polled_at == -math.inf:
                place.due_at = min(place.due_at, now)
            if before is not None and before.get(place.key) != listing[repository]:
                self.wake(repository, now, until=now + HINT_LIFE_S)
            elif place.key not in self._active:
                self._line(place).setdefault(place.key, place)
        for key in (before or {}).keys() - self._active.keys():
            if key in self.places and not self._listed(key):
                del self._line(self.places.pop(key))[key]

    def wake(
        self, repository: Repository, now: float, *, until: float, soon: bool = False
    ) -> Place:
        """Make a repository active, for one poll at least. `soon` makes that poll due now."""
        place = self._place(repository, now)
        place.active_until = max(place.active_until, until, place.polled_at)
        if soon:
            place.due_at = min(place.due_at, now)
        if place.key not in self._active:
            self._line(place).pop(place.key, None)
            self._active[place.key] = place
            place.unseen_since = now
        return place

    def turns(self, timer: Timer) -> Iterator[Place]:
        """The polls to begin now. Each is under way until `done`."""
        under_way = Counter(self._polling.values())
        idle = (place for key, place in self._active.items() if key not in self._polling)
        due = sorted((p for p in idle if timer.reached(p.due_at)), key=lambda p: p.due_at)
        for place in due[: ACTIVE_AT_ONCE - under_way[True]]:
            yield self._begin(place, timer.now, active=True)
        for owner in sorted(self._lines, key=lambda owner: self._moved_at.get(owner, 0)):
            while under_way[False] < DORMANT_AT_ONCE and (head := self._next_in(owner, timer)):
                under_way[False] += 1
                self._moved_at[owner] = timer.now
                self._lines[owner].move_to_end(head.key)
                yield self._begin(head, timer.now, active=False)

    def done(self, place: Place, *, seen: bool) -> None:
        del self._polling[place.key]
        if seen:
            place.unseen_since = place.polled_at
        rests = place.active_until < place.polled_at
        if rests and self._active.get(place.key) is place:
            del self._active[place.key]
            if self._listed(place.key):
                self._line(place)[place.key] = place
            else:
                del self.places[place.key]

    def unseen_s(self, now: float) -> dict[str, float]:
        """For each kind of repository, the longest that a job can have gone unnoticed in one."""
        longest = {"active": 0.0, "dormant": 0.0}
        for key, place in self.places.items():
            kind = "active" if key in self._active else "dormant"
            longest[kind] = max(longest[kind], now - place.unseen_since)
        return longest

    def _next_in(self, owner: str, timer: Timer) -> Place | None:
        head = next((p for key, p in self._lines[owner].items() if key not in self._polling), None)
        if head is None or not timer.reached(head.due_at):
            return None
        overdue = timer.now >= self._moved_at.get(owner, 0) + DORMANT_EVERY_S
        if overdue or self._can_spare(head.repository):
            return head
        timer.set_alarm(timer.now + ASK_AGAIN_S)
        return None

    def _begin(self, place: Place, now: float, *, active: bool) -> Place:
        self._polling[place.key] = active
        place.polled_at, place.due_at = now, now + self._poll_s
        return place

    def _place(self, repository: Repository, now: float) -> Place:
        key = repository.name.lower()
        place = self.places.setdefault(key, Place(repository, now + self._poll_s, now))
        if repository.enterprise or not place.repository.enterprise:  # only webhooks name it
            place.repository = repository
        return place

    def _line(self, place: Place) -> OrderedDict[str, Place]:
        return self._lines[place.key.partition("/")[0]]

    def _listed(self, key: str) -> bool:
        return any(key in pushes for pushes in self._pushes.values())
