"""The question of `hostler init` that EC2 and DynamoDB share."""

import os

from hostler.aws.settings import region_name
from hostler.config.prompts import Asker, Key


def ask_region(asker: Asker) -> Key:
    usual = os.environ.get("AWS_DEFAULT_REGION") or None
    return Key("region", asker.ask("region", "The AWS region", region_name, usual))
