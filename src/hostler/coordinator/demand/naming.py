"""Binding the file's names to ids, and following those through renames: see `core.model.names`."""

import asyncio
from contextlib import suppress
from functools import cache

import structlog
from msgspec.structs import replace

from hostler.coordinator.runtime.context import Context
from hostler.coordinator.runtime.work_queue import wait_up_to
from hostler.core.model.errors import HostlerError, Refused, Unavailable
from hostler.core.model.jobs import Job, JobStatus
from hostler.core.model.machines import Machine
from hostler.core.model.names import Binding, Identity, named_in
from hostler.core.model.scope import Scope
from hostler.core.ports import Directory

log = structlog.get_logger()

AT_ONCE = 5
MAX_PROBLEMS = 20
S_PER_NAME = 2  # A file with very many names has them read less often than `timing.poll`.
PAUSE_S = 1  # However many events contradict a name, it is read no more often than this.


class Naming:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._wanted = dict.fromkeys(named_in(ctx.config))
        self._doubted: set[str] = set()
        self._woken = asyncio.Event()
        self._unfound: dict[str, str] = {}  # By name, what the operator is told.
        self._unspread = False
        ctx.records.watchers.append(self._note)

    def load(self) -> None:
        """Take up the stored bindings, and then those that the file gives itself."""
        bound = self._bindings()
        for name, number in self._ctx.config.github.ids:
            if name in self._wanted and (name not in bound or bound[name].identity.id != number):
                self._bind(name, Identity(number, name), bound.get(name))
        self._spread()

    def _note(self, record: Job | Machine) -> None:
        if isinstance(record, Job) and (outdated := self._ctx.names.outdated_by(record.repository)):
            self._doubted.update(outdated)
            self._woken.set()

    def problems(self) -> list[str]:
        renames = [
            f"{each.name} is now called {each.identity.name} on GitHub. Hostler follows it, and "
            f"serves nothing that takes the old name. Write {each.identity.name} in the file, "
            "and reload."
            for each in self._bindings().values()
            if each.renamed and each.name in self._wanted and each.name not in self._unfound
        ]
        return [*self._unfound.values(), *renames][:MAX_PROBLEMS]

    async def run(self) -> None:
        ctx = self._ctx
        interval_s = max(ctx.config.timing.poll_s, S_PER_NAME * (len(self._wanted) - 1))
        while ctx.directory:
            self._unbind_unused()
            await self._read(ctx.directory, list(dict.fromkeys([*self._wanted, *self._bindings()])))
            with suppress(TimeoutError):
                async with asyncio.timeout(interval_s):
                    await self._settle_doubts(ctx.directory)

    async def _settle_doubts(self, directory: Directory) -> None:
        while True:
            await wait_up_to(self._ctx.config.timing.poll_s, self._woken)
            self._woken.clear()
            names, self._doubted = sorted(self._doubted), set()
            await self._read(directory, names)
            await asyncio.sleep(PAUSE_S)

    async def _read(self, directory: Directory, names: list[str]) -> None:
        """Owners go first, because a repository is first sought under its owner's present name."""
        for some in ([n for n in names if "/" not in n], [n for n in names if "/" in n]):
            bound = self._bindings()
            for start in range(0, len(some), AT_ONCE):
                batch = some[start : start + AT_ONCE]
                await asyncio.gather(*(self._follow(directory, n, bound.get(n)) for n in batch))
                if self._unspread:
                    self._spread()

    async def _follow(self, directory: Directory, name: str, binding: Binding | None) -> None:
        """An outage, or a scope that was never readable, is reported by the work it holds up."""
        with self._ctx.work_queue.noting(("follow the name", name)):
            try:
                found = await directory.identify(Scope(name, binding.identity.id if binding else 0))
            except Unavailable:
                return
            except Refused as refusal:
                if binding and name in self._wanted:
                    await self._note_unfound(directory, binding, refusal)
                return
            self._unfound.pop(name, None)
            if found and not (binding and binding.identity == found):
                self._bind(name, found, binding)

    async def _note_unfound(self, directory: Directory, binding: Binding, why: Refused) -> None:
        name, number = binding.name, binding.identity.id
        try:
            other = await directory.holder_of(name)
        except HostlerError:
            return
        if other is None:
            self._unfound[name] = f"{name} (id {number}) can no longer be read. {why}"
        elif other.id != number:
            self._unfound[name] = (
                f"{name} in the file stands for GitHub's id {number}, which can no longer be read. "
                f"Id {other.id} has that name now, and is not served. If it is yours, set "
                f'`ids = {{ "{name}" = "{other.id}" }}` under [github], and reload.'
            )

    def _bind(self, name: str, identity: Identity, before: Binding | None) -> None:
        key = before.id if before else self._ctx.new_id()
        binding = Binding(id=key, name=name, identity=identity)
        self._ctx.records.put(binding)
        self._unspread = True
        if binding.renamed:
            log.warning("following a rename", in_the_file=name, on_github=identity.name)

    def _unbind_unused(self) -> None:
        """A name that has left the file is kept while a runner or a session has it as scope."""
        ctx, records = self._ctx, self._ctx.records
        unwanted = self._bindings().keys() - self._wanted.keys()
        if unwanted:
            unwanted -= {each.runner.scope.path for each in records.machines if each.runner}
            unwanted -= {each.scope.path for each in records.sessions}
        if unwanted:
            for binding in [each for each in self._bindings().values() if each.name in unwanted]:
                records.put(replace(binding, ended_at=ctx.clock()))
            self._spread()

    def _spread(self) -> None:
        """Make the bindings count, for the jobs that are already known too."""
        ctx, self._unspread = self._ctx, False
        ctx.names.adopt(self._bindings().values())
        resolve = cache(ctx.names.resolve)  # Many jobs have one repository.
        for job in list(ctx.records.jobs.live.values()):
            repository = resolve(job.repository)
            if repository == job.repository:
                continue
            pool = job.pool
            if repository.names != job.repository.names and job.status is JobStatus.QUEUED:
                matching = ctx.matcher.match(replace(job, repository=repository)).best
                pool = matching[0].name if matching else ""
            ctx.records.put(replace(job, repository=repository, pool=pool))

    def _bindings(self) -> dict[str, Binding]:
        return {each.name: each for each in self._ctx.records.bindings.live.values()}
