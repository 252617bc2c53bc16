"""A pool's sizes at a given time.

A schedule is in force whenever a wall clock in its zone shows one of its times. So the part of it
in an hour that daylight saving skips never happens, and the part in a repeated hour happens twice.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from hostler.core.model.pools import Pool, Schedule
from hostler.core.timer import Timer

DAY_S = 24 * 3600
DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_LOOK_AHEAD_S = 15 * DAY_S  # daylight saving may skip one week's turn
_EPOCH_WEEKDAY = 3  # 1970 began on a Thursday


def scheduled(pool: Pool, timer: Timer) -> Pool:
    """The file's pool as it is sized now. The timer learns when that may next change."""
    return sized_by(pool, in_force(pool, timer))


def in_force(pool: Pool, timer: Timer) -> Schedule | None:
    """The first schedule in the file that covers this moment."""
    for schedule in pool.schedules:
        if _covers(schedule, timer):
            return schedule
    return None


def sized_by(pool: Pool, schedule: Schedule | None) -> Pool:
    if schedule is None:
        return pool
    return replace(
        pool,
        min=schedule.min,
        max=schedule.max,
        warm=schedule.warm,
        target_wait_s=schedule.target_wait_s,
        standby=schedule.standby,
    )


def turns(pool: Pool, now: float) -> Iterator[tuple[float, Schedule | None]]:
    """What is in force now, and then each change in the next fortnight, with its time."""
    timer = Timer(now)
    current = in_force(pool, timer)
    yield now, current
    while timer.wake_at < now + _LOOK_AHEAD_S:
        timer = Timer(timer.wake_at)
        if (following := in_force(pool, timer)) is not current:
            current = following
            yield timer.now, current


def about_max(pool: Pool, now: float) -> str:
    """What schedules have to do with the file's pool being at its max; to follow that clause."""
    ahead = turns(pool, now)
    _, current = next(ahead)
    most = (current or pool).max
    cause = f" under its schedule for {when(current)}" if current and most != pool.max else ""
    for moment, schedule in ahead:
        if (raised := (schedule or pool).max) > most and (either := current or schedule):
            local = datetime.fromtimestamp(moment, either.zone)
            until = f"{DAY_NAMES[local.weekday()].title()} {local:%H:%M} {either.zone}"
            change = "that rises" if cause else "a schedule raises it"
            return f"{cause}, until {until}, when {change} to {raised}"
    return cause


def when(schedule: Schedule) -> str:
    """As the file could spell it: "mon-fri 08:00-18:00 Europe/Berlin"."""
    days = schedule.days
    firsts = sorted(day for day in days if day - 1 not in days)
    lasts = sorted(day for day in days if day + 1 not in days)
    runs = (
        "-".join(DAY_NAMES[day][:3] for day in sorted({first, last}))
        for first, last in zip(firsts, lasts, strict=True)
    )
    ends_s = schedule.start_s, (schedule.start_s + schedule.length_s) % DAY_S or DAY_S
    hours = "-".join(f"{end_s // 3600:02}:{end_s // 60 % 60:02}" for end_s in ends_s)
    return f"{','.join(runs)} {hours} {schedule.zone}"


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
    timer.set_alarm(edge)
    return covers


def _offset_s(zone: ZoneInfo, moment: int) -> int:
    offset = datetime.fromtimestamp(moment, zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0
