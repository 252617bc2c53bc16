"""A port that checks, at each call that changes the world, that the store already says why."""

from hostler.core.model.machines import Launch, Machine, Status


class IntentFirst:
    def __init__(self, port, disk, bugs):
        self._port = port
        self._disk = disk
        self._bugs = bugs

    def __getattr__(self, name):
        return getattr(self._port, name)

    async def launch(self, launch):
        stored = self._disk.records.get((Launch, launch.id))
        self._check(stored and stored.orders == launch.orders, f"launch {launch.id}")
        return await self._port.launch(launch)

    async def stop(self, instance):
        wanted = (
            m.instance for m in self._machines() if m.status is Status.STANDBY or m.termination
        )
        self._check(instance in wanted, f"stop {instance.id}")
        return await self._port.stop(instance)

    async def start(self, instance):
        called = (m.instance for m in self._machines() if m.standby and m.standby.called_at)
        self._check(instance in called, f"start {instance.id}")
        return await self._port.start(instance)

    async def end(self, instance):
        ending = (m.instance for m in self._machines() if m.status is Status.TERMINATING)
        self._check(instance in ending, f"end {instance.id}")
        return await self._port.end(instance)

    async def register(self, pool, runner, **options):
        self._check(self._owner(runner), f"register {runner.name}")
        return await self._port.register(pool, runner, **options)

    async def remove(self, runner):
        owner = self._owner(runner)
        spent = owner and owner.use.job_ended_at and not owner.busy
        self._check(owner is None or owner.leaving or spent, f"remove {runner.name}")
        return await self._port.remove(runner)

    def _machines(self):
        return (record for record in self._disk.records.values() if isinstance(record, Machine))

    def _owner(self, runner):
        return next(
            (m for m in self._machines() if m.runner and m.runner.name == runner.name), None
        )

    def _check(self, saved, action):
        if not saved:
            self._bugs.add(f"{action} came before its intent was saved")
