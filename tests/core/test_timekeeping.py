"""Hostler's own time, among clocks that step."""

import pytest

from hostler.core.timekeeping import OUTVOTED_FOR_S, SteadyClock

TRUE, HOUR, YEAR = 1_800_000_000.0, 3600, 365 * 86400
STEPS = [-YEAR, -7 * HOUR, -20, 20, 7 * HOUR, YEAR]


class Host:
    def __init__(self, wrong_s=0):
        self.up_s, self.wrong_s = 100.0, wrong_s
        self.clock = SteadyClock(lambda: self.true + self.wrong_s, lambda: self.up_s)

    @property
    def true(self):
        return TRUE + self.up_s


@pytest.mark.parametrize("step_s", STEPS)
@pytest.mark.parametrize("of_github", [False, True])
def test_one_witness_alone_never_moves_it(step_s, of_github):
    host = Host()
    host.clock.witness(host.true)
    host.wrong_s = 0 if of_github else step_s
    for _ in range(3):
        host.up_s += HOUR
        assert not host.clock.witness(host.true + step_s * of_github)
    assert host.clock() == host.true
    assert host.clock.surely_past() <= host.true


@pytest.mark.parametrize("wrong_s", STEPS)
def test_a_start_on_a_wrong_clock_goes_by_github(wrong_s):
    host = Host(wrong_s)
    assert host.clock.witness(host.true)
    assert host.clock() == host.true
    assert bool(host.clock.problems()) == (abs(wrong_s) > 60)


@pytest.mark.parametrize("wrong_s", [-YEAR, -7 * HOUR, 8 * 86400, YEAR])
def test_without_github_it_is_never_behind_the_store_and_sure_of_no_more(wrong_s):
    host = Host(wrong_s)
    host.clock.resume(last_stored := host.true - 5)
    assert last_stored <= host.clock() < host.true + 30 * 86400
    assert host.clock.surely_past() <= host.true


def test_a_paused_vm_catches_up_once_both_witnesses_have_insisted():
    host = Host()
    host.clock.witness(host.true)
    host.wrong_s = 7 * HOUR
    assert not host.clock.witness(host.true + 7 * HOUR)
    host.up_s += OUTVOTED_FOR_S
    assert host.clock.witness(host.true + 7 * HOUR)
    assert host.clock() == host.true + 7 * HOUR


def test_two_short_slips_of_both_do_not_add_up():
    host = Host()
    host.clock.witness(host.true)
    for wrong_s in (YEAR, 0, YEAR):
        host.wrong_s = wrong_s
        host.up_s += HOUR
        assert not host.clock.witness(host.true + wrong_s)
