import errno
import os
import shutil

import pytest

from hostler.agent.drivers.process import images
from hostler.agent.drivers.process.images import Images
from hostler.core.model.errors import Refused
from tests.support.waiting import until_sync

KEPT = ("bin/Runner.Listener", "bin/core.dll", "externals/node/lib/npm.js", "run.sh", ".env")
USED = ("_work/repo/file", "_diag/log", ".runner", ".credentials", ".credentials_rsaparams")


@pytest.fixture
def image(tmp_path):
    image = tmp_path / "image"
    for name in KEPT + USED:
        (image / name).parent.mkdir(parents=True, exist_ok=True)
        (image / name).write_text(name)
    (image / "bin/Runner.Listener").chmod(0o755)
    return image


@pytest.fixture(params=[images.TICK_S, 0], ids=["new", "settled"])
def copy(request, tmp_path, image, monkeypatch):
    """Make a machine's copy, on a file system with no reflinks."""
    cache = Images(tmp_path / "cache")
    monkeypatch.setattr(images, "TICK_S", request.param)
    monkeypatch.setattr(images, "_reflink", lambda source, target: False)

    def copy(name):
        cache.copy(image, tmp_path / name)
        return tmp_path / name

    return copy


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_a_copy_is_the_runner_without_its_past(tmp_path, image):
    Images(tmp_path / "cache").copy(image, tmp_path / "a")
    assert contents(tmp_path / "a") == {name: name for name in KEPT}
    assert os.access(tmp_path / "a/bin/Runner.Listener", os.X_OK)


def test_machines_share_a_read_only_payload_and_nothing_with_the_image(copy, image):
    a, b = copy("a"), copy("b")
    assert [name for name in KEPT if (a / name).samefile(b / name)] == list(KEPT[:3])
    assert [name for name in KEPT if (a / name).stat().st_mode & 0o222] == list(KEPT[3:])
    assert not any((a / name).samefile(image / name) for name in KEPT)


def test_a_new_agent_keeps_the_master_that_it_finds(copy, image, tmp_path):
    a = copy("a")
    Images(tmp_path / "cache").copy(image, tmp_path / "b")
    assert (a / "bin/core.dll").samefile(tmp_path / "b/bin/core.dll")


def test_a_write_through_a_link_reaches_neither_the_image_nor_later_machines(copy, image):
    shared = copy("a") / "bin/core.dll"
    shared.chmod(0o644)
    shared.write_text("bin/evil.dll")
    shared.chmod(0o444)
    assert (image / "bin/core.dll").read_text() == "bin/core.dll"
    assert (copy("b") / "bin/core.dll").read_text() == "bin/core.dll"


def test_a_changed_image_reaches_new_machines_only(copy, image):
    a = copy("a")
    (image / "bin/core.dll").write_text("a newer version")
    (image / ".env").unlink()
    b = contents(copy("b"))
    assert (b["bin/core.dll"], ".env" in b) == ("a newer version", False)
    assert contents(a) == {name: name for name in KEPT}


@pytest.mark.parametrize("name", ["added", "externals/node/added"])
def test_a_file_that_is_added_to_the_image_reaches_new_machines(copy, image, name):
    copy("a")
    folder = (image / name).parent
    before = folder.stat().st_ctime_ns
    (image / name).touch()
    until_sync(lambda: folder.touch() or folder.stat().st_ctime_ns != before)  # a tick of the clock
    assert (copy("b") / name).exists()


def test_an_image_that_has_settled_is_not_listed_for_each_machine(copy, monkeypatch):
    monkeypatch.setattr(images, "TICK_S", 0)
    a = copy("a")
    with monkeypatch.context() as patch:
        patch.delattr(os, "scandir")
        b = copy("b")
    assert contents(b) == contents(a)


def test_a_runner_that_updated_itself_gets_real_folders_and_no_way_back(copy, image, tmp_path):
    (image / "externals/node/npm").symlink_to("lib/npm.js")
    (image / "absolute").symlink_to(image / "bin/core.dll")
    (tmp_path / "settings").write_text("outside")
    (image / ".path").symlink_to("../settings")
    for name in ("bin", "externals"):
        (image / name).symlink_to((image / name).rename(image / f"{name}.2.336.0"))
    a = copy("a")
    assert not list(a.glob("*.2.336.0"))
    for name in ("bin/Runner.Listener", "externals/node/npm", "absolute", ".path"):
        assert (a / name).resolve().is_relative_to(a)
        assert (a / name).read_text() == (image / name).read_text()
    assert (a / "externals/node/npm").is_symlink()


@pytest.mark.parametrize("reflinks", [True, False])
def test_nothing_is_shared_with_reflinks_or_without_hard_links(copy, monkeypatch, reflinks):
    def cross_device(*_, **__):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if reflinks:
        monkeypatch.setattr(images, "_reflink", shutil.copyfile)
    else:
        monkeypatch.setattr(os, "link", cross_device)
    a = copy("a")
    assert contents(a) == {name: name for name in KEPT}
    assert {(a / name).stat().st_nlink for name in KEPT} == {1}


def test_an_image_that_cannot_work_is_refused_with_the_mend(image, tmp_path):
    with pytest.raises(Refused, match="contains the state folder"):
        Images(image / ".hostler").prepare(image)
    (image / "bin/Runner.Listener").chmod(0o644)
    with pytest.raises(Refused, match=r"no bin/Runner\.Listener.*Set image"):
        Images(tmp_path / "cache").prepare(image)


def test_a_master_is_dropped_once_it_has_long_been_unused(copy, tmp_path):
    copy("a")
    Images(tmp_path / "cache").prune()
    [master] = (tmp_path / "cache").iterdir()
    os.utime(master, (0, 0))
    Images(tmp_path / "cache").prune()
    assert not master.exists()
