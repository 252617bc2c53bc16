"""Two real replicas, one of which must give way to the other."""

from tests.support.replicas import configure, leads, replicas, until_leading
from tests.support.serve import ON_DEMAND, free_port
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


async def test_a_replica_that_is_moved_to_another_table_stops_while_the_first_has_a_leader(
    tmp_path, dynamodb_url
):
    def use(replica, table):
        store = f'[store]\nkind = "dynamodb"\ntable = "{table}"'
        replica.configure(store, '[timing]\nsweep = "300ms"', ON_DEMAND, slots=0)

    async with replicas(tmp_path, dynamodb_url) as (first, second):
        for replica in (first, second):
            use(replica, first.table)
            await replica.start()
            await until_leading(first)
        installation = (await first.get("/api/v1/status"))["installation"]
        await second.kill()
        use(second, f"{first.table}-new")
        await second.start()
        await until(lambda: second.process.returncode, interval=0.2)
        assert second.process.returncode == 2
        assert "Another coordinator is running elsewhere" in second.log
        assert await leads(first)

        await first.kill()
        await second.start()
        await until_leading(second)
        mark = second.folder / ".hostler/installation.json"
        await until(lambda: "-new" in mark.read_text(), interval=0.2)
        assert (await second.get("/api/v1/status"))["installation"] == installation
