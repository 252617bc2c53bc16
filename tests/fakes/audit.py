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
            for agenda in table._agendas:
                audit(agenda, keys, timer.now)


def audit(agenda, keys, now):
    """It only reads, so that it cannot do for the agenda what a duty forgot."""
    for key in keys:
        if key in agenda._touched or (due_at := agenda._due_at.get(key, math.inf)) <= now:
            continue
        record, timer = agenda._find(key), Timer(now)
        heading, filed = record and agenda._rule(record, timer), agenda._headings.get(key)
        if heading is None or heading is False:
            right = filed is None
        else:
            right = filed == heading and agenda._filed[heading][key] is record
        assert right, f"{agenda._rule} now gives {heading}, not {filed}, for {record}"
        assert due_at <= timer.wake_at, f"{agenda._rule} would be asked too late about {record}"
