"""Opening the EC2 provider for `serve`. This module can be imported without boto3."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hostler.aws.connection import connect
from hostler.core.ports import Provider
from hostler.providers.leader import Leader


@asynccontextmanager
async def open_provider(leader: Leader) -> AsyncIterator[Provider]:
    async with connect(leader.config) as aws:
        from hostler.providers.ec2 import provider  # It needs boto3, which `connect` has found.

        async with provider.open_provider(
            aws, leader.config, leader.installation, leader.bundle_for, leader.clock, os.environ
        ) as opened:
            yield opened
