"""GitHub's REST API, as the `Runners` and `Jobs` ports.

- `client/` makes the calls: `transport` does one HTTP exchange, `budget` decides when it may,
  `auth` finds its token, and `rest` adds ETags and paging.
- `runners` is the `Runners` port, and `lookups` caches what a registration needs. `groups` reads
  who may use a runner group.
- `jobs/` is the `Jobs` port, and parses webhooks.
- `directory` is the `Directory` port, which says what a name stands for.
- `scale_sets/` is the `ScaleSets` port, which speaks to the Actions service and not to REST.
- `inspection` serves `hostler doctor`, and `manifest` serves `hostler init`.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from hostler.core.model.settings import GitHubSettings, Network
from hostler.core.ports import Clock, Directory, Jobs, Runners, ScaleSets
from hostler.github.client.budget import Quota, Usage
from hostler.github.client.rest import open_rest
from hostler.github.directory import RestDirectory
from hostler.github.jobs.reading import RestJobs
from hostler.github.lookups import Lookups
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
    scale_sets: ScaleSets
    directory: Directory


@asynccontextmanager
async def connect(
    settings: GitHubSettings, network: Network, clock: Clock
) -> AsyncIterator[Connection]:
    """Prepare the ports. This makes no call, so it succeeds while GitHub is down."""
    async with open_rest(settings, network, clock) as rest:
        lookups = Lookups(rest, rest.transport.github_time)
        runners = RestRunners(rest, lookups, settings.url)
        service = Service(rest.transport, runners.url_of, lookups.new_token)
        sets = Sets(service, rest, lookups, clock)
        yield Connection(
            runners=SetRunners(runners, service, sets, settings.set_scopes),
            jobs=RestJobs(rest, settings, clock),
            budget=rest.budget.usage,
            directory=RestDirectory(rest),
            scale_sets=Sessions(service, sets),
        )
