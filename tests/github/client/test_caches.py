import asyncio

from hostler.core.model.errors import Unavailable
from hostler.github.client.caches import MAX_VALUES, ETags, Expiring, Subject, Tagged
from hostler.github.client.payloads import JobPayload
from tests.support.virtual import clock, virtual_time


class Source:
    """Takes a second to give the number of the fetch, which lasts `life_s`."""

    def __init__(self, life_s=100):
        self.life_s, self.fetches, self.down = life_s, 0, False
        self.cache = Expiring(clock)

    async def fetch(self):
        self.fetches += 1
        await asyncio.sleep(1)
        if self.down:
            raise Unavailable("down")
        return self.fetches, clock() + self.life_s

    async def get(self, key="key"):
        return await self.cache.get(key, self.fetch)

    async def burst(self):
        return await asyncio.gather(*(self.get() for _ in range(50)), return_exceptions=True)


@virtual_time
async def test_a_value_is_fetched_once_and_again_when_it_expires():
    source = Source()
    assert await source.burst() == [1] * 50
    await asyncio.sleep(99)
    assert await source.get() == 1
    await asyncio.sleep(1)
    assert await source.burst() == [2] * 50


@virtual_time
async def test_a_burst_shares_even_a_value_that_expires_at_once():
    assert await Source(life_s=0).burst() == [1] * 50


@virtual_time
async def test_a_burst_shares_a_failure_but_the_next_caller_tries_again():
    source = Source()
    source.down = True
    assert {type(each) for each in await source.burst()} == {Unavailable}
    source.down = False
    assert await source.get() == 2


@virtual_time
async def test_the_next_caller_takes_over_a_cancelled_fetch():
    source = Source()
    first, second = asyncio.create_task(source.get()), asyncio.create_task(source.get())
    await asyncio.sleep(0.5)
    first.cancel()
    assert await second == 2


@virtual_time
async def test_a_late_complaint_about_an_old_value_spares_the_new_one():
    source = Source()
    source.cache.expire("key", await source.get())
    assert await source.get() == 2
    source.cache.expire("key", 1)
    assert await source.get() == 2


@virtual_time
async def test_the_oldest_value_makes_room():
    source = Source(life_s=10**6)
    for key in range(MAX_VALUES + 1):
        await source.get(key)
    assert await source.get(1) == 2
    assert await source.get(0) == MAX_VALUES + 2


def page_of(jobs):
    job = JobPayload(10**10, 10**10, ("self-hosted", "linux"), "queued", "build (3.11)", "CI")
    return Tagged('W/"etag"', (job,) * jobs, None)


def test_etags_of_ten_thousand_polled_urls_outlast_any_number_of_finished_runs():
    etags = ETags()
    for url in range(10_000):
        etags.put(url, page_of(1))
    for poll in range(10):
        for run in range(200):
            etags.put(("run", poll, run), page_of(100))
        assert all(etags.get(url) for url in range(10_000))
    assert etags.get(("run", 9, 0))
    assert etags.get(("run", 0, 0)) is None


def test_a_reply_about_a_run_is_forgotten_once_its_repository_no_longer_lists_the_run():
    etags = ETags()
    etags.put("listing", page_of(1))
    for repository, run in (("acme/api", 1), ("acme/api", 2), ("acme/site", 3)):
        etags.put(run, page_of(1), Subject(repository, run))
    etags.keep_only("acme/api", {2})
    assert [key for key in ("listing", 1, 2, 3) if etags.get(key)] == ["listing", 2, 3]


def test_no_number_of_open_runs_overflows_the_etags():
    etags, runs = ETags(), range(40_000)
    etags.keep_only("acme/api", set(runs))
    for run in runs:
        etags.put(run, page_of(1), Subject("acme/api", run))
    assert all(map(etags.get, runs))
