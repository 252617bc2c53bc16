"""Which installation `serve` goes on as, by what its store and its `state_dir` each say."""

import pytest
from msgspec.structs import replace

from hostler.app.installation import FILE, Installation
from hostler.core.model.errors import WrongInstallation
from hostler.core.model.settings import StoreSettings
from hostler.stores.dynamodb.settings import DynamoDbSettings
from tests.fakes.store import Disk, MemoryStore
from tests.fakes.world import config, pool


@pytest.fixture
def start(tmp_path):
    async def start(disk, table="hostler"):
        store = StoreSettings(kind="dynamodb", own=DynamoDbSettings(table=table))
        installation = Installation(replace(config(pool()), state_dir=tmp_path, store=store))
        await installation.identify(MemoryStore(disk))
        return installation

    return start


async def test_an_emptied_table_is_reported_and_keeps_its_installation(start):
    first, emptied = await start(Disk()), Disk()
    second = await start(emptied)
    assert (first.problems, second.id, emptied.installation) == ([], first.id, first.id)
    assert "empty or missing" in second.problems[0]
    assert (await start(emptied)).problems == []


async def test_a_new_table_keeps_the_installation_and_looks_for_the_old_tables_leader(start):
    first, second = await start(Disk()), await start(new := Disk(), table="new")
    assert (second.id, first.moved, second.moved) == (first.id, False, True)
    assert "[store] has changed" in second.problems[0]
    third = await start(new, table="new")
    assert third.moved
    third.settle()
    fourth = await start(new, table="new")
    assert (fourth.moved, fourth.problems) == (False, [])


@pytest.mark.parametrize("table", ["hostler", "another"])
async def test_a_foreign_store_is_refused_and_changes_nothing(start, table):
    first = await start(own := Disk())
    with pytest.raises(WrongInstallation, match=f"other-abc123, but .* to {first.id}"):
        await start(Disk(installation="other-abc123"), table)
    assert (await start(own)).id == first.id


async def test_a_loss_is_reported_in_a_folder_from_before_the_file(start, tmp_path):
    (tmp_path / "admin_token").touch()
    assert "new installation" in (await start(Disk())).problems[0]


async def test_a_damaged_file_is_written_again_from_the_store(start, tmp_path):
    first = await start(own := Disk())
    (tmp_path / FILE).write_bytes(b"\0" * 50)
    assert (await start(own)).problems == []
    assert (await start(Disk())).id == first.id
