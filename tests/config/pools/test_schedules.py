import json

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.core.model.schedules import when

AGENT = '[agent]\ndriver = "process"\nprocess.expose_secrets = true\nlabels = "linux"\nslots = 4'


def schedule(header="pools", **keys):
    keys = {"days": "mon", "time_zone": "UTC", **keys}
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value is not None]
    return "\n".join([f"\n[[{header}.schedules]]", *lines, ""])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"days": "Mon-Fri", "hours": "8:30 \u2013 18:00"}, "mon-fri 08:30-18:00 UTC"),
        ({"days": ["saturday", "Tues"], "hours": "22:00-6:00"}, "tue,sat 22:00-06:00 UTC"),
        ({"days": "fri to mon, wed", "hours": "18-24"}, "mon,wed,fri-sun 18:00-24:00 UTC"),
        ({"days": "weekends"}, "sat-sun 00:00-24:00 UTC"),
        ({"days": None, "hours": "06:00-06:00"}, "mon-sun 06:00-06:00 UTC"),
        ({"time_zone": " america/new york"}, "mon 00:00-24:00 America/New_York"),
    ],
)
def test_times_are_read_as_people_write_them(load, keys, expected):
    (pool,) = load(pool=schedule(max=1, **keys)).pools
    assert when(pool.schedules[0]) == expected


@pytest.mark.parametrize(
    ("own", "keys", "expected"),
    [
        ("min = 2\nmax = 9\nwarm = 3", {"min": 0}, (0, 9, 3, None)),
        ("min = 2\nmax = 9\nwarm = 3", {"max": 1}, (1, 1, 1, None)),
        ("", {"min": 30}, (30, 30, 0, None)),
        ("warm = 3", {"warm": "auto"}, (0, 20, 0, 20)),
        ('warm = "auto"\ntarget_wait = 45', {"max": 5}, (0, 5, 0, 45)),
        ('warm = "auto"', {"target_wait": "5s"}, (0, 20, 0, 5)),
        ('warm = "auto"', {"warm": 0}, (0, 20, 0, None)),
    ],
)
def test_what_a_schedule_leaves_out_is_the_pools_within_its_max(load, own, keys, expected):
    (sizes,) = load(pool=own + schedule(**keys)).pools[0].schedules
    assert (sizes.min, sizes.max, sizes.warm, sizes.target_wait_s) == expected


def test_each_spelling_has_its_own_and_keeps_its_place(load):
    pools = (
        f'[[runners]]\nlabels = "a"\ncount = 2{schedule("runners", count=0)}'
        f'[[pools]]\nlabels = "b"{schedule(standby=0)}{schedule(days="tue", max=3)}'
        '[pools.ec2]\nlaunch_template = "ci-1"\nstandby = 2\n'
        f'[[label_mappings]]\nlabels = "c"{schedule("label_mappings", max=7)}'
        '[[runners]]\nlabels = "d"\ncount = 1\n'
        'schedules = [{ days = "sun", time_zone = "UTC", count = 4 }]'
    )
    assert [
        (pool.name, [(each.min, each.max, each.standby) for each in pool.schedules])
        for pool in load('[store]\nkind = "dynamodb"', pools=pools).pools
    ] == [
        ("a", [(0, 0, 0)]),
        ("b", [(0, 20, 0), (0, 3, 2)]),
        ("c", [(0, 7, 0)]),
        ("d", [(4, 4, 0)]),
    ]


@pytest.mark.parametrize(
    ("keys", "key", "mend"),
    [
        *(({"days": bad}, ".days", '"mon-fri"') for bad in ("1-5", "mo", "mon-", [], "mon tue")),
        *(
            ({"hours": bad}, ".hours", "24-hour clock")
            for bad in ("08:00", "9am-5pm", "24:00-06:00", "8-24:30", "8-12,13-17", "8:60-9")
        ),
        ({"hours": "9:00-5:00"}, ".hours", "as 17 or as 05"),
        ({"time_zone": None}, ".time_zone", "is missing"),
        ({"time_zone": "Berlin"}, ".time_zone", 'did you mean "Europe/Berlin"'),
        ({"time_zone": "Europe/Berln"}, ".time_zone", 'did you mean "Europe/Berlin"'),
        ({"time_zone": "EST"}, ".time_zone", "America/New_York"),
        *(({"time_zone": bad}, ".time_zone", "IANA") for bad in ("GMT+1", "../a", "localtime")),
        *(({bad: "UTC"}, f".{bad}", "did you mean time_zone") for bad in ("tz", "timeZone")),
        ({"start": "08:00"}, ".start", "did you mean hours"),
        ({"count": 1}, ".count", "[[runners.schedules]]"),
        ({"days": None}, "", "does not say when"),
        ({"warm": None}, "", "changes no size"),
        ({"min": 6}, ".max", "raise max or lower min"),
        ({"warm": 6}, ".warm", "raise max or lower warm"),
        ({"target_wait": 5}, ".target_wait", 'set warm = "auto"'),
        ({"standby": 1}, ".standby", "only for ec2"),
    ],
)
def test_a_mistake_is_named_with_its_mend(refusal, keys, key, mend):
    message = refusal(pool='name = "p"\nmax = 5' + schedule(**{"warm": 1, **keys}))
    assert message.startswith(f'pools[0].schedules[0]{key} (pool "p"): ')
    assert mend in message


@pytest.mark.parametrize(
    ("text", "mend"),
    [
        ('[pools.schedules]\ndays = "mon"', "start each with [[pools.schedules]]"),
        ('[[schedules]]\ndays = "mon"', "belongs in [[pools]]"),
        (schedule("runners", count=1), "like that of the pool above it"),
        ('[[runners]]\nlabels = "a"\ncount = 1' + schedule(max=1), "below a pool of another"),
        (schedule(max=1) * 21, "more than 20"),
    ],
)
def test_a_misplaced_schedule_is_refused(refusal, text, mend):
    assert mend in refusal(pool=text)


def test_a_schedule_that_earlier_ones_cover_gets_a_warning(load):
    wide, narrow = schedule(days="mon-fri", max=1), schedule(hours="08:00-09:00", max=2)
    assert load(pool=narrow + wide).warnings == ()
    (warning,) = load(pool=wide + narrow).warnings
    assert "mon 08:00-09:00 UTC is never in force" in warning


@pytest.mark.parametrize(("second", "short"), [("12:00-18:00", False), ("11:00-18:00", True)])
def test_slots_run_short_only_if_schedules_need_them_at_once(load, second, short):
    pools = f'[[pools]]\nlabels = "a"{schedule(hours="06:00-12:00", min=3)}'
    pools += f'[[pools]]\nlabels = "b"{schedule(hours=second, warm=3)}'
    warnings = load(AGENT, pools=pools).warnings
    assert ["need 6 of the agent's 4 slots during mon" in each for each in warnings] == [
        True
    ] * short


def test_a_pool_that_is_warm_only_by_schedule_can_still_take_a_plainer_ones_jobs(load):
    (warning,) = load(
        pool='[[pools]]\nlabels = "self-hosted,linux,gpu"' + schedule(warm=1)
    ).warnings
    assert "its idle runners have all the labels" in warning


def test_check_lists_them(load, path):
    load(pool=schedule(max=3, warm="auto"))
    lines = CliRunner().invoke(main, ["check", "--config", str(path)]).output.splitlines()
    assert " ".join(lines[4].split()) == "linux mon 00:00-24:00 UTC 0 3 auto (20s)"
