"""A term of leading: the coordinator, its providers, and the routes that only a leader answers."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from random import SystemRandom

from hostler import github
from hostler.app.local_agent import linked
from hostler.app.replica import Replica
from hostler.aws.connection import connect
from hostler.coordinator import Context, Coordinator
from hostler.coordinator.operator.usage import Accounting
from hostler.core.model.machines import Launch, Machine
from hostler.core.model.settings import Config
from hostler.core.ports import Clock, Provider, Store
from hostler.core.profile import profile
from hostler.github.watch import watching
from hostler.guest.bundle import build_bundle
from hostler.providers.agents.inventory import Inventory
from hostler.providers.agents.provider import AgentsProvider
from hostler.web import tls
from hostler.web.api import openapi
from hostler.web.api.agents import AgentsApi
from hostler.web.api.charts import Charts
from hostler.web.api.control import ControlApi
from hostler.web.api.costs import CostsApi
from hostler.web.api.search import Search
from hostler.web.api.state import Api
from hostler.web.links import Links
from hostler.web.metrics import Metrics


@asynccontextmanager
async def term(replica: Replica, config: Config) -> AsyncIterator[Coordinator]:
    """Give the lease's holder a coordinator that answers requests, and acts once it is run.

    `config` may be newer than the replica's own, in all but what `assemble` reads.
    """
    store, installation, clock = replica.store, replica.installation, replica.clock
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(github.connect(config.github, config.network, clock))
        bundles = {pool.name: build_bundle(profile(pool, config)) for pool in config.pools}
        agents = AgentsProvider(installation, bundles.__getitem__, clock)
        providers: dict[str, Provider] = {"agents": agents}
        if await _uses_ec2(config, store):
            providers["ec2"] = await _open_ec2(
                stack, config, installation, bundles.__getitem__, clock
            )
        context = Context(
            config=config,
            installation=installation,
            store=store,
            intake=replica.intake,
            providers=providers,
            runners=api.runners,
            jobs=api.jobs,
            scale_sets=api.scale_sets,
            clock=clock,
            random=SystemRandom(),
        )
        coordinator = Coordinator(context)
        await coordinator.load()

        if replica.daemon:
            agents.drain(replica.agent_name, False)  # This makes it expected before it joins.
        inventory = Inventory(store, agents, clock)
        await inventory.load()
        links = Links(
            inventory, agents, installation, replica.admin_token if store.shared else None
        )
        stack.push_async_callback(replica.router.clear)
        stack.push_async_callback(links.close)
        if replica.daemon and not store.shared:
            await stack.enter_async_context(linked(agents, replica.agent_name, replica.daemon))
        exposures = await stack.enter_async_context(watching(lambda: api.exposures(config.pools)))

        def problems() -> list[str]:
            own = [*replica.reload_problems, *replica.refusals.problems()]
            return [*exposures(), *own, *coordinator.views.problems()]

        address, busy_on = partial(tls.address, config), partial(_busy_on, context)
        leader = replica.url if store.shared else None
        routes = [
            *Metrics(coordinator, api.budget, problems, replica.metrics).routes(),
            *Api(coordinator.views, agents, problems, leader).routes(),
            *ControlApi(coordinator.control, coordinator.views).routes(),
            *AgentsApi(inventory, agents, links, address=address, busy_on=busy_on).routes(),
            *Search(context, coordinator.views).routes(),
            *Charts(context).routes(),
            *CostsApi(Accounting(context)).routes(),
            *links.routes(),
            *openapi.routes(),
        ]
        with replica.router.held(routes):
            yield coordinator


def _busy_on(context: Context, agent: str) -> int:
    return sum(
        machine.busy
        for machine in context.records.machines.live.values()
        if machine.provider == "agents" and machine.instance and machine.instance.place == agent
    )


async def _uses_ec2(config: Config, store: Store) -> bool:
    """Whether EC2 is needed, if only to end the instances of a pool that has left the file."""
    if any("ec2" in pool.providers for pool in config.pools):
        return True
    records: list[Machine | Launch] = [*await store.live(Machine), *await store.live(Launch)]
    return any(record.provider == "ec2" for record in records)


async def _open_ec2(
    stack: AsyncExitStack,
    config: Config,
    installation: str,
    bundle_for: Callable[[str], bytes],
    clock: Clock,
) -> Provider:
    aws = await stack.enter_async_context(connect(config))
    from hostler.providers.ec2.provider import open_provider  # it needs what `connect` has found

    provider = open_provider(aws, config, installation, bundle_for, clock, os.environ)
    return await stack.enter_async_context(provider)
