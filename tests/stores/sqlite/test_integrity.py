"""Other programs' work on the file of an open store."""

import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from hostler.core.model.errors import Damaged, LeaseLost
from hostler.core.model.jobs import JobFact, JobStatus
from hostler.core.model.scope import Repository
from hostler.core.scheduler.limits import Pause
from hostler.stores.sqlite import integrity
from hostler.stores.sqlite.store import open_store
from tests.support.waiting import until

FACT = JobFact(
    id=1,
    run_id=1,
    repository=Repository("acme/api", public=False),
    name="build",
    labels=(),
    status=JobStatus.QUEUED,
    created_at=0,
    seen_at=0,
)


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute(statement).fetchall()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "hostler.db"


@pytest.fixture
async def store(path):
    async with open_store(path) as opened:
        await opened.lease.take()
        await opened.installation("ours")
        yield opened


async def test_a_backup_and_a_checkpoint_are_harmless_but_copying_the_backup_back_is_not(
    store, path
):
    backup = path.with_name("backup.db")
    execute(path, f"VACUUM INTO '{backup}'")
    await store.append(FACT)
    execute(path, "PRAGMA wal_checkpoint(TRUNCATE)")
    assert len(await store.read_inbox(10)) == 1

    shutil.copyfile(backup, path)
    with pytest.raises(Damaged, match="overwritten"):
        await store.append(FACT)
    with pytest.raises(Damaged):
        await store.lease.confirm()


async def test_a_deleted_log_is_not_written_to(store, path):
    path.with_name("hostler.db-wal").unlink()
    with pytest.raises(Damaged, match="lost its log"):
        await store.append(FACT)


async def test_a_deleted_lock_is_taken_afresh(store, path):
    path.with_name("hostler.db.lock").unlink()
    with pytest.raises(LeaseLost):
        await store.lease.confirm()
    await store.lease.take()
    async with open_store(path) as second:
        with pytest.raises(LeaseLost):
            await second.lease.take()


async def test_zeros_inside_a_record_are_damage(store, path):
    execute(path, "INSERT INTO records VALUES ('pause', 'p', 1, NULL, zeroblob(50))")
    with pytest.raises(Damaged, match="a pause cannot be read"):
        await store.live(Pause)


@pytest.fixture
def large(monkeypatch):
    """Every store counts as large, and no reading of one ends until this event is set."""
    go, verify = threading.Event(), integrity.verify
    monkeypatch.setattr(integrity, "READ_AT_ONCE_BYTES", 0)
    monkeypatch.setattr(integrity, "REST_PER_S_READ", 0)
    monkeypatch.setattr(integrity, "verify", lambda *given: go.wait(30) and verify(*given))
    return go


@pytest.mark.parametrize("harmed", ["before it is opened", "while it is open"])
async def test_a_large_store_works_while_it_is_read_whole(path, request, harmed):
    def harm():
        with path.open("r+b") as file:
            file.seek(path.stat().st_size // 2)
            file.write(bytes(16384))

    async def damage():
        try:
            await store.lease.confirm()
        except Damaged as error:
            return str(error)

    async with open_store(path):
        execute(path, "INSERT INTO records VALUES ('job', '1', 1, 1, randomblob(1000000))")
    go = request.getfixturevalue("large")
    if "before" in harmed:
        harm()
    async with open_store(path) as store:
        await store.lease.take()
        if "while" in harmed:
            harm()
        await store.append(FACT)
        assert (len(await store.read_inbox(10)), await damage()) == (1, None)
        go.set()
        assert "is damaged" in await until(damage, interval=0.1)
