"""Opening the EC2 provider for `serve`. This module can be imported without boto3."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hostler.aws.connection import connect
from hostler.aws.settings import mailbox_table
from hostler.core.ports import Provider
from hostler.providers.leader import Leader


@asynccontextmanager
async def open_provider(leader: Leader) -> AsyncIterator[Provider]:
    async with connect(leader.config) as aws:
        from hostler.providers.ec2 import home, provider  # These need boto3, which is there.

        await home.settle(aws, mailbox_table(leader.config), leader.store)
        async with provider.open_provider(
            aws, leader.config, leader.installation, leader.bundle_for, leader.clock, os.environ
        ) as opened:
            yield opened
