"""Each pool's runner group: that it lets the pool's repositories in, and keeps the public out."""

from collections.abc import Iterator
from fnmatch import filter as matching
from fnmatch import fnmatchcase
from functools import partial

from hostler.core.checks import Check, Verdict, failure, ok, skipped, warning
from hostler.core.model.pools import Pool
from hostler.core.model.scope import Scope
from hostler.core.model.settings import Config
from hostler.doctor.access import Access
from hostler.github.inspection import Inspector


def group_checks(config: Config, access: Access) -> Iterator[Check]:
    for pool in config.pools:
        for scope in pool.scopes:
            subject, about = f"{pool.name} in {scope}", (access.github, pool, scope)
            need = access.managed[scope]
            if scope.kind != "repository":
                need = Check("runner group", subject, partial(_exists, *about), [need])
                yield need
            if scope.kind == "organisation":
                yield Check("group access", subject, partial(_admits, *about), [need])
            yield Check("exposure", subject, partial(_exposure, *about), [need])


async def _exists(github: Inspector, pool: Pool, scope: Scope) -> Verdict:
    if (group := await github.group(pool, scope)) is None:
        return skipped("GitHub does not list the default group.")
    if pool.allow_public and not group.allows_public_repositories:
        return warning(
            f'The pool has `allow_public`, but "{group.name}" refuses public repositories, so '
            'their jobs will wait. Tick "Allow public repositories" in its settings on GitHub.'
        )
    return ok(f'"{group.name}" exists.')


async def _admits(github: Inspector, pool: Pool, scope: Scope) -> Verdict:
    if (admitted := await github.admitted(pool, scope)) is None:
        return ok("The group is not limited to chosen repositories.")
    wanted = [each for each in pool.repositories if fnmatchcase(scope.owner, each.split("/")[0])]
    shut_out = [pattern for pattern in wanted if not matching(admitted, pattern)]
    if shut_out or not admitted:
        return failure(
            f'The runner group "{pool.runner_group or "Default"}" of {scope} is closed to '
            f"{', '.join(shut_out) or 'every repository'}, whose jobs will wait. Add them under "
            '"Repository access" in its settings on GitHub, or change the pool\'s `runner_group`.'
        )
    return ok(f"The group is open to chosen repositories ({len(admitted)}), and to no others.")


async def _exposure(github: Inspector, pool: Pool, scope: Scope) -> Verdict:
    if pool.allow_public:
        return ok("The pool has `allow_public`, so public repositories may use it.")
    await github.check_closed(pool, scope)
    return ok("No public repository can use the pool.")
