"""The pace of the guest's mail, on virtual time."""

import itertools
from types import SimpleNamespace

import pytest

from hostler.guest.mail.mailbox import MailboxAway, Reporter, follow_orders
from tests.guest.clocks import VirtualClock

BACK_OFF_S = [0.05, 0.1, 0.25, 0.5, 1, 1, 1, 1, 2, 2]


class Mailbox:
    """It is away for its first calls, then holds each for `hold_s`, and ends the last one."""

    def __init__(self, *, away, calls, hold_s=0):
        self.clock, self.calls = VirtualClock(), []
        self._away, self._last, self._hold_s = away, calls, hold_s

    def _call(self, argument):
        self.calls.append(SimpleNamespace(at=self.clock.now, argument=argument))
        if len(self.calls) == self._last:
            raise EOFError
        if len(self.calls) <= self._away:
            raise MailboxAway("throttled")
        self.clock.sleep(self._hold_s)

    next_orders = put_report = _call

    def gaps_s(self, loop):
        with pytest.raises(EOFError):
            loop()
        return pytest.approx([b.at - a.at for a, b in itertools.pairwise(self.calls)])


def test_polls_back_off_in_an_outage_and_are_at_full_pace_again_after_it():
    mailbox = Mailbox(away=10, calls=14, hold_s=0.5)
    gaps_s = mailbox.gaps_s(lambda: follow_orders(mailbox, print, mailbox.clock))
    assert gaps_s == [*BACK_OFF_S, 0.5, 0.5, 0.5]


def test_a_mailbox_that_answers_at_once_with_nothing_is_not_flooded():
    mailbox = Mailbox(away=0, calls=11)
    assert mailbox.gaps_s(lambda: follow_orders(mailbox, print, mailbox.clock)) == BACK_OFF_S


@pytest.mark.parametrize("heartbeat_s", [30, 0.5])
def test_reports_back_off_up_to_the_heartbeat_and_each_has_a_new_seq(heartbeat_s):
    mailbox = Mailbox(away=10, calls=13)
    gaps_s = mailbox.gaps_s(Reporter(mailbox, heartbeat_s, mailbox.clock)._run)
    assert gaps_s == [*(min(each, heartbeat_s) for each in BACK_OFF_S), heartbeat_s, heartbeat_s]
    assert [call.argument.seq for call in mailbox.calls] == list(range(13))
