"""This host: its driver, its membership, and its way to the coordinator."""

import asyncio
import tempfile
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from hostler.agent.daemon.host import import_driver
from hostler.agent.drivers.preflight import ChecksImages
from hostler.agent.link import membership
from hostler.agent.link.channel import ONLY_A_TEST, Channel
from hostler.agent.link.dialling import Occupied, dialler
from hostler.agent.link.local_network import consent_advice
from hostler.core.checks import Check, Verdict, failure, ok, warning
from hostler.core.model.settings import AgentSettings, HostConfig, Network
from hostler.doctor.disk import nearest


def driver_check(agent: AgentSettings, network: Network, state_dir: Path, folder: Check) -> Check:
    # A driver may begin to copy or pull its image as it opens, so the image is checked apart.
    settings = replace(agent, image="")

    async def reach() -> Verdict:
        # A driver tidies its folder, so this one gets its own, on the same disk as the agent's.
        with tempfile.TemporaryDirectory(prefix=".doctor-", dir=nearest(state_dir)) as scratch:
            async with import_driver(agent.driver)(settings, Path(scratch), network) as driver:
                room = await driver.capacity()
                await driver.list()
                if agent.image and isinstance(driver, ChecksImages):
                    await driver.check_image(agent.image)
        if room.count < 1:
            return warning(f"No machine could start now: {room.limit}.")
        return ok("It answers, and has room.")

    return Check("driver", agent.driver, reach, [folder])


def membership_checks(config: HostConfig, folder: Check, *, allow_http: bool) -> Iterator[Check]:
    member: membership.Membership | None = None

    async def joined() -> Verdict:
        nonlocal member
        if (member := await asyncio.to_thread(membership.read, config.state_dir)) is None:
            return failure(
                "This host has not joined a coordinator. Run `hostler agent token` there, and "
                "`hostler agent join TOKEN` here."
            )
        return ok(f"It joined {member.installation} as {member.name}.")

    async def hang_up(channel: Channel) -> None:
        """A link that sends no status is never taken for an agent."""
        channel.close(ONLY_A_TEST)

    async def dial() -> Verdict:
        assert member
        member.address.check_private(allow_http)
        known = f"{member.address.url} accepts this host's credential"
        try:
            async with dialler(member.address, config.network) as coordinator:
                await coordinator.link(member.credential, hang_up)
        except Occupied:
            return ok(f"{known}, and an agent is using it.")
        absent = "No agent is connected with it: `hostler agent run` starts one."
        return ok(f"{known}. {absent}{consent_advice()}")

    yield (has_joined := Check("membership", "", joined, [folder]))
    yield Check("coordinator", "", dial, [has_joined])
