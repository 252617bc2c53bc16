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
    replica.start()


@fault
async def clock_skew(simulation):
    """A replica comes back with its clock wrong, and stays so."""
    replica = _victim(simulation)
    replica.wall_s = simulation.random.uniform(-1, 1) * simulation.random.choice([5, 120])
    simulation.note(f"  {replica.name} by {replica.wall_s:+.0f} s")
    replica.crash()
    await asyncio.sleep(1)
    replica.start()
    yield


@fault
async def clock_step(simulation):
    """A host's wall clock jumps, by minutes to a year. It may be put right again."""
    replica, random = _victim(simulation), simulation.random
    step_s = random.choice([-1, 1]) * random.choice([90, 7 * 3600, 365 * 86400])
    simulation.note(f"  {replica.name} by {step_s:+} s")
    replica.wall_s += step_s
    yield
    if random.random() < 0.7:
        replica.wall_s -= step_s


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


@fault
async def frozen_coordinator(simulation):
    """Every replica stands still, as on a host that is starved or suspended. None takes over."""
    processes = [replica.process for replica in simulation.replicas if replica.process]
    for process in processes:
        process.freeze()
    yield
    simulation.lose_sight()
    for process in processes:
        if process.parked and not process.dead:
            simulation.note_once("a coordinator wakes with work overdue")
        process.thaw()


@fault
async def outage(simulation):
    """Every replica is down, and long enough for nearly every machine to end unwatched."""
    yield
    down_s = simulation.random.choice([300, 1200, 8 * 3600])
    simulation.note(f"  down for {down_s} s")
    simulation.outages.append(until := clock() + down_s)
    for replica in simulation.replicas:
        replica.crash()
    await asyncio.sleep(down_s)
    simulation.outages.remove(until)
    simulation.lose_sight()
    for replica in simulation.replicas:
        replica.start()
