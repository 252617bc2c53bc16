"""`[store]` for DynamoDB."""

from typing import Annotated

from hostler.aws.settings import table_name
from hostler.config.fields import Kind, Table, key


class DynamoDbSettings(Table):
    table: Annotated[str, Kind(table_name)] = key(
        "hostler",
        "The DynamoDB table's name. It is created if it is missing and the credentials allow that.",
    )


SETTINGS = DynamoDbSettings
