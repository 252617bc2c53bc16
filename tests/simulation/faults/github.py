"""What GitHub gets wrong."""

import asyncio

from hostler.demo.github.model import Run
from tests.simulation.faults.registry import fault
from tests.support.virtual import clock

ODDS_OF_HOURS = 0.01  # Hours cost ten seeds' time.


async def _webhooks(simulation, delays):
    simulation.webhooks.faults.append(delays)
    yield
    simulation.webhooks.faults.remove(delays)


@fault
def lost_webhooks(simulation):
    share = simulation.random.choice([0.3, 1])
    return _webhooks(simulation, lambda random: [] if random.random() < share else [0.2])


@fault
def late_and_reordered_webhooks(simulation):
    return _webhooks(simulation, lambda random: [random.uniform(0, random.choice([2, 20, 200]))])


@fault
def repeated_webhooks(simulation):
    return _webhooks(simulation, lambda random: [0.2, random.uniform(0, 5), random.uniform(0, 300)])


@fault
async def stale_listings(simulation):
    simulation.runners.stale += 1
    simulation.clouds["ec2"].stale_s = simulation.random.uniform(10, 300)
    yield
    simulation.runners.stale -= 1
    simulation.clouds["ec2"].stale_s = 0


@fault
async def false_busy(simulation):
    said = simulation.random.random() < 0.3
    simulation.note(f"  GitHub calls every runner {'busy' if said else 'idle'}")
    simulation.runners.busy_is.append(said)
    yield
    simulation.runners.busy_is.remove(said)


@fault
async def late_scale_set_messages(simulation):
    simulation.sets.lag_s = simulation.random.uniform(1, 20)
    yield
    simulation.sets.lag_s = 0


@fault
async def dropped_session(simulation):
    """Its messages go with it."""
    for scale_set in simulation.sets.state.sets.values():
        scale_set.session = None
    simulation.sets.state._wake()
    yield


async def _spoiled_runners(simulation, spoil):
    """It befalls the idle runners of one pool, and the next few that it gets."""
    github, left = simulation.github, simulation.random.randint(1, 3)
    pool = simulation.random.choice(list(simulation.operator.pools))

    def strike():
        nonlocal left
        for cloud in simulation.clouds.values():
            for life in cloud.on.values():
                runner = life.guest.runner
                if left and life.pool == pool and runner and not (runner.busy or life.spoiled):
                    simulation.note(f"  {runner.name} on {life.instance.id}")
                    life.spoiled, left = True, left - 1
                    spoil(runner)

    strike()
    route = github._route
    github._route = lambda: (strike(), route())
    yield
    left = 0


@fault
def runners_that_get_nothing(simulation):
    """They are online and idle, and are never given a job."""
    return _spoiled_runners(simulation, lambda runner: setattr(runner, "suits", lambda job: False))


@fault
def runners_listed_as_offline(simulation):
    """Their listeners notice nothing."""
    return _spoiled_runners(simulation, simulation.github.disconnect)


class _EndedRun(Run):
    status, conclusion = "completed", "failure"


@fault
async def job_of_a_dead_run(simulation):
    """Its run fails as it starts, and no event or read ever says that the job is over."""
    job = simulation.workload.queue_held(simulation.random)
    simulation.note(f"  dead job {job.id}")
    simulation.workload.dead.append(job)
    simulation.github.runs[job.run_id].__class__ = _EndedRun
    yield


@fault
async def job_held_for_long(simulation):
    """A concurrency group holds it for minutes, or for hours until somebody cancels it."""
    workload, random = simulation.workload, simulation.random
    job, for_hours = workload.queue_held(random), random.random() < ODDS_OF_HOURS
    held_s = 3 * 3600 if for_hours else random.uniform(60, 180)
    simulation.note(f"  {job.id}, for {held_s:.0f} s")
    workload.held_until = max(workload.held_until, clock() + held_s)

    def let_go():
        simulation.note(f"held job {job.id} is let go, still {job.status}")
        (workload.cancel if for_hours else simulation.github.release_job)(job)

    asyncio.get_running_loop().call_later(held_s, let_go)
    yield


@fault
async def rename(simulation):
    """It is for good, and the file keeps the old name. A stranger may take that name at once."""
    github, random = simulation.github, simulation.random
    await simulation.names_bound()
    api, site, app = simulation.repositories
    renamed = random.choice([api, site, app, app, api.owner, app.owner])
    if renamed in simulation.repositories:
        old = renamed.name
        github.rename_repository(old, f"{old}2")
        if renamed is app and random.random() < 0.5:
            github.add_repository(old)
    else:
        github.rename_account(old := renamed.login, f"{old}2")
    simulation.note(f"  {old} is now {old}2")
    yield
