"""This host: its membership, and its way to the coordinator."""

import asyncio
from collections.abc import Iterator

from hostler.agent.link import membership
from hostler.agent.link.channel import ONLY_A_TEST, Channel
from hostler.agent.link.dialling import Occupied, dialler
from hostler.agent.link.local_network import consent_advice
from hostler.core.checks import Check, Verdict, failure, ok
from hostler.core.model.settings import HostConfig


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
        """Close at once. A link that sends no status is never taken for an agent."""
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
