import pytest

from hostler.core import lifecycle
from hostler.core.lifecycle import events as on
from hostler.core.lifecycle.state_table import OUTCOME, TABLE, IllegalTransition
from hostler.core.model.machines import ENDED, Status
from tests.core.lifecycle.page import PAGE, SOURCES, regenerated
from tests.core.samples import machine


def reachable(start):
    found, unvisited = {start}, [start]
    while unvisited:
        targets = set(TABLE[unvisited.pop()].values())
        targets = targets - {OUTCOME} | (ENDED if OUTCOME in targets else set())
        unvisited += targets - found
        found |= targets
    return found


@pytest.mark.parametrize("status", Status)
def test_every_status_can_reach_an_end(status):
    assert reachable(status) & ENDED


def test_a_new_machine_can_reach_every_status():
    assert reachable(Status.PENDING) == set(Status)


@pytest.mark.parametrize("status", sorted(ENDED))
def test_an_ended_machine_never_comes_back(status):
    assert reachable(status) <= ENDED


def test_every_event_is_in_the_table():
    declared = {event for events in SOURCES.values() for event in events}
    assert {event for row in TABLE.values() for event in row} == declared


def test_an_event_that_the_table_lacks_is_refused():
    with pytest.raises(IllegalTransition, match="machine m is running, so not Closed"):
        lifecycle.apply(machine(), on.Closed(confirmed=True), 5)


def test_the_page_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert "running --> draining: RunnerRemoved" in page
    is_current = regenerated(page) == page
    assert is_current, "the life cycle changed, or a generated part was edited: run `make schema`"
