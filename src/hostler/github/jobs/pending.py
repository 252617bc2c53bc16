"""When a poll also lists a repository's `pending` runs.

One job that a concurrency group holds can make its whole run `pending`, while its other jobs are
queued. Groups belong to a repository, so what holds the job is nearly always another open run
there. A repository with no open run is therefore asked only now and then, for a run that holds up
its own jobs. Asking in every poll would add a third to the cost of polling.
"""

import zlib

IDLE_POLLS = 5  # An idle repository is asked once in this many.


class PendingChecks:
    def __init__(self) -> None:
        self._polls_to_skip: dict[str, int] = {}  # By repository.

    def is_due(self, name: str) -> bool:
        # Repositories start at different points, so that no round of polls asks them all.
        return self._polls_to_skip.setdefault(name, zlib.crc32(name.encode()) % IDLE_POLLS) == 0

    def expect_runs(self, name: str) -> None:
        self._polls_to_skip[name] = 0

    def found_idle(self, name: str) -> None:
        due = self.is_due(name)
        self._polls_to_skip[name] = (IDLE_POLLS if due else self._polls_to_skip[name]) - 1
