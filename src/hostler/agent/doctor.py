"""`doctor`'s checks of this host's driver. A driver may add to them with a `doctor` part."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from hostler.agent.daemon.host import import_driver
from hostler.agent.drivers.preflight import ChecksImages
from hostler.agent.files import nearest
from hostler.agent.settings import driver_of
from hostler.core.checks import Check, Verdict, ok, warning
from hostler.core.model.pools import Pool
from hostler.core.model.settings import AgentSettings, Config, HostConfig, Network
from hostler.registry import DRIVERS, find


class HostExamination(NamedTuple):
    """What a driver's `doctor.checks` is given."""

    agent: AgentSettings
    network: Network
    folder: Path  # the running driver's own, which may not exist yet and must not be changed
    pools: Sequence[Pool]  # those in the same file that it serves
    driver: Check  # passes if the driver opens and answers


def driver_checks(
    agent: AgentSettings, config: Config | HostConfig, state_dir: Check, pools: Sequence[Pool] = ()
) -> Iterator[Check]:
    breaches: list[str] = []
    driver = driver_check(agent, config.network, config.state_dir, state_dir, breaches.append)
    yield driver

    async def isolation() -> Verdict:
        if breach := breaches[0]:
            return warning(f"This host serves no `allow_public` pool, because {breach}.")
        if agent.firewall == "external":
            return ok("Jobs are isolated, if your own firewall confines them as the file says.")
        return ok("Jobs are kept from the host, from private networks and from each other.")

    if driver_of(agent).isolates:
        yield Check("isolation", "", isolation, [driver])
    if part := find(DRIVERS, agent.driver, "doctor"):
        folder = config.state_dir / "agent" / agent.driver
        yield from part.checks(HostExamination(agent, config.network, folder, pools, driver))


def driver_check(
    agent: AgentSettings,
    network: Network,
    state_dir: Path,
    folder: Check,
    note_breach: Callable[[str], object] = lambda breach: None,
) -> Check:
    # A driver may begin to copy or pull its image as it opens, so the image is checked apart.
    settings = replace(agent, image="")

    async def reach() -> Verdict:
        # A driver tidies its folder, so this one gets its own, on the same disk as the agent's.
        with tempfile.TemporaryDirectory(prefix=".doctor-", dir=nearest(state_dir)) as scratch:
            async with import_driver(agent.driver)(settings, Path(scratch), network) as driver:
                capacity = await driver.capacity()
                await driver.list()
                note_breach(driver.breach)
                if agent.image and isinstance(driver, ChecksImages):
                    await driver.check_image(agent.image)
        if capacity.count < 1:
            return warning(f"No machine could start now: {capacity.limit}.")
        return ok("It answers, and has room.")

    return Check("driver", agent.driver, reach, [folder])
