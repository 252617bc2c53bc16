from itertools import islice

from hostler.core.backoff import Exponential


def test_the_wait_doubles_from_the_first_up_to_the_longest():
    assert list(islice(Exponential(1, 10).delays(), 6)) == [1, 2, 4, 8, 10, 10]


def test_an_outage_of_any_length_waits_the_longest():
    assert Exponential(0.05, 300).delay_s(1_000_000) == 300
