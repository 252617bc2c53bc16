"""What every driver does, on each bench in benches/. Boots are slow, so the tests are long."""

import asyncio
import contextlib
import importlib
import secrets
import time
from pathlib import Path

import pytest

from hostler.agent.daemon.host import hosting
from hostler.agent.drivers.port import SOCKET, Reach, State
from hostler.agent.files import make_private
from hostler.agent.link.messages import Shape
from hostler.agent.tasks import cancel
from hostler.core.model.errors import Refused
from hostler.core.model.settings import Network
from hostler.guest.bundle import build_bundle
from hostler.guest.protocol import MAX_LOG_CHARS, Orders, Signal
from hostler.guest.settings import Settings
from hostler.providers.agents.local_agent import linked
from hostler.providers.agents.provider import AgentsProvider
from tests.agent.rig import INSTALLATION, gone, hear, id_of, start
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(400)  # an emulated VM, on a busy host

BENCHES = sorted(path.stem for path in Path(__file__).with_name("benches").glob("[!_]*.py"))


class Trial:
    """One test's use of a bench. Its ids are its own, for a bench may share an engine."""

    def __init__(self, bench, state_dir):
        self.bench = bench
        self.state_dir = state_dir
        self.launch = secrets.token_hex(4)
        self.a, self.b = id_of(self.launch), id_of(secrets.token_hex(4))
        self._folder = make_private(state_dir / "agent" / bench.settings.driver)

    def driver(self):
        return self.bench.open_driver(self.bench.settings, self._folder, Network())

    @contextlib.asynccontextmanager
    async def agent(self):
        bundle = build_bundle(self.bench.profile)
        provider = AgentsProvider(INSTALLATION, lambda pool: bundle, time.time)
        async with (
            hosting(self.bench.settings, Network(), INSTALLATION, self.state_dir) as daemon,
            linked(provider, "local", daemon),
        ):
            yield provider

    async def create(self, driver, instance_id, user_data, shape=None):
        """Do as the daemon does, but with any user data."""
        own = self.bench.settings
        socket = self._folder / SOCKET if driver.reach is Reach.SOCKET else ""
        if socket:
            socket.parent.mkdir(exist_ok=True)
        url = f"{'https' if driver.reach is Reach.NETWORK else 'http'}://127.0.0.1:9/machines/a"
        told = driver.localise(Settings("0f", "", instance_id, url, "t0ken", str(socket)))
        assert (told.instance_id, told.mailbox_token) == (instance_id, "t0ken")
        shape = shape or Shape(own.image, own.cpus, own.memory_mib)
        await driver.create(instance_id, shape, user_data)

    async def listed(self, driver):
        return {id_: state for id_, state in (await driver.list()).items() if id_ in self.ids}

    @property
    def ids(self):
        return self.a, self.b


@pytest.fixture(params=BENCHES)
async def trial(request, tmp_path):
    module = importlib.import_module(f"tests.agent.drivers.benches.{request.param}")
    async with module.open_bench(request, tmp_path) as bench:
        trial = Trial(bench, tmp_path / "state")
        yield trial
        async with trial.driver() as driver:
            await asyncio.gather(*map(driver.destroy, await trial.listed(driver)))


async def test_machines_outlive_their_driver_and_are_listed_until_destroyed(trial):
    bench, (a, b) = trial.bench, trial.ids
    async with trial.driver() as driver:
        assert (await driver.capacity()).count > 0
        await asyncio.gather(
            trial.create(driver, a, bench.lasting), trial.create(driver, b, bench.ending)
        )
        assert (await trial.listed(driver)).keys() == {a, b}

    async with trial.driver() as driver:
        lasting = asyncio.create_task(driver.ended(a))
        assert await driver.ended(b)
        assert await driver.ended(b), "it can be asked again"
        assert await trial.listed(driver) == {a: State.RUNNING, b: State.ENDED}
        tail = await driver.log_tail(b)
        assert len(tail) <= MAX_LOG_CHARS
        assert "the end" in tail or not bench.keeps_log
        await driver.destroy(b)
        assert (await trial.listed(driver), lasting.done()) == ({a: State.RUNNING}, False)
        lasting.cancel()
        await asyncio.wait([lasting])
        await driver.destroy(a)
        assert await trial.listed(driver) == {}


async def test_destroying_what_is_not_there_is_no_error(trial):
    async with trial.driver() as driver:
        await driver.destroy(trial.a)
        assert (await trial.listed(driver), await driver.log_tail(trial.a)) == ({}, "")


async def test_nothing_of_a_cancelled_create_outlasts_its_destroy(trial):
    async with trial.driver() as driver:
        creating = asyncio.create_task(trial.create(driver, trial.a, trial.bench.lasting))
        await until(lambda: trial.listed(driver), interval=0.001)
        await cancel([creating])
        await driver.destroy(trial.a)
    async with trial.driver() as driver:
        assert await trial.listed(driver) == {}


async def test_a_failed_create_says_why_and_destroy_clears_its_remains(trial):
    async with trial.driver() as driver:
        with pytest.raises(Refused) as refusal:
            await trial.create(driver, trial.a, trial.bench.lasting, trial.bench.impossible)
        assert trial.bench.impossible.image in str(refusal.value)
        assert set((await trial.listed(driver)).values()) <= {State.UNSTARTED}
        await driver.destroy(trial.a)
        assert await trial.listed(driver) == {}


async def test_the_guest_boots_is_heard_by_a_restarted_agent_and_ends_its_machine(trial):
    if trial.bench.no_guest:
        pytest.skip(trial.bench.no_guest)
    async with trial.agent() as provider:
        instance = await start(provider, trial.launch)
        report = await hear(provider, lambda report: report.signal)
        assert report.signal is Signal.UD_OK, report

    async with trial.agent() as provider:
        await hear(provider, lambda later: later.seq > report.seq)
        await provider.send(instance, Orders(1, 60, stop=True))
        assert (await gone(provider)).instance_id == instance.id

    async with trial.driver() as driver:
        assert await trial.listed(driver) == {}
