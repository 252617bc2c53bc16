"""What can go wrong. Each fault lasts while its context is open, and leaves nothing broken."""

import asyncio
from contextlib import asynccontextmanager

from tests.support.virtual import clock

FAULTS = {}


def fault(function):
    FAULTS[function.__name__.replace("_", " ")] = asynccontextmanager(function)
    return function


def _victim(simulation):
    """The leader, more often than not."""
    leaders = [replica for replica in simulation.replicas if replica.leading]
    return simulation.random.choice(leaders * 3 + simulation.replicas)


def _some_guest(simulation):
    guests = [(c, i) for c in simulation.clouds.values() for i in c.guests]
    return simulation.random.choice(guests) if guests else (None, None)


async def _webhooks(simulation, delays):
    simulation.webhook_faults.append(delays)
    yield
    simulation.webhook_faults.remove(delays)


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
async def boot_failures(simulation):
    random = simulation.random
    cloud = random.choice(list(simulation.clouds.values()))
    kind = random.choice(["script", "hang", "register", "deprecated", "slow", "dirty"])
    share = random.choice([0.3, 1])
    simulation.note(f"  {kind} for {share:.0%} of machines on {cloud.name}")
    cloud.fault = lambda number: kind if random.random() < share else ""
    yield
    cloud.fault = lambda number: ""


@fault
async def no_capacity(simulation):
    cloud = simulation.random.choice(list(simulation.clouds.values()))
    cloud.refusal = cloud.start_refusal = "there is no capacity"
    yield
    cloud.refusal = cloud.start_refusal = ""


@fault
async def meddling_with_standbys(simulation):
    """Somebody starts or terminates one, or takes away the right to stop them."""
    cloud, random = simulation.clouds["ec2"], simulation.random
    if cloud.stopped:
        meddle, instance_id = random.choice([cloud.vanish, cloud.switch_on]), min(cloud.stopped)
        simulation.note(f"  {meddle.__name__} {instance_id}")
        simulation.unheard.add(instance_id)
        meddle(instance_id)
    else:
        cloud.stop_refusal = "it is not allowed"
    yield
    cloud.stop_refusal = ""


@fault
async def vanished_machine(simulation):
    cloud, instance_id = _some_guest(simulation)
    if cloud:
        simulation.note(f"  {instance_id}")
        if job := cloud.guests[instance_id].job:
            simulation.doomed.append(job)
            job.abandoned = True
            fail = simulation.github.finish_job
            asyncio.get_running_loop().call_later(
                simulation.github.lost_timeout_s, fail, job, "failure"
            )
        cloud.vanish(instance_id)
    yield


@fault
async def silent_guest(simulation):
    cloud, instance_id = _some_guest(simulation)
    if guest := cloud and cloud.guests[instance_id]:
        simulation.note(f"  {instance_id}")
        guest.mute = True
        simulation.unheard.add(instance_id)
    yield
    if guest:
        guest.mute = False


@fault
async def provider_out_of_reach(simulation):
    cloud = simulation.random.choice(list(simulation.clouds.values()))
    simulation.note(f"  {cloud.name}")
    cloud.cut_off()
    simulation.unheard.update(cloud.instances)
    yield
    simulation.unheard.update(cloud.instances, cloud.stopped)  # a start may have been waiting
    cloud.reconnect()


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
