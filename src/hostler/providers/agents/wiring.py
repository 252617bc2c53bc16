"""Opening the agents' provider for `serve`. It has no hosts until `routes` lets them in."""

from contextlib import AbstractAsyncContextManager, nullcontext

from yarl import URL

from hostler.core.model.settings import Config
from hostler.core.network import proxy_for
from hostler.core.ports import Provider
from hostler.providers.agents.provider import AgentsProvider
from hostler.providers.leader import Leader


def open_provider(leader: Leader) -> AbstractAsyncContextManager[Provider]:
    named = endpoints(leader.config)
    return nullcontext(AgentsProvider(leader.installation, leader.bundle_for, leader.clock, named))


def endpoints(config: Config) -> tuple[str, ...]:
    """The proxy and the GitHub server that jobs must reach, which may be on a private network."""
    network = config.network.for_machines()
    github, proxy = URL(config.github.url), network.proxy
    urls = [URL(proxy.reveal())] if proxy else []
    if not proxy_for(github, network):
        urls.append(github)
    return tuple(f"{url.host_subcomponent}:{url.port}" for url in urls)
