"""Whether each pool's machines will have a runner that GitHub accepts.

They install GitHub's current one if their image's is older. So an image's version matters only
where that cannot be downloaded.
"""

import asyncio
from collections.abc import Iterator
from functools import partial

from hostler.agent.daemon.fetcher import obstacle_to
from hostler.core.checks import Check, LocalImage, Verdict, failure, ok, warning
from hostler.core.model.errors import Refused
from hostler.core.model.pools import Pool
from hostler.core.model.settings import Config
from hostler.doctor.access import Access
from hostler.github.inspection import Inspector
from hostler.guest.runner.versions import is_newer
from hostler.registry import PROVIDERS, find


def version_checks(config: Config, access: Access) -> Iterator[Check]:
    for pool in config.pools:
        work = partial(_judge, access.github, config, pool)
        yield Check("runner version", pool.name, work, [access.managed[pool.scopes[0]]])


async def _judge(github: Inspector, config: Config, pool: Pool) -> Verdict:
    local = await asyncio.to_thread(_local_image, config, pool)
    image, version = (local.name, local.runner_version) if local else ("", "")
    try:
        current = await _obtainable(github, config, pool, here=local is not None)
    except Refused as obstacle:
        if local and local.mend_if_empty:
            return failure(f"{obstacle} {local.mend_if_empty}")
        return await _judge_unaided(github, pool, image, version, str(obstacle))
    if not version:
        return ok(f"Machines get GitHub's current runner, {current}, unless their image has it.")
    if is_newer(current, than=version):
        return ok(f"{image} has runner {version}, so machines get {current} in its place.")
    return ok(f"{image} has runner {version}, and GitHub offers {current}.")


def _local_image(config: Config, pool: Pool) -> LocalImage | None:
    parts = (find(PROVIDERS, name, "doctor") for name in pool.providers)
    images = (
        part.local_image(config, pool) for part in parts if part and hasattr(part, "local_image")
    )
    return next(filter(None, images), None)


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
