"""Whether each pool's machines will have a runner that GitHub accepts.

They install GitHub's current one if their image's is older. So an image's version matters only
where that cannot be downloaded.
"""

import asyncio
from collections.abc import Iterator
from functools import partial

from hostler.agent.daemon.fetcher import obstacle_to
from hostler.agent.settings import driver_settings
from hostler.core.checks import Check, Verdict, failure, ok, warning
from hostler.core.model.errors import Refused
from hostler.core.model.pools import Pool
from hostler.core.model.settings import Config
from hostler.doctor.access import Access
from hostler.github.inspection import Inspector
from hostler.guest.runner.versions import is_newer
from hostler.providers.agents.settings import AgentNeeds, serves


def version_checks(config: Config, access: Access) -> Iterator[Check]:
    for pool in config.pools:
        work = partial(_judge, access.github, config, pool)
        yield Check("runner version", pool.name, work, [access.managed[pool.scopes[0]]])


async def _judge(github: Inspector, config: Config, pool: Pool) -> Verdict:
    agent = config.agent if config.agent and serves(config.agent, pool) else None
    driver, image = (agent.driver, AgentNeeds.of(pool).image or agent.image) if agent else ("", "")
    version = await asyncio.to_thread(driver_settings(driver).runner_version_in, image)
    try:
        current = await _obtainable(github, config, pool, here=agent is not None)
    except Refused as obstacle:
        if driver_settings(driver).image_is_a == "folder" and not image:
            return failure(f"{obstacle} Or unpack a runner, and name its folder in `agent.image`.")
        return await _judge_unaided(github, pool, image, version, str(obstacle))
    if not version:
        return ok(f"Machines get GitHub's current runner, {current}, unless their image has it.")
    if is_newer(current, than=version):
        return ok(f"{image} has runner {version}, so machines get {current} in its place.")
    return ok(f"{image} has runner {version}, and GitHub offers {current}.")


async def _obtainable(github: Inspector, config: Config, pool: Pool, *, here: bool) -> str:
    """Return the current version, or raise `Refused` with why machines could not get it."""
    if (download := await github.release(pool.scopes[0])) is None:
        raise Refused(
            "GitHub offers no runner with a checksum, so none can be downloaded safely. Ask the "
            "server's administrator why."
        )
    if here and (why := await asyncio.to_thread(obstacle_to, download, config.network)):
        raise Refused(
            f"This host cannot download runner {download.version}: {why}. Let it reach "
            f"{download.url}, and check `network.proxy` and `network.ca_file`."
        )
    return download.version


async def _judge_unaided(
    github: Inspector, pool: Pool, image: str, version: str, obstacle: str
) -> Verdict:
    """Judge machines that are left with their image's runner."""
    if not version:
        return warning(f"{obstacle} Until then, update the image's runner after each release.")
    has = f"Until then, machines use runner {version} from {image}, which GitHub"
    if (end := await github.deprecation(pool.scopes[0], version)) is None:
        return warning(f"{obstacle} {has} may refuse 30 days after the next release.")
    if end.timestamp() <= github.github_time():
        return failure(f"{obstacle} {has} has refused since {end:%F}.")
    return warning(f"{obstacle} {has} will refuse from {end:%F}.")
