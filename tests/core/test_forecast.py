"""`warm = "auto"`, judged by what it makes of whole traces."""

from bisect import bisect
from functools import cache
from statistics import mean

import pytest
from msgspec import json
from msgspec.structs import replace

from hostler.core.forecast import Forecast, Kind, Knowledge, Seen, job_models
from hostler.core.model.schedules import DAY_S
from hostler.core.timer import Timer
from hostler.replay.model import replay
from tests.support import workloads
from tests.support.workloads import HOUR_S, MONDAY, Workload, pool

BOOT_S = 40


def outcome(jobs, **keys):
    return replay([pool(**keys)], jobs, BOOT_S).pools[0]


def share_of_fixed(jobs, target_s):
    """Its idle time, over that of the largest fixed `warm` that is slower."""
    auto = outcome(jobs, target_wait_s=target_s)
    wait_s = mean(auto.waits)
    fixed = cache(lambda warm: outcome(jobs, warm=warm))
    # More spares never lengthen the wait, so the slower sizes come first, and this counts them.
    slower = bisect(range(1, 9), False, key=lambda warm: mean(fixed(warm).waits) <= wait_s)
    assert slower
    return auto.idle_s / fixed(slower).idle_s


@pytest.mark.parametrize("target_s", [15, 30])
@pytest.mark.parametrize(("workload", "days"), [(workloads.trickle, 10), (workloads.office, 2)])
def test_the_mean_wait_is_the_target(workload, days, target_s):
    waits = outcome(workload(days), target_wait_s=target_s).waits
    assert mean(waits) == pytest.approx(target_s, rel=0.2)


def test_machines_boot_while_the_job_that_others_need_is_finishing():
    assert share_of_fixed(workloads.pipeline(days=2), 20) < 0.1


def test_it_sleeps_through_the_night():
    work = Workload(days=5)
    for at in work.by_chance(3, lambda at: 9 <= at % DAY_S / HOUR_S < 15):
        work.run(at, (4, 300))
    assert share_of_fixed(work.jobs, 15) < 0.5


def test_it_is_ready_for_what_runs_on_a_timetable():
    assert share_of_fixed(workloads.timetable(days=5), 15) < 0.85


def test_it_is_ready_for_what_comes_at_intervals():
    assert share_of_fixed(workloads.interval(days=1), 15) < 0.5


def test_one_large_matrix_does_not_make_it_keep_that_many_spares():
    work = Workload(days=2)
    for at in work.by_chance(6):
        work.run(at, (1, 300))
    work.run(MONDAY + 12 * HOUR_S, (200, 300))
    assert outcome(work.jobs, target_wait_s=20).idle_s < outcome(work.jobs, warm=2).idle_s


def test_a_pool_that_takes_what_spills_learns_from_that():
    pools = [pool("own", max=2), pool("cloud", labels=("own",), target_wait_s=15)]
    jobs = [replace(job, labels=("own",)) for job in workloads.office(days=2)]
    assert mean(replay(pools, jobs, BOOT_S).pools[1].waits) == pytest.approx(15, rel=0.2)


def test_no_wait_depends_on_what_came_later_or_on_how_long_a_running_job_would_take():
    jobs = sorted(workloads.pipeline(days=1), key=lambda job: job.queued_at)
    cut = jobs[400].queued_at + 100
    early = [job for job in jobs if job.queued_at < cut]
    other = [replace(j, duration_s=9999) if j.queued_at + j.duration_s > cut else j for j in early]
    assert other != early
    settled = sum(job.queued_at < cut - BOOT_S for job in jobs)
    waits, other_waits = (outcome(each, target_wait_s=15).waits[:settled] for each in (jobs, other))
    assert waits == other_waits
    assert min(waits) == 0


def test_a_target_that_a_boot_meets_buys_nothing():
    assert outcome(workloads.office(days=1), target_wait_s=BOOT_S).idle_s == 0


def test_waits_for_capacity_do_not_fill_the_pool_with_spares():
    work = Workload(days=3)
    for at in work.by_chance(0.5):
        work.run(at, (20, 300))
    assert outcome(work.jobs, target_wait_s=30, max=4).idle_s < 0.6 * 4 * 3 * DAY_S


def run_of_two(forecast, run_id, at, name="build"):
    """A job of 100 s that runs elsewhere, and then one of the pool's."""
    for job_id, kind, where in ((2 * run_id, name, ""), (2 * run_id + 1, "test", "linux")):
        forecast.queued(Seen(job_id, run_id, Kind("acme/api", "ci", kind), where, at))
        forecast.started(job_id, at, 20)
        forecast.ended(job_id, at := at + 100)
    forecast.advance(Timer(at + 60))


@pytest.mark.parametrize(("fails", "followers"), [(False, 0.9), (True, 0)])
def test_what_is_stored_brings_back_what_follows_what_but_not_after_a_failure(fails, followers):
    auto, now = pool(target_wait_s=20), MONDAY + DAY_S
    forecast = Forecast([auto], MONDAY)
    for n in range(10):
        run_of_two(forecast, n, MONDAY + n * HOUR_S)
    known = json.decode(json.encode(forecast.knowledge()), type=list[Knowledge])
    forecast = Forecast([auto], now, known)
    forecast.found(Seen(99, 99, Kind("acme/api", "ci", "build"), "", now, now))
    if fails:
        forecast.ended(99, now + 69, fruitless=True)
    forecast.advance(Timer(now + 70))
    assert forecast.reasoning(auto).followers == pytest.approx(followers, abs=0.05)


def test_names_that_never_repeat_do_not_grow_it_without_end(monkeypatch):
    monkeypatch.setattr(job_models, "MAX_KINDS", 5)
    forecast = Forecast([pool(target_wait_s=20)], MONDAY)
    for n in range(20):
        run_of_two(forecast, n, MONDAY + n * HOUR_S, name=f"build {n}")
    names = [model.kind.name for model in forecast.knowledge()[1:]]
    assert names == [f"build {n}" for n in range(15, 20)]
    assert not any(map(forecast.knows, range(40)))
