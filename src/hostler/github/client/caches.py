"""What we remember so as not to ask again: values that expire, and replies by their ETag."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Set
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from yarl import URL

from hostler.core.model.errors import HostlerError
from hostler.core.ports import Clock

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

MAX_VALUES = 1000
MAX_TAGGED_BYTES = 16 * 2**20
BYTES_PER_OPEN = 2048  # more for each open run and job, so that no queue overflows it
_ENTRY_BYTES = 500  # an allowance for the URL, the ETag and our own bookkeeping


@dataclass
class _Fetch(Generic[V]):
    over: asyncio.Event = field(default_factory=asyncio.Event)
    result: tuple[V, float] | HostlerError | None = None  # None if it was cancelled


class Expiring(Generic[K, V]):
    """Values with an expiry time, each fetched by one caller at a time.

    Those who arrive during a fetch share its value or its error; an error is not kept beyond that.
    The fetch runs in its caller's task, so if that is cancelled the next in line takes over.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._values: dict[K, tuple[V, float]] = {}
        self._fetches: dict[K, _Fetch[V]] = {}

    async def get(self, key: K, fetch: Callable[[], Awaitable[tuple[V, float]]]) -> V:
        """Return the value, from `fetch` if need be, which also says when it expires."""
        while True:
            if (kept := self._values.get(key)) and self._clock() < kept[1]:
                return kept[0]
            if shared := self._fetches.get(key):
                await shared.over.wait()
            else:
                shared = await self._lead(key, fetch)
            if isinstance(shared.result, HostlerError):
                raise shared.result
            if shared.result:
                return shared.result[0]

    def expire(self, key: K, value: V, *, within_s: float = 0) -> None:
        """Cut short the life of a value that let its user down, unless it has been replaced."""
        if (kept := self._values.get(key)) and kept[0] == value:
            self._values[key] = (value, min(kept[1], self._clock() + within_s))

    def peek(self, key: K) -> V | None:
        """Return the last value, even if it has expired."""
        return kept[0] if (kept := self._values.get(key)) else None

    def forget(self, key: K) -> None:
        self._values.pop(key, None)

    async def _lead(self, key: K, fetch: Callable[[], Awaitable[tuple[V, float]]]) -> _Fetch[V]:
        shared = self._fetches[key] = _Fetch()
        self._values.pop(key, None)
        try:
            shared.result = self._values[key] = await fetch()
        except HostlerError as error:
            shared.result = error
        finally:
            del self._fetches[key]
            shared.over.set()
        if len(self._values) > MAX_VALUES:
            del self._values[next(iter(self._values))]
        return shared


class Tagged(Struct, frozen=True):
    etag: str
    value: Any  # as parsed, which is a small fraction of the body
    next_page: URL | None
    body: bytes = b""  # Kept only if its ETag can be worked out for any token.


class Subject(NamedTuple):
    repository: str
    id: int  # of a run or a job


class ETags:
    """The replies most recently used, up to a total size.

    A reply about one run or job is of no use once that is over, so it has a `Subject`.
    """

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Tagged, int, str]] = OrderedDict()
        self._bytes = 0
        self._subjects: dict[str, dict[Hashable, int]] = {}  # by repository, and then by key
        self._open: dict[str, int] = {}  # by repository
        self._limit = MAX_TAGGED_BYTES

    def get(self, key: Hashable) -> Tagged | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: Hashable, tagged: Tagged, subject: Subject | None = None) -> None:
        self._drop(key)
        size = _ENTRY_BYTES + len(msgspec.msgpack.encode(tagged.value))
        self._entries[key] = (tagged, size, subject.repository if subject else "")
        if subject:
            self._subjects.setdefault(subject.repository, {})[key] = subject.id
        self._bytes += size
        while self._bytes > self._limit:
            self._drop(next(iter(self._entries)))

    def keep_only(self, repository: str, open_ids: Set[int]) -> None:
        """Forget what was said of a repository's other runs and jobs."""
        self._limit += BYTES_PER_OPEN * (len(open_ids) - self._open.pop(repository, 0))
        if open_ids:
            self._open[repository] = len(open_ids)
        for key, number in list(self._subjects.get(repository, {}).items()):
            if number not in open_ids:
                self._drop(key)

    def _drop(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            _, size, repository = entry
            self._bytes -= size
            if repository:
                del self._subjects[repository][key]
                if not self._subjects[repository]:
                    del self._subjects[repository]
