"""GitHub's REST API, as the `Runners` and `Jobs` ports.

From the wire up: `transport` makes one HTTP exchange, `budget` decides when it may, `auth` finds
its token, and `rest` adds ETags and paging for `runners` with its `look_ups`, `groups` and `jobs`.
`watch` repeats the check of the groups. `webhooks` does no I/O. Scale sets live in the Actions
`service`: `sets` finds them, `aligning` gives them their pools' labels and groups, `set_runners`
has their runners, and `sessions` is the `ScaleSets` port. `inspection` serves `hostler doctor`, and
`manifest` serves `hostler init`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from hostler.core.model.pools import Pool
from hostler.core.model.settings import GitHubSettings, Network
from hostler.core.ports import Clock, Jobs, Runners, ScaleSets
from hostler.github.client.budget import Quota, Usage
from hostler.github.client.rest import open_rest
from hostler.github.groups import Exposures
from hostler.github.jobs.reading import RestJobs
from hostler.github.look_ups import LookUps
from hostler.github.runners import RestRunners
from hostler.github.scale_sets.runners import SetRunners
from hostler.github.scale_sets.service import Service
from hostler.github.scale_sets.sessions import Sessions
from hostler.github.scale_sets.sets import Sets

__all__ = ["Connection", "Quota", "Usage", "connect"]


@dataclass(frozen=True)
class Connection:
    runners: Runners
    jobs: Jobs
    budget: Callable[[], Usage]
    exposures: Callable[[Sequence[Pool]], Awaitable[list[str]]]
    scale_sets: ScaleSets


@asynccontextmanager
async def connect(
    settings: GitHubSettings, network: Network, clock: Clock
) -> AsyncIterator[Connection]:
    """Prepare the ports. This makes no call, so it succeeds while GitHub is down."""
    async with open_rest(settings, network, clock) as rest:
        look_ups = LookUps(rest, rest.transport.github_time)
        runners = RestRunners(rest, look_ups, settings.url)
        service = Service(rest.transport, settings.url, look_ups.new_token)
        sets = Sets(service, rest, look_ups, clock)
        yield Connection(
            runners=SetRunners(runners, service, sets, settings.set_scopes),
            jobs=RestJobs(rest, settings, clock),
            budget=rest.budget.usage,
            exposures=Exposures(rest).find,
            scale_sets=Sessions(service, sets),
        )
