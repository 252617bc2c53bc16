"""`hostler`, noting when each `queued` webhook reaches its handler and each launch its provider."""

import time

import structlog

from hostler.cli import main
from hostler.providers.agents.provider import AgentsProvider
from hostler.web.webhook.route import Webhook

log = structlog.get_logger()
handle, launch = Webhook.handle, AgentsProvider.launch


async def timed_handle(self, request):
    received_at = time.time()
    response = await handle(self, request)
    log.info(f"timed webhook {request.headers['X-GitHub-Delivery']} {received_at}")
    return response


async def timed_launch(self, intent):
    log.info(f"timed launch {intent.id} {time.time()}")
    return await launch(self, intent)


Webhook.handle, AgentsProvider.launch = timed_handle, timed_launch
main()
