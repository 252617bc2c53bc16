"""A repository's past jobs: its finished runs, newest first, and a request for each run's jobs."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec import Struct

from hostler.core.model.errors import Unavailable
from hostler.core.model.jobs import PastJob
from hostler.core.model.scope import Repository, Scope
from hostler.core.model.settings import GitHubSettings, Network
from hostler.core.ports import Clock
from hostler.github.client.budget import MAX_WAIT_S, Priority
from hostler.github.client.payloads import Id, Instant, JobPayload
from hostler.github.client.rest import NotFound, Operation, Page, Rest, open_rest
from hostler.github.client.routes import READ_ACTIONS

T = TypeVar("T")

MAX_RUNS = 20_000  # The most that one fetch reads.
RUNS_AT_ONCE = 8
TRIES = 3
# A fetch leaves part of the hourly quota, because a coordinator may poll with the same credential.
LEFT_ALONE = Priority.POLLING.reserve + 0.1


class Batch(NamedTuple):
    jobs: Sequence[PastJob]
    runs_done: int  # so far
    runs_in_all: int  # as far as is known


class _Run(Struct, frozen=True):
    id: Id
    created_at: Instant
    status: str | None = None
    conclusion: str | None = None
    run_attempt: int = 1

    @property
    def has_past_jobs(self) -> bool:
        return self.status == "completed" and (self.conclusion, self.run_attempt) != ("skipped", 1)


class _Job(JobPayload, frozen=True):
    def past(self, repository: Scope) -> PastJob | None:
        fact = self.fact(Repository(repository.path, public=False), math.inf, action="completed")
        if not (fact.started_at and fact.finished_at):
            return None
        return PastJob(
            id=self.id,
            run_id=self.run_id,
            repository=repository.path,
            workflow=fact.workflow,
            name=fact.name,
            labels=fact.labels,
            queued_at=min(fact.created_at, fact.started_at),
            duration_s=max(0, fact.finished_at - fact.started_at),
        )


class Past:
    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._budget = rest.budget
        self._github_time = rest.transport.github_time

    async def jobs(
        self, repository: Scope, since: float, until: float, known: Container[int] = ()
    ) -> AsyncIterator[Batch]:
        """Those of the runs created in this period, but for the runs whose ids are `known`."""
        listed: set[int] = set()
        read = 0
        # A filtered listing ends at 1,000 runs, so it is never paged: each request is for the
        # newest page of what is left of the period. Pages overlap by their last second.
        while since <= until:
            page = await self._retried(partial(self._newest, repository, since, until))
            runs = [run for run in page.items if run.id not in listed]
            done, in_all = len(listed), len(listed) + page.total - len(page.items) + len(runs)
            listed.update(run.id for run in runs)
            for start in range(0, len(runs), RUNS_AT_ONCE):
                batch = runs[start : start + RUNS_AT_ONCE]
                wanted = [run for run in batch if run.has_past_jobs and run.id not in known]
                if (read := read + len(wanted)) > MAX_RUNS:
                    raise Unavailable(f"One fetch reads at most {MAX_RUNS:,} runs.")
                yield Batch(
                    await self._of_runs(repository, wanted), done + start + len(batch), in_all
                )
            if len(page.items) >= page.total or not page.items:
                return
            oldest = min(run.created_at for run in page.items).timestamp()
            until = min(oldest, until - 1)

    async def _newest(self, repository: Scope, since: float, until: float) -> Page[_Run]:
        """One page; or more, until they reach past `until`'s own second, so that none is missed."""
        query = {"created": f"{_spelt(since)}..{_spelt(until)}", "exclude_pull_requests": "true"}
        operation, runs = self._operation(repository), list[_Run]()
        async for page in self._rest.pages(operation, "actions/runs", "workflow_runs", _Run, query):
            runs += page.items
            if any(run.created_at.timestamp() < int(until) for run in page.items):
                break
        return Page(tuple(runs), page.total, page.seen_at)

    async def _of_runs(self, repository: Scope, runs: Sequence[_Run]) -> list[PastJob]:
        readings = (self._retried(partial(self._of_run, repository, run.id)) for run in runs)
        jobs: list[PastJob] = []
        for result in await asyncio.gather(*readings, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            jobs += result
        return jobs

    async def _of_run(self, repository: Scope, run_id: int) -> list[PastJob]:
        operation, route, query = (
            self._operation(repository),
            "actions/runs/{id}/jobs",
            {"filter": "all"},
        )
        pages = self._rest.pages(operation, route, "jobs", _Job, query, id=str(run_id))
        try:
            listed = [job async for page in pages for job in page.items]
        except NotFound:
            return []  # the run was deleted after it was listed
        # A later attempt lists again, under new ids, the jobs that it did not run again.
        firsts: dict[object, _Job] = {}
        for job in sorted(listed, key=lambda job: job.run_attempt or 1):
            firsts.setdefault((job.name, job.runner_name, job.started_at, job.completed_at), job)
        return [past for job in firsts.values() if (past := job.past(repository))]

    def _operation(self, repository: Scope) -> Operation:
        operation = self._rest.operation(repository, Priority.CLEAN_UP, READ_ACTIONS)
        for quota in self._budget.usage().quotas:
            reset_in_s = quota.reset_at - self._github_time()
            low = quota.remaining <= quota.limit * LEFT_ALONE
            if quota.account == operation.ticket.account and low and reset_in_s > 0:
                raise Unavailable(
                    f"{quota.remaining:,} of GitHub's {quota.limit:,} calls an hour are left, "
                    f"which are kept for other work. More come at {_spelt(quota.reset_at)}.",
                    retry_after_s=reset_in_s,
                )
        return operation

    async def _retried(self, call: Callable[[], Awaitable[T]]) -> T:
        for _ in range(TRIES - 1):
            try:
                return await call()
            except Unavailable as error:
                if error.retry_after_s > MAX_WAIT_S:
                    raise
                await asyncio.sleep(error.retry_after_s)
        return await call()


@asynccontextmanager
async def open_past(
    settings: GitHubSettings, network: Network, clock: Clock
) -> AsyncIterator[Past]:
    async with open_rest(settings, network, clock) as rest:
        yield Past(rest)


def _spelt(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"
