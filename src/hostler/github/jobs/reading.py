"""The `Jobs` port, over the REST API.

Nothing lists queued jobs, so polling walks repositories, their open runs, and each run's jobs. All
of it is conditional: a repository where nothing has changed costs none of the hourly quota.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence

from hostler.core.model.jobs import JobFact, Run
from hostler.core.model.scope import Repository, Scope
from hostler.core.model.settings import AppAuth, GitHubSettings
from hostler.core.ports import Clock
from hostler.github.client.budget import Priority
from hostler.github.client.caches import Expiring
from hostler.github.client.payloads import (
    JobPayload,
    ListedRepositoryPayload,
    RunLinePayload,
    RunOutlinePayload,
    RunPayload,
)
from hostler.github.client.rest import NotFound, Operation, Rest
from hostler.github.client.routes import (
    READ_ACTIONS,
    READ_METADATA,
    THE_APP,
    WRITE_ACTIONS,
    repository_listing,
)
from hostler.github.jobs.awaiting_approval import Parked
from hostler.github.jobs.deliveries import Deliveries
from hostler.github.jobs.pending import PendingChecks

REPOSITORIES_LIFE_S = 300
RUNS_AT_ONCE = 5
# In this order, so a run that starts is not missed. One job that awaits approval makes its whole
# run `waiting`, whatever the others do. For `pending` runs, see `PendingChecks`.
_OPEN = ("waiting", "queued", "in_progress")
# Only its words tell these refusals of a re-run from the 403 for a missing permission.
_NOT_NOW = ("already running", "current attempt")


class RestJobs:
    def __init__(self, rest: Rest, settings: GitHubSettings, clock: Clock) -> None:
        self._rest = rest
        self._as_app = isinstance(settings.auth, AppAuth)
        self._clock = clock
        self._repositories: Expiring[Scope, Mapping[Repository, float]] = Expiring(clock)
        self._deliveries = Deliveries(rest, clock)
        self._parked: defaultdict[str, Parked] = defaultdict(Parked)  # by repository
        self._pending = PendingChecks()

    async def read(self, repository: Repository, job_id: int) -> JobFact | None:
        operation = self._operation(repository, Priority.CLEAN_UP)
        try:
            seen = await self._rest.get(operation, "actions/jobs/{id}", JobPayload, id=str(job_id))
        except NotFound:
            return None
        return seen.value.fact(repository, seen.at, settled=True)

    async def read_run(self, repository: Repository, run_id: int) -> Run | None:
        operation, route = self._operation(repository, Priority.CLEAN_UP), "actions/runs/{id}"
        try:
            seen = await self._rest.get(operation, route, RunOutlinePayload, id=str(run_id))
        except NotFound:
            return None
        return seen.value.run()

    async def of_run(self, repository: Repository, run_id: int) -> Sequence[JobFact]:
        return await self._jobs_of(
            self._operation(repository, Priority.CLEAN_UP), repository, run_id
        )

    async def of_attempts(self, repository: Repository, run_id: int) -> Sequence[JobFact]:
        operation, route = self._operation(repository, Priority.CLEAN_UP), "actions/runs/{id}/jobs"
        query = {"filter": "all"}
        pages = self._rest.pages(operation, route, "jobs", JobPayload, query, id=str(run_id))
        return [job.fact(repository, page.seen_at) async for page in pages for job in page.items]

    async def has_newer_run(self, repository: Repository, run_id: int) -> bool:
        operation, route = self._operation(repository, Priority.CLEAN_UP), "actions/runs"
        own = (
            await self._rest.get(operation, route + "/{id}", RunLinePayload, id=str(run_id))
        ).value
        query = {"exclude_pull_requests": "true"}
        if own.head_branch:
            query["branch"] = own.head_branch
        async for page in self._rest.pages(
            operation, route, "workflow_runs", RunLinePayload, query
        ):
            if any(run.follows(own) for run in page.items):
                return True
            if any(run.id <= run_id for run in page.items):  # the newest come first
                break
        return False

    async def rerun(self, repository: Repository, job_id: int) -> bool:
        operation = self._rest.operation(repository.scope, Priority.CLEAN_UP, WRITE_ACTIONS)
        reply = await self._rest.call(operation, "POST", "actions/jobs/{id}/rerun", id=str(job_id))
        if reply.ok or (reply.status == 403 and any(w in reply.complaint for w in _NOT_NOW)):
            return reply.ok
        raise self._rest.failure(operation, reply)

    async def repositories(self, scope: Scope) -> Mapping[Repository, float]:
        if scope.kind == "enterprise":
            return {}
        if scope.kind == "repository":
            # No fact takes its visibility from here: each run brings its own.
            return {Repository(scope.path, public=False): 0}
        return await self._repositories.get(scope, lambda: self._fetch_repositories(scope))

    async def of_open_runs(self, repository: Repository) -> Sequence[JobFact]:
        operation = self._operation(repository, Priority.POLLING)
        parked = self._parked[repository.name.lower()]
        open_runs = await self._open_runs(operation)
        runs = parked.due(open_runs, self._clock())
        facts: list[JobFact] = []
        for start in range(0, len(runs), RUNS_AT_ONCE):
            batch = runs[start : start + RUNS_AT_ONCE]
            readings = (
                self._jobs_of(operation, run.repository.repository(repository.enterprise), run.id)
                for run in batch
            )
            results = await asyncio.gather(*readings, return_exceptions=True)
            for run, result in zip(batch, results, strict=True):
                if isinstance(result, BaseException):
                    raise result
                parked.note(run, result, self._clock())
                facts += result
        open_jobs = (fact.id for fact in facts if not fact.conclusion)
        self._rest.keep_only(operation.scope, {*open_jobs, *(run.id for run in open_runs)})
        return facts

    def can_spare(self, repository: Repository) -> bool:
        return self._rest.share(repository.scope).has_spare

    async def undelivered(self, scope: Scope | None, url: str) -> Sequence[Repository]:
        has_log = scope.kind != "enterprise" if scope else self._as_app
        missed = await self._deliveries.missed(scope or THE_APP, url) if has_log else ()
        for repository in missed:
            self._pending.expect_runs(repository.name.lower())
        return missed

    def _operation(self, repository: Repository, priority: Priority) -> Operation:
        return self._rest.operation(repository.scope, priority, READ_ACTIONS)

    async def _fetch_repositories(self, scope: Scope) -> tuple[Mapping[Repository, float], float]:
        operation = self._rest.operation(scope, Priority.POLLING, READ_METADATA)
        route, key = repository_listing(as_app=self._as_app)
        found = {
            each.repository(): each.last_push
            async for page in self._rest.pages(operation, route, key, ListedRepositoryPayload)
            for each in page.items
            if not (each.archived or each.disabled)
        }
        return found, self._clock() + REPOSITORIES_LIFE_S

    async def _open_runs(self, operation: Operation) -> list[RunPayload]:
        name = operation.scope.path
        runs: dict[int, RunPayload] = {}
        for status in _OPEN:
            runs |= await self._runs(operation, status)
        if runs or self._pending.is_due(name):
            runs |= await self._runs(operation, "pending")
        if runs:
            self._pending.expect_runs(name)
        else:
            self._pending.found_idle(name)
        return list(runs.values())

    async def _runs(self, operation: Operation, status: str) -> dict[int, RunPayload]:
        query = {"status": status, "exclude_pull_requests": "true"}
        pages = self._rest.pages(operation, "actions/runs", "workflow_runs", RunPayload, query)
        return {run.id: run async for page in pages for run in page.items}

    async def _jobs_of(
        self, operation: Operation, repository: Repository, run_id: int
    ) -> list[JobFact]:
        route, query = "actions/runs/{id}/jobs", {"filter": "latest"}
        pages = self._rest.pages(operation, route, "jobs", JobPayload, query, id=str(run_id))
        try:
            return [
                job.fact(repository, page.seen_at) async for page in pages for job in page.items
            ]
        except NotFound:
            return []  # the run was deleted after it was listed
