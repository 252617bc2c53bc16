"""What befalls a replica, and its calls."""

import asyncio

from tests.simulation.faults.registry import fault
from tests.support.virtual import clock


def _victim(simulation):
    """The leader, more often than not."""
    leaders = [replica for replica in simulation.replicas if replica.term]
    return simulation.random.choice(leaders * 3 + simulation.replicas)


def _mishaps(service):
    async def mishaps(simulation):
        random = simulation.random
        kinds = ["5xx", "time-out", "lost reply", "slow", *["rate limit"] * (service != "store")]
        mishap = random.choice(kinds), random.choice([0.1, 0.5, 1])
        to = random.choice(list(simulation.clouds)) if service == "provider" else service
        routes = [replica.routes[to] for replica in simulation.replicas]
        simulation.note(f"  {mishap[0]} for {mishap[1]:.0%} of calls to {to}")
        for route in routes:
            route.mishaps.append(mishap)
        yield
        for route in routes:
            route.mishaps.remove(mishap)

    mishaps.__name__ = f"failing_{service}"
    return fault(mishaps)


for _service in ("github", "provider", "store"):
    _mishaps(_service)


@fault
async def partition(simulation):
    replica, random = _victim(simulation), simulation.random
    names = random.sample(list(replica.routes), random.randint(1, len(replica.routes)))
    simulation.note(f"  {replica.name} from {', '.join(names)}")
    for name in names:
        replica.routes[name].cut += 1
    simulation.lose_sight()
    yield
    simulation.lose_sight()
    for name in names:
        replica.routes[name].cut -= 1
        replica.routes[name].whole_since = clock()


@fault
async def crash(simulation):
    replica = _victim(simulation)
    await replica.strike_at_call(simulation.random.randrange(40), replica.crash)
    simulation.note(f"  {replica.name} died")
    yield
    if not replica.process:
        replica.start()


@fault
async def clock_skew(simulation):
    """A replica comes back with its clock wrong, and stays so."""
    replica = _victim(simulation)
    replica.skew_s = simulation.random.uniform(-1, 1) * simulation.random.choice([5, 120])
    simulation.note(f"  {replica.name} by {replica.skew_s:+.0f} s")
    replica.crash()
    await asyncio.sleep(1)
    if not replica.process:
        replica.start()
    yield


@fault
async def freeze(simulation):
    replica = _victim(simulation)
    if process := replica.process:
        await replica.strike_at_call(simulation.random.randrange(40), process.freeze)
        simulation.note(f"  {replica.name} froze")
    yield
    if process:
        simulation.lose_sight()
        process.thaw()
