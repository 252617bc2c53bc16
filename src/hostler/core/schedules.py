"""A pool's sizes at a given time.

A schedule is in force whenever a wall clock in its zone shows one of its times. So the part of it
in an hour that daylight saving skips never happens, and the part in a repeated hour happens twice.
"""

import math
from bisect import bisect_left
from datetime import datetime
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from hostler.core.pools import Pool, Schedule
from hostler.core.timer import Timer

DAY_S = 24 * 3600
WEEK_S = 7 * DAY_S
_EPOCH_WEEKDAY = 3  # 1970 began on a Thursday


def scheduled(pool: Pool, timer: Timer) -> Pool:
    """The file's pool as it is sized now. The timer learns when that may next change."""
    schedule = in_force(pool, timer)
    return sized_by(pool, schedule) if schedule else pool


def in_force(pool: Pool, timer: Timer) -> Schedule | None:
    """Of those that cover this moment, the first in the file."""
    for schedule in pool.schedules:
        if _covers(schedule, timer):
            return schedule
    return None


def sized_by(pool: Pool, schedule: Schedule) -> Pool:
    return replace(
        pool,
        min=schedule.min,
        max=schedule.max,
        warm=schedule.warm,
        target_wait_s=schedule.target_wait_s,
        ec2=pool.ec2 and replace(pool.ec2, standby=schedule.standby),
    )


def _covers(schedule: Schedule, timer: Timer) -> bool:
    now, zone = math.floor(timer.now), schedule.zone
    offset_s = _offset_s(zone, now)
    wall_s = now + offset_s + _EPOCH_WEEKDAY * DAY_S - schedule.start_s
    day, since_start_s = divmod(wall_s, DAY_S)  # days that begin at the schedule's own hour
    covers = day % 7 in schedule.days and since_start_s < schedule.length_s
    edge = now - since_start_s + (schedule.length_s if covers else DAY_S)
    if _offset_s(zone, edge) != offset_s:  # the clocks change first
        edge = now + bisect_left(
            range(now, edge), True, key=lambda t: _offset_s(zone, t) != offset_s
        )
    timer.reached(edge)
    return covers


def _offset_s(zone: ZoneInfo, moment: int) -> int:
    offset = datetime.fromtimestamp(moment, zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0
