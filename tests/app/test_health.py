"""A real `serve` whose store or folder is broken says so, and takes no webhook."""

import shutil
import sqlite3
from contextlib import closing

import aiohttp
import pytest

from hostler.coordinator import Coordinator
from hostler.coordinator.runtime import health
from tests.support.serve import ON_DEMAND
from tests.support.waiting import until


def zero_half(store):
    size = store.stat().st_size
    with store.open("r+b") as file:
        file.seek(size // 2)
        file.write(bytes(size - size // 2))


def cut_tail(store):
    with store.open("r+b") as file:
        file.truncate(store.stat().st_size // 2)


def delete_folder(store):
    shutil.rmtree(store.parent)


def replace_folder(store):
    shutil.copytree(store.parent.rename(store.parent.with_name("old")), store.parent)


def replace_store(store):
    shutil.copy(store.rename(store.with_name("old.db")), store)


def checkpoint(store):
    with closing(sqlite3.connect(store)) as other:
        assert other.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0


async def complaint(serve):
    """What `/healthz` says is wrong, or "" if it says 200."""
    async with aiohttp.ClientSession() as http, http.get(f"{serve.url}/healthz") as reply:
        return "" if reply.status == 200 else (await reply.json())["error"]


async def delivered(serve):
    before = len(serve.webhook.log)
    serve.queue(labels=["nobody"])
    await until(lambda: len(serve.webhook.log) > before)
    return serve.webhook.log[-1].status


async def started(serve):
    serve.configure(ON_DEMAND, slots=0)
    await serve.start()
    await serve.get("/api/v1/status")
    assert await delivered(serve) == 200
    return serve.folder / ".hostler/hostler.db"


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (zero_half, "is damaged"),
        (cut_tail, "is damaged"),
        (delete_folder, "has been deleted"),
        (replace_folder, "has been replaced"),
        (replace_store, "has been replaced"),
    ],
)
async def test_harm_under_a_running_serve_makes_it_unhealthy(serve, harm, cause):
    checkpoint(store := await started(serve))
    harm(store)
    assert cause in await until(lambda: complaint(serve), interval=0.1)
    assert await delivered(serve) == 503
    serve.process.terminate()
    await serve.process.wait()
    assert "Traceback" not in serve.log


@pytest.mark.parametrize("harm", [zero_half, cut_tail])
async def test_a_store_that_is_damaged_at_start_is_reported_to_whoever_asks(serve, harm):
    store = await started(serve)
    serve.process.terminate()
    await serve.process.wait()
    harm(store)
    with (serve.folder / "serve.log").open("a") as log:
        serve.process = await serve._spawn("serve", stderr=log)
    await until(lambda: "unhealthy" in serve.log)

    assert f"The store {store} is damaged" in await complaint(serve)
    assert await delivered(serve) == 503
    serve.process.terminate()
    assert await serve.process.wait() == 1
    assert "Traceback" not in serve.log


async def test_a_folder_that_is_moved_back_makes_it_healthy_again(serve):
    async def healthy():
        return not await complaint(serve)

    folder = (await started(serve)).parent
    moved = folder.rename(folder.with_name("moved"))
    await until(lambda: "no longer leading" in serve.log)
    moved.rename(folder)
    await until(healthy, interval=0.1)
    assert await delivered(serve) == 200


async def test_a_leader_whose_passes_all_fail_is_unhealthy(serve, running, monkeypatch):
    monkeypatch.setattr(health, "GRACE_S", 0)
    monkeypatch.setattr(Coordinator, "_pass", lambda *_: 1 / 0)
    async with running():
        assert "cannot make a pass" in await until(lambda: complaint(serve), interval=0.1)
        assert await delivered(serve) == 503
