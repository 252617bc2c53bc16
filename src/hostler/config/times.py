"""Days, hours and time zones: each function takes what was typed and returns what was meant."""

import re
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from hostler.config.errors import ConfigError
from hostler.config.values import trim, words
from hostler.core.model.schedules import DAY_NAMES, DAY_S

_TO = r"\s*[-\u2010-\u2015]\s*|\s+to\s+"
_SETS_OF_DAYS = {"weekdays": "mon-fri", "weekend": "sat-sun", "weekends": "sat-sun"}
_TIME = re.compile(r"([01]?[0-9]|2[0-4])(?::([0-5][0-9]))?")
# The database has these, but as fixed offsets, which is seldom what is meant.

_WITHOUT_DAYLIGHT_SAVING = {"est": "America/New_York", "mst": "America/Denver"}


def days(items: list[str]) -> frozenset[int]:
    found = set()
    for word in words(items) or ("",):
        ends = [_day(name) for name in re.split(_TO, _SETS_OF_DAYS.get(word, word), maxsplit=1)]
        found |= {(ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1)}
    return frozenset(found)


def _day(name: str) -> int:
    for day, whole in enumerate(DAY_NAMES):
        if len(name) >= 3 and whole.startswith(name):
            return day
    raise ConfigError('must name days in English, such as "mon-fri" or ["sat", "sun"]')


def hours(text: str) -> tuple[int, int]:
    """The start and the length, in seconds."""
    ends = [_TIME.fullmatch(end) for end in re.split(_TO, trim(text))]
    times_s = [int(end[1]) * 3600 + int(end[2] or 0) * 60 for end in ends if end]
    if not (len(ends) == len(times_s) == 2 and times_s[0] < DAY_S and times_s[1] <= DAY_S):
        raise ConfigError(
            'must be one range on the 24-hour clock, such as "08:00-18:00", "18:00-24:00" or '
            '"22:00-06:00"; give a second range a schedule of its own'
        )
    start_s, end_s = times_s
    if ends[1] and len(hour := ends[1][1]) == 1 and 0 < end_s <= start_s < end_s + DAY_S / 2:
        raise ConfigError(
            f"could end in the afternoon or the next morning; write the hour as {int(hour) + 12} "
            f"or as 0{hour}"
        )
    return start_s, (end_s - start_s) % DAY_S or DAY_S


def time_zone(text: str) -> ZoneInfo:
    typed, zones = trim(text).lower().replace(" ", "_"), _zones()
    if meant := _WITHOUT_DAYLIGHT_SAVING.get(typed):
        raise ConfigError(f'would ignore daylight saving; name a place, such as "{meant}"')
    if typed in zones:
        return ZoneInfo(zones[typed])
    close = [name for name in zones if name.endswith(f"/{typed}")]
    close = close or get_close_matches(typed[:64], zones, n=1, cutoff=0.8)
    # An offset's nearest name would mislead: Etc/GMT+1 is an hour behind UTC.

    if close and "/" in close[0] and not re.search("[0-9]", typed):
        raise ConfigError(f'is not a known time zone; did you mean "{zones[close[0]]}"?')
    raise ConfigError(
        'is not a known time zone; give an IANA name, such as "Europe/Berlin" or "UTC"'
    )


@cache
def _zones() -> dict[str, str]:
    """By lower-case name. "localtime" is left out, because replicas could disagree on it."""
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}
