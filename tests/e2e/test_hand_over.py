"""Two real replicas, each with its own proxy to GitHub."""

from tests.support.replicas import configure, leads, replicas, until_leading
from tests.support.serve import free_port
from tests.support.waiting import until


async def test_a_leader_with_no_way_to_github_hands_over_within_40_s(tmp_path, dynamodb_url):
    async with replicas(tmp_path, dynamodb_url) as (first, second):
        for replica in (first, second):
            replica.use_proxy()
            configure(replica, slots=0)
        first.proxy.github_port = free_port()
        await first.start()
        await until_leading(first)
        await second.start()

        await until(lambda: leads(second), timeout=40, interval=0.5)
        assert not await leads(first)
        assert "handing over" in first.log
        for replica in (first, second):
            assert await replica.get("/healthz") == {"ok": True}
            assert "Traceback" not in replica.log
