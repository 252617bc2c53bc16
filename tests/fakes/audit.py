"""The production coordinator, made to prove that a look at every record would find nothing more."""

import math

from hostler.coordinator import Coordinator
from hostler.core.timer import Timer

EVERY = 10  # passes. With 1 it is stricter, and the tests are slower.


class Audited(Coordinator):
    """A failed audit is logged as a bug in the pass, which fails the test or the seed."""

    _passes = 0

    def _pass(self, timer):
        super()._pass(timer)
        self._passes += 1
        if self._passes % EVERY:
            return
        for table in (self._ctx.records.machines, self._ctx.records.jobs):
            keys = [record.key for record in table]
            for index in table._indexes:
                audit(index, keys, timer.now)


def audit(index, keys, now):
    """It only reads, so that it cannot do for the index what a controller forgot."""
    for key in keys:
        if key in index._invalid or (due_at := index._due_at.get(key, math.inf)) <= now:
            continue
        record, timer = index._find(key), Timer(now)
        group, filed = record and index._rule(record, timer), index._groups.get(key)
        if group is None or group is False:
            right = filed is None
        else:
            right = filed == group and index._filed[group][key] is record
        assert right, f"{index._rule} now gives {group}, not {filed}, for {record}"
        assert due_at <= timer.wake_at, f"{index._rule} would be asked too late about {record}"
