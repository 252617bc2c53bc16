"""Opening the agents' provider for `serve`. It has no hosts until `routes` lets them in."""

from contextlib import AbstractAsyncContextManager, nullcontext

from hostler.core.ports import Provider
from hostler.providers.agents.provider import AgentsProvider
from hostler.providers.leader import Leader


def open_provider(leader: Leader) -> AbstractAsyncContextManager[Provider]:
    return nullcontext(AgentsProvider(leader.installation, leader.bundle_for, leader.clock))
