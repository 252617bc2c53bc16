"""`[store]` for DynamoDB."""

from typing import Annotated, Self

from hostler.aws.settings import table_name
from hostler.config.fields import Kind, Table, key
from hostler.core.model.settings import Config


class DynamoDbSettings(Table):
    table: Annotated[str, Kind(table_name)] = key(
        "hostler",
        "The DynamoDB table's name. It is created if it is missing and the credentials allow that.",
    )

    @classmethod
    def of(cls, config: Config) -> Self:
        assert isinstance(config.store.own, cls)
        return config.store.own

    @property
    def dynamodb_table(self) -> str:
        """Offer the table for EC2's mailboxes too: see `hostler.aws.settings.InDynamoDb`."""
        return self.table


SETTINGS = DynamoDbSettings
