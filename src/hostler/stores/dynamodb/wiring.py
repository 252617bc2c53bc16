"""Opening the DynamoDB store for `serve`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hostler.aws.connection import connect
from hostler.core.model.settings import Config
from hostler.core.ports import Clock, Store
from hostler.stores.dynamodb.settings import DynamoDbSettings


@asynccontextmanager
async def open_store(config: Config, clock: Clock) -> AsyncIterator[Store]:
    table, retention_s = DynamoDbSettings.of(config).table, config.store.retention_s
    async with connect(config) as aws:
        from hostler.stores.dynamodb import store  # this needs boto3, which `connect` has found

        async with store.open_store(aws, table, retention_s, clock) as opened:
            yield opened
