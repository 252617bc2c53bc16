"""A pool's sizes: its own, and those of its schedules."""

from msgspec.structs import replace

from hostler.config.errors import ConfigError, at
from hostler.config.schema import ScheduleKeys, SizeKeys, Spelling
from hostler.core.model.pools import Pool, Schedule
from hostler.providers.ec2.settings import Ec2Needs

MAX_SCHEDULES = 20
DEFAULT_TARGET_WAIT_S = 20


def with_sizes(pool: Pool, table: Spelling) -> Pool:
    """`pool` comes with the default sizes."""
    with at("ec2"):
        _check_standby(pool, pool.standby)
    pool = _resized(pool, table, capped=False)
    if len(table.schedules) > MAX_SCHEDULES:
        raise ConfigError(
            f"there are more than {MAX_SCHEDULES}; merge some of them", key="schedules"
        )
    schedules = []
    for index, keys in enumerate(table.schedules):
        with at(f"schedules[{index}]"):
            schedules.append(_schedule(pool, keys, capped=_bounds(table)[1] is not None))
    return replace(pool, schedules=tuple(schedules))


def _schedule(pool: Pool, keys: ScheduleKeys, *, capped: bool) -> Schedule:
    if keys.days is None and keys.hours is None:
        raise ConfigError('does not say when; add days = "mon-fri", hours = "08:00-18:00", or both')
    if all(size is None for size in (*_bounds(keys), keys.warm, keys.target_wait, keys.standby)):
        limit = "count" if hasattr(keys, "count") else "max"
        raise ConfigError(
            f"changes no size; add one, such as {limit} or warm, or remove the schedule"
        )
    _check_standby(pool, keys.standby or 0)
    sized, always = _resized(pool, keys, capped=capped), Schedule(zone=keys.time_zone)
    start_s, length_s = keys.hours or (always.start_s, always.length_s)
    return Schedule(
        zone=keys.time_zone,
        days=keys.days or always.days,
        start_s=start_s,
        length_s=length_s,
        min=sized.min,
        max=sized.max,
        warm=sized.warm,
        target_wait_s=sized.target_wait_s,
        standby=keys.standby if keys.standby is not None else pool.standby,
    )


def _bounds(keys: SizeKeys) -> tuple[int | None, int | None]:
    """The min and max that are given, in whichever spelling."""
    count = getattr(keys, "count", None)
    return getattr(keys, "min", count), getattr(keys, "max", count)


def _resized(pool: Pool, keys: SizeKeys, *, capped: bool) -> Pool:
    """What the keys leave out stays as it is, if their max allows. `capped`: its max was chosen."""
    least, most = _bounds(keys)
    if most is None:
        most = pool.max if capped else max(pool.max, least or 0)
    if least is None:
        least = min(pool.min, most)
    if least > most:
        raise ConfigError(f"is {most}, less than min ({least}); raise max or lower min", key="max")
    warm = min(pool.warm, most) if keys.warm is None else 0 if keys.warm == "auto" else keys.warm
    if warm > most:
        limit = "count" if hasattr(keys, "count") else "max"
        raise ConfigError(
            f"is {warm}, more than {limit} ({most}); raise {limit} or lower warm", key="warm"
        )
    return replace(pool, min=least, max=most, warm=warm, target_wait_s=_target_wait_s(pool, keys))


def _target_wait_s(pool: Pool, keys: SizeKeys) -> float | None:
    if keys.warm == "auto" or (keys.warm is None and pool.target_wait_s):
        return keys.target_wait or pool.target_wait_s or DEFAULT_TARGET_WAIT_S
    if keys.target_wait:
        raise ConfigError('would do nothing; set warm = "auto", or remove it', key="target_wait")
    return None


def _check_standby(pool: Pool, standby: int) -> None:
    ec2 = pool.needs_of(Ec2Needs)
    if standby and not ec2:
        raise ConfigError(
            "is only for EC2; give the pool an ec2 table, or remove it", key="standby"
        )
    if standby and ec2 and "on-demand" not in ec2.markets:
        raise ConfigError(
            'cannot work with spot = "only", because standbys are on-demand instances; '
            "set spot = true, or remove it",
            key="standby",
        )
