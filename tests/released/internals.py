"""Every Python name of Hostler's that these tests use. When one moves, only this file changes."""

from contextlib import asynccontextmanager

import msgspec

from hostler import config
from hostler.aws import calls
from hostler.aws.settings import AwsSettings
from hostler.core.model.settings import Network, StoreSettings
from hostler.core.ports import KINDS
from hostler.core.scheduler.drift import drifted
from hostler.core.spec_hash import spec_hash
from hostler.stores.dynamodb import store as dynamodb
from hostler.stores.sqlite import store as sqlite

RECORD_TYPES = {name: kind for kind, name in KINDS.items()}


def as_released(value):
    """Records or facts as JSON values, under their released names.

    Once a migration renames or reshapes a field, map it back here. Never edit the data to match.
    """
    return msgspec.json.decode(msgspec.json.encode(value))


def open_sqlite(path):
    return sqlite.open_store(path)


@asynccontextmanager
async def open_dynamodb(table, clock):
    async with (
        calls.connect(AwsSettings(), Network()) as aws,
        dynamodb.open_store(aws, table, StoreSettings().retention_s, clock) as store,
    ):
        yield store


def outdated(path, environ, made):
    """The pools and providers whose machines, with the hashes in `made`, would be replaced."""
    loaded = config.load(path, environ)
    assert {pool.name: set(pool.providers) for pool in loaded.pools} == {
        name: set(hashes) for name, hashes in made.items()
    }
    return [
        (pool.name, provider)
        for pool in loaded.pools
        for provider in pool.providers
        if drifted(made[pool.name][provider], spec_hash(pool, provider, loaded))
    ]
