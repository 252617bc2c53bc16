"""What the tart driver needs of its host: Softnet, DHCP leases and images."""

import asyncio

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from hostler.agent.drivers.tart import network, pulls
from hostler.agent.drivers.tart.driver import open_driver
from hostler.agent.drivers.tart.settings import TartSettings
from hostler.agent.link.messages import Shape
from hostler.core.model.errors import Refused
from hostler.core.model.settings import Network
from tests.agent.drivers.benches._handover import LASTING, abandon, diagnose
from tests.agent.drivers.benches.tart import SETTINGS, stand_in
from tests.support.waiting import until

IMAGE = "registry.example/cirruslabs/macos:latest"
SOFTNET = replace(SETTINGS, own=TartSettings(softnet=True))


@pytest.fixture
def tart(monkeypatch, tmp_path):
    monkeypatch.setattr(pulls, "POLL_S", 0.01)
    with stand_in(monkeypatch, tmp_path) as tart:
        yield tart


@pytest.fixture
def opened(tart, tmp_path):
    return lambda **keys: open_driver(replace(SETTINGS, **keys), tmp_path / "state", Network())


def count_pulls(tart):
    return sum(args[0] == "pull" for _, *args in tart.calls)


def warnings(logs):
    return " ".join(each.get("why", "") for each in logs if each["log_level"] == "warning")


def a_day_passes(driver):
    driver.pulls._due = {image: due - pulls.REFRESH_S for image, due in driver.pulls._due.items()}


async def settled(driver):
    """Wait until no pull is due."""
    clock = asyncio.get_running_loop().time
    await until(lambda: min(driver.pulls._due.values()) > clock())


async def edition_of_a_new_vm(tart, driver, image=""):
    await driver.create("a", Shape(image), LASTING)
    edition = tart.config("a")["edition"]
    await driver.destroy("a")
    return edition


async def test_softnet_without_root_is_reported_before_any_vm_is_made(tart, opened, tmp_path):
    mend = f"sudo chown root {tart.softnet} && sudo chmod u+s {tart.softnet}"
    finding = await diagnose(SOFTNET, tmp_path)
    assert (finding.outcome, mend in finding.message) == ("failure", True)
    with capture_logs() as logs:
        async with opened(own=SOFTNET.own) as driver:
            assert mend in warnings(logs)
            assert await driver.list() == {}, "it can still adopt its machines"


async def test_softnet_may_have_root_by_sudo(tart, opened):
    tart.allow_sudo(tart.softnet)
    async with opened(own=SOFTNET.own) as driver:
        assert (await driver.capacity()).count
        await driver.create("a", Shape(), LASTING)


async def test_softnet_is_checked_again_after_an_upgrade_or_its_removal(tart, opened):
    tart.softnet.chmod(0o4755)
    async with opened(own=SOFTNET.own) as driver:
        assert (await driver.capacity()).count
        tart.softnet.chmod(0o755)
        with pytest.raises(Refused, match="softnet needs root"):
            await driver.capacity()
        tart.softnet.unlink()
        with pytest.raises(Refused, match="brew install cirruslabs/cli/softnet"):
            await driver.capacity()


async def test_doctor_warns_of_day_long_leases_unless_softnet_shortens_them(tart, tmp_path):
    assert (await diagnose(SETTINGS, tmp_path)).outcome == "ok"
    network.DHCP_SETTINGS.unlink()
    finding = await diagnose(SETTINGS, tmp_path)
    assert (finding.outcome, "DHCPLeaseTimeSecs -int 600" in finding.message) == ("warning", True)
    tart.softnet.chmod(0o4755)
    assert (await diagnose(SOFTNET, tmp_path)).outcome == "ok"


@pytest.mark.parametrize(
    ("image", "outcome", "words"),
    [
        ("typo", "failure", "Tart has no VM named typo"),
        ("ubuntu", "failure", "ubuntu holds linux"),
        (IMAGE, "warning", f"tart pull {IMAGE}"),
    ],
)
async def test_doctor_checks_the_image_and_pulls_nothing(tart, tmp_path, image, outcome, words):
    tart.add_image("ubuntu", "linux")
    tart.add_image(IMAGE)
    finding = await diagnose(replace(SETTINGS, image=image), tmp_path)
    assert (finding.outcome, words in finding.message, count_pulls(tart)) == (outcome, True, 0)


@pytest.mark.parametrize("image", [IMAGE, IMAGE.removesuffix(":latest")])
async def test_a_tag_is_pulled_at_start_up_and_daily_and_no_vm_waits_for_that(tart, opened, image):
    tart.add_image(image, edition=1)
    async with opened(image=image) as driver:
        await settled(driver)
        tart.add_image(image, edition=2)
        assert (await edition_of_a_new_vm(tart, driver), count_pulls(tart)) == (1, 1)

        download = tart.hold("download")
        a_day_passes(driver)
        await until(lambda: count_pulls(tart) == 2)
        assert await edition_of_a_new_vm(tart, driver) == 1
        download.unlink()
        await settled(driver)
        assert (await edition_of_a_new_vm(tart, driver), count_pulls(tart)) == (2, 2)


async def test_a_pools_image_is_refreshed_too_and_stays_if_the_pull_fails(tart, opened):
    tart.add_image(IMAGE, edition=1)
    async with opened() as driver:
        assert await edition_of_a_new_vm(tart, driver, IMAGE) == 1
        await settled(driver)
        tart.take_registry_down()
        with capture_logs() as logs:
            a_day_passes(driver)
            await settled(driver)
        assert f"tart could not pull {IMAGE}" in warnings(logs)
        assert await edition_of_a_new_vm(tart, driver, IMAGE) == 1


@pytest.mark.parametrize(
    ("image", "size", "words"),
    [(IMAGE, 1 << 30, "make room"), ("registry.example/cirruslabs/macos@sha256:0f", 1, "")],
)
async def test_no_refresh_fills_the_disk_or_fetches_a_digest(tart, opened, image, size, words):
    tart.add_image(image, size=size)
    async with opened(image=image) as driver:
        await settled(driver)
        with capture_logs() as logs:
            a_day_passes(driver)
            await settled(driver)
    assert (count_pulls(tart), warnings(logs).rpartition(": ")[2]) == (1, words)


async def test_a_long_pull_outlives_the_vm_and_the_agent_that_began_it(tart, opened):
    tart.add_image(IMAGE, edition=1)
    download = tart.hold("download")
    async with opened() as driver:
        creating = asyncio.create_task(driver.create("a", Shape(IMAGE), LASTING))
        await until(lambda: count_pulls(tart))
        await abandon(creating)
        await driver.destroy("a")
    download.unlink()
    async with opened() as driver:
        await until(lambda: driver.pulls.cached(IMAGE))
        assert count_pulls(tart) == 1
        assert await edition_of_a_new_vm(tart, driver, IMAGE) == 1


async def test_a_pull_that_never_ends_is_given_up(tart, opened, monkeypatch):
    monkeypatch.setattr(pulls, "PULL_S", 0.1)
    tart.hold("pull")
    async with opened() as driver:
        with pytest.raises(Refused, match=f"could not pull {IMAGE}: it took over"):
            await driver.create("a", Shape(IMAGE), LASTING)
