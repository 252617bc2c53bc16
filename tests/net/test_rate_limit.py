import pytest

from hostler.net.rate_limit import TokenBucket


@pytest.fixture
def now():
    return [100.0]


@pytest.fixture
def bucket(now):
    return TokenBucket(size=4, per_s=2, clock=lambda: now[0])


def test_a_burst_is_free_and_later_callers_queue_at_the_rate(bucket):
    assert [bucket.spend(1) for _ in range(6)] == [0, 0, 0, 0, 0.5, 1]


def test_neither_time_nor_a_refund_fills_it_beyond_its_size(bucket, now):
    bucket.spend(3)
    bucket.refund(2)
    assert bucket.level() == 3
    bucket.refund(2)
    assert bucket.level() == 4
    now[0] += 60
    assert bucket.level() == 4


def test_a_clock_that_is_set_back_costs_no_tokens(bucket, now):
    now[0] -= 60
    assert bucket.level() == 4


def test_a_price_above_its_size_waits_only_until_it_is_full(bucket):
    bucket.empty()
    assert (bucket.wait_s(1), bucket.wait_s(100)) == (0.5, 2)


def test_emptying_it_forgives_no_debt(bucket):
    bucket.spend(6)
    bucket.empty()
    assert bucket.level() == -2
