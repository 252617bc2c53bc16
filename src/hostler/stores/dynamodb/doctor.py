"""`doctor`'s check of the DynamoDB store, whose table it neither makes nor writes to."""

from hostler.aws import table
from hostler.aws.doctor import Account
from hostler.core.checks import Check, Examination
from hostler.stores.dynamodb.settings import DynamoDbSettings


def checks(examination: Examination) -> list[Check]:
    account, name = examination.shared(Account), DynamoDbSettings.of(examination.config).table

    async def check_format() -> None:
        from hostler.aws.items import Items  # this needs boto3

        for item in (await Items(account.aws, name).get([table.FORMAT_KEY])).values():
            table.check_format(name, item["value"]["S"])

    return [account.reached, account.table_check("store", name, "store.table", check_format)]
