"""What GitHub gets wrong."""

from tests.simulation.faults.registry import fault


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
