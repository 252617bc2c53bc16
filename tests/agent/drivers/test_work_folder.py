"""The process driver with a state folder that the runner could not work in."""

import contextlib
import os
from pathlib import Path

import pytest

from hostler.agent.drivers.port import State
from hostler.agent.drivers.process import driver as process
from hostler.agent.drivers.process import work_folder
from hostler.core.model.errors import Refused
from hostler.core.model.settings import AgentSettings, Network
from hostler.guest.settings import Settings
from tests.agent.drivers.test_process import run
from tests.support.runners import RUNNER

pytestmark = pytest.mark.usefixtures("processes")
WHERE = "pwd -P; echo ready; exec sleep 100"


@pytest.fixture(autouse=True)
def spare(tmp_path, monkeypatch):
    (folder := tmp_path / "spare").mkdir()
    monkeypatch.setattr(work_folder, "ALTERNATIVES", (tmp_path / "absent", folder))
    return folder


def opening(state, image=""):
    settings = AgentSettings(driver="process", labels=frozenset(), slots=1, image=str(image))
    return process.open_driver(settings, state, Network())


@pytest.mark.parametrize("name", ["My CI", "it's", "a:b", "$HOME", "(x86)", "a\nb"])
async def test_machines_work_elsewhere_and_a_later_agent_clears_them(tmp_path, spare, name):
    (link := tmp_path / "plain").symlink_to(state := tmp_path / name)
    state.mkdir()
    async with opening(link) as driver:
        [home] = map(Path, await run(driver, WHERE))
        assert home.is_relative_to(spare)
        assert driver.localise(Settings("", "", "a")).home == str(home)
        assert home.parents[2].stat().st_mode & 0o777 == 0o700
    async with opening(link) as driver:
        assert await driver.list() == {"a": State.RUNNING}
        assert "ready" in await driver.log_tail("a")
        await driver.destroy("a")
    assert not [*spare.iterdir(), *(state / "machines").iterdir()]


async def test_an_image_is_still_cloned_from_the_same_disk(tmp_path, spare):
    async with opening(tmp_path / "My CI", RUNNER.install(tmp_path / "runner")) as driver:
        await run(driver, WHERE)
        assert len(list(spare.glob("*/**/bin/Runner.Listener"))) == 2
        await driver.destroy("a")


async def test_machines_that_an_earlier_release_made_in_place_are_found_and_cleared(
    tmp_path, monkeypatch, processes
):
    state = tmp_path / "My CI"
    with monkeypatch.context() as patch:
        patch.setattr(process, "work_folder", contextlib.nullcontext)
        async with opening(state) as driver:
            [tmp] = await run(driver, 'echo "$TMPDIR" ready; exec sleep 100')
    assert (state / "machines/a/home").is_dir()
    async with opening(state) as driver:
        assert await driver.list() == {"a": State.RUNNING}
        assert "ready" in await driver.log_tail("a")
        await driver.destroy("a")
    assert not [*processes(), *(state / "machines").iterdir()]
    assert not os.path.lexists(tmp)


def test_a_folder_above_that_cannot_be_listed_is_an_objection(tmp_path, monkeypatch):
    (state := tmp_path / "home/josé/state").mkdir(parents=True)
    assert work_folder.objection(state) == ""
    monkeypatch.setattr(os, "access", lambda path, _: path != tmp_path / "home")  # Root lists all.
    assert work_folder.objection(state) == f"this user cannot list {tmp_path}/home"


def test_a_folder_that_is_no_longer_ours_is_not_used_again(tmp_path, monkeypatch):
    (state := tmp_path / "My CI").mkdir()
    with work_folder.work_folder(state) as first:
        (first / "file").touch()
    monkeypatch.setattr(os, "geteuid", lambda: first.stat().st_uid + 1)
    with work_folder.work_folder(state) as second:
        assert second != first


async def test_with_nowhere_to_work_the_agent_says_why(tmp_path, spare):
    spare.rmdir()
    with pytest.raises(Refused, match=r"My CI has ' ' in it.*Set state_dir"):
        await opening(tmp_path / "My CI").__aenter__()
