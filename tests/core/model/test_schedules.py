from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostler.core.model.pools import Pool, Schedule
from hostler.core.model.schedules import about_max, scheduled, turns, when
from hostler.core.timer import Timer

HOUR = 3600
BERLIN = ZoneInfo("Europe/Berlin")
# Each zone, and a day on which its clocks change, if they ever do.
CHANGES = [
    ("Europe/Berlin", "2027-03-28"),
    ("Europe/Berlin", "2027-10-31"),
    ("America/St_Johns", "2027-11-07"),
    ("Australia/Lord_Howe", "2027-04-04"),  # by half an hour
    ("Australia/Lord_Howe", "2027-10-03"),
    ("America/Santiago", "2027-04-04"),  # back over midnight
    ("America/Havana", "2027-03-14"),  # midnight is skipped
    ("Pacific/Apia", "2011-12-30"),  # and here a whole day
    ("Asia/Kathmandu", "2027-01-04"),
]


def at(text):
    return datetime.fromisoformat(text).timestamp()


def pool(*schedules, **keys):
    return Pool(name="linux", labels=(), scopes=(), schedules=schedules, **keys)


def berlin(start_h, length_h, days=range(7), **sizes):
    start_s, length_s = int(start_h * HOUR), int(length_h * HOUR)
    return Schedule(zone=BERLIN, days=frozenset(days), start_s=start_s, length_s=length_s, **sizes)


def reads_within(schedule, moment):
    """As a person would, from a calendar and a clock on the wall."""
    wall = datetime.fromtimestamp(moment, schedule.zone).replace(tzinfo=None)
    for day in (wall, wall - timedelta(days=1)):
        start = day.replace(hour=0, minute=0, second=0) + timedelta(seconds=schedule.start_s)
        end = start + timedelta(seconds=schedule.length_s)
        if day.weekday() in schedule.days and start <= wall < end:
            return True
    return False


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@settings(max_examples=6, derandomize=True, deadline=None)
@given(data=st.data())
def test_sizes_agree_with_the_wall_clock_at_every_minute_though_asked_only_when_due(
    zone, day, data
):
    minutes = st.integers(0, 14).map(lambda quarters: quarters * 15) | st.integers(0, 1439)
    schedules = []
    for rank in range(data.draw(st.integers(1, 3))):
        start, end = data.draw(minutes), data.draw(minutes)
        schedules.append(
            Schedule(
                zone=ZoneInfo("America/New_York" if rank == 2 else zone),
                days=frozenset(range(7)) - data.draw(st.frozensets(st.integers(0, 6), max_size=6)),
                start_s=start * 60,
                length_s=((end - start) % 1440 or 1440) * 60,
                max=rank,
            )
        )
    filed, first = pool(*schedules), int(at(f"{day}T00:00Z")) - 12 * HOUR
    wake_at = first
    for moment in range(first, first + 48 * HOUR, 60):
        if moment >= wake_at:
            sized = scheduled(filed, timer := Timer(moment + 0.25))
            wake_at = timer.wake_at
            assert wake_at % 60 == 0
        expected = next((each for each in schedules if reads_within(each, moment)), filed)
        assert sized.max == expected.max


@pytest.mark.parametrize(
    ("schedule", "day", "utc"),
    [
        (berlin(2.5, 1.5), "2027-03-28", ["01:00", "02:00"]),
        (berlin(2, 0.5), "2027-03-28", []),
        (berlin(2, 0.5), "2027-10-31", ["00:00", "00:30", "01:00", "01:30"]),
        (berlin(22, 8, [5]), "2027-10-31", ["05:00"]),
        (berlin(22, 8, [6]), "2027-01-04", ["05:00"]),  # from Sunday into the next week
    ],
)
def test_the_skipped_hour_never_happens_and_the_repeated_one_happens_twice(schedule, day, utc):
    start = at(f"{day}T00:00Z") - 1
    changes = [moment for moment, _ in turns(pool(schedule), start)][1:]
    assert [each for each in changes if each < start + 12 * HOUR] == [
        at(f"{day}T{time}Z") for time in utc
    ]


def test_a_schedule_gives_every_size_and_a_pool_without_one_is_left_alone():
    filed = pool(berlin(0, 24, min=1, max=2, target_wait_s=9, standby=4), warm=3, standby=1)
    now = scheduled(filed, Timer(0))
    assert (now.min, now.max, now.warm, now.target_wait_s, now.standby) == (1, 2, 0, 9, 4)
    plain, timer = pool(), Timer(0)
    assert (scheduled(plain, timer) is plain, timer.wake_at) == (True, float("inf"))


def test_days_are_spoken_in_runs():
    assert when(berlin(18, 6, [0, 1, 2, 4, 6])) == "mon-wed,fri,sun 18:00-24:00 Europe/Berlin"


@pytest.mark.parametrize(
    ("filed", "expected"),
    [
        (
            pool(berlin(20, 11, [4], max=0), berlin(0, 24, [5, 6], max=0)),
            " under its schedule for fri 20:00-07:00 Europe/Berlin, "
            "until Monday 00:00 Europe/Berlin, when that rises to 20",
        ),
        (
            pool(berlin(8, 10, range(5), max=9), max=2),
            ", until Monday 08:00 Europe/Berlin, when a schedule raises it to 9",
        ),
        (pool(berlin(0, 24, max=1)), " under its schedule for mon-sun 00:00-24:00 Europe/Berlin"),
        (pool(berlin(20, 11, warm=1)), ""),
    ],
)
def test_a_job_at_max_on_friday_night_is_told_when_that_rises(filed, expected):
    assert about_max(filed, at("2027-01-15T21:00Z")) == expected
