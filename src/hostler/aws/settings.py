"""`[aws]`. Its names are checked for shape only: nothing is contacted."""

import re
from typing import Annotated

from hostler.config.errors import ConfigError
from hostler.config.fields import Kind, Source, Table, key
from hostler.config.values import trim
from hostler.core.model.settings import AwsSettings


def region_name(text: str) -> str:
    name = trim(text).lower()
    if not re.fullmatch(r"[a-z]{2,4}(-[a-z]{1,16}){1,2}-[0-9]{1,2}", name):
        raise ConfigError('must be a region such as "us-east-1", with no zone letter at its end')
    return name


def table_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{3,255}", trim(text)):
        raise ConfigError('must be a name, not an ARN: 3 to 255 letters, digits, "-", "_" and "."')
    return trim(text)


class AwsTable(Table):
    region: Annotated[str, Kind(region_name)] = key(
        "",
        "Where the table and the instances are.",
        shown="`$AWS_DEFAULT_REGION`, or the profile's",
    )

    def resolved(self, source: Source) -> AwsSettings:
        return AwsSettings(region=self.region)


SETTINGS = AwsTable
