"""What a guest does about its runner's version. Its agent here has no runner to give."""

import errno
import json
import os
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from hostler.guest.protocol import Orders, Signal
from hostler.guest.provisioning.environment import platform
from hostler.guest.runner import installed
from hostler.guest.runner.installed import take_shared, version_in
from hostler.guest.runner.versions import is_newer
from tests.guest.rig import JIT, PRELUDE
from tests.guest.runner.test_download import offer, tar

MANIFEST = "bin/Runner.Listener.deps.json"


def files_of(version):
    listener = f'mark version {version}; listen; await start; say "Running job: build"'
    return {
        "bin/Runner.Listener": PRELUDE + listener,
        MANIFEST: json.dumps({"targets": {"net8": {f"Runner.Listener/{version}": {}}}}),
        f"bin/only-in-{version}": "",
        "externals/node24/bin/node": version,
        "config.sh": version,
    }


def lay_out(folder, version):
    for name, text in files_of(version).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return folder


def archive_of(version):
    return tar(*files_of(version).items())


@pytest.fixture
def release(serve):
    """Return a download of some version, and the server that has it."""

    def release(version, answer=None):
        archive = archive_of(version)
        server = serve(answer or (lambda _: (200, archive)))
        return replace(offer(server.url, archive), version=version, platform=platform()), server

    return release


def test_an_older_runner_is_replaced_and_all_else_in_its_folder_is_kept(rig, release, each_python):
    lay_out(rig.runner_dir, "2.99.0")
    (rig.runner_dir / ".profile").write_text("the folder is also a home")
    download, _ = release("2.336.0")
    rig.run(replace(JIT, download=download), pre_runner_script="echo A=b >.env; touch hook.sh")
    assert rig.marked("version") == "2.336.0"
    assert rig.reported(signal=Signal.UD_OK).runner_version == "2.99.0"
    report = rig.reported(signal=Signal.UD_REG_OK)
    assert (report.runner_version, report.platform) == ("2.336.0", platform())
    assert {".env", ".profile", "hook.sh"} < {each.name for each in rig.runner_dir.iterdir()}
    assert (rig.runner_dir / "externals/node24/bin/node").read_text() == "2.336.0"
    assert not (rig.runner_dir / "bin/only-in-2.99.0").exists()


@pytest.mark.parametrize(
    "change",
    [{"version": "2.336.0"}, {"version": "2.40.0"}, {"version": ""}, {"platform": "other"}],
)
def test_nothing_is_downloaded_that_is_not_known_to_be_better(rig, release, change):
    lay_out(rig.runner_dir, "2.336.0")
    download, server = release("2.337.0")
    rig.run(replace(JIT, download=replace(download, **change)))
    assert (rig.marked("version"), server.requests) == ("2.336.0", [])


def test_an_archive_that_is_older_than_its_name_is_not_installed(rig, release):
    lay_out(rig.runner_dir, "2.335.0")
    rig.run(replace(JIT, download=replace(release("2.334.0")[0], version="2.336.0")))
    assert rig.marked("version") == "2.335.0"


@pytest.mark.parametrize("answer", [(404, b""), (200, b"not what was listed")])
def test_if_the_download_fails_the_images_runner_is_used(rig, release, answer):
    lay_out(rig.runner_dir, "2.335.0")
    rig.run(replace(JIT, download=release("2.336.0", lambda _: answer)[0]))
    assert rig.reported(signal=Signal.UD_REG_OK).runner_version == "2.335.0"
    assert "could not download the runner" in rig.log.read_text()


def test_a_server_that_says_nothing_leaves_time_to_use_the_images_runner(rig, release):
    lay_out(rig.runner_dir, "2.335.0")
    over = threading.Event()
    download, _ = release("2.336.0", lambda _: over.wait(100) and None)
    rig.run(replace(JIT, download=download), boot_timeout_s=2)
    assert rig.marked("version") == "2.335.0"
    assert "timed out; 2.335.0 is used instead" in rig.log.read_text()
    over.set()


def test_first_orders_update_the_runner_too(rig, release):
    lay_out(rig.runner_dir, "2.335.0")
    rig.change(first_orders=Orders(1, 100, replace(JIT, download=release("2.336.0")[0])))
    rig.boot()
    assert rig.marked("version") == "2.336.0"


def test_a_reused_machine_is_updated_between_jobs(rig, release):
    lay_out(rig.runner_dir, "2.335.0")
    rig.mark("start")
    rig.run(replace(JIT, reuse=True))
    rig.reported(jobs=1, busy=False)
    rig.mailbox.order(runner=replace(JIT, name="r2", reuse=True, download=release("2.336.0")[0]))
    rig.reported(jobs=2, runner_version="2.336.0")
    assert rig.marked("version") == "2.336.0"


def test_a_reused_machine_gives_up_a_download_before_it_would_be_replaced(rig, release):
    lay_out(rig.runner_dir, "2.335.0")
    rig.mark("start")
    rig.run(replace(JIT, reuse=True), register_again_s=1, boot_timeout_s=600)
    rig.reported(jobs=1, busy=False)
    over = threading.Event()
    download, _ = release("2.336.0", lambda _: over.wait(100) and None)
    rig.mailbox.order(runner=replace(JIT, name="r2", reuse=True, download=download))
    assert rig.reported(jobs=2).runner_version == "2.335.0"
    over.set()


@pytest.fixture
def cache(tmp_path):
    lay_out(tmp_path / "cache/release-1/files", "2.336.0")
    (tmp_path / "cache" / platform()).symlink_to("release-1")
    return tmp_path / "cache"


@pytest.mark.parametrize(("image", "used"), [("", "2.336.0"), ("2.1.0", "2.336.0"), ("3.0.0",) * 2])
def test_a_machine_boots_with_the_newer_of_its_images_runner_and_its_hosts(rig, cache, image, used):
    if image:
        lay_out(rig.runner_dir, image)
    rig.change(download_cache=str(cache))
    rig.run()
    assert rig.marked("version") == rig.reported(signal=Signal.UD_OK).runner_version == used


def test_the_hosts_runner_is_linked_but_for_the_files_at_its_top(cache, tmp_path):
    (folder := tmp_path / "runner").mkdir()
    assert take_shared(str(cache), platform(), folder)
    shared = cache / "release-1/files"
    assert (folder / "externals").readlink() == shared / "externals"
    assert not (folder / "bin").is_symlink()
    assert (folder / MANIFEST).samefile(shared / MANIFEST)
    assert not (folder / "config.sh").samefile(shared / "config.sh")


def test_on_a_disk_where_nothing_may_run_the_hosts_runner_is_copied(cache, tmp_path, monkeypatch):
    def other_disk(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    (folder := tmp_path / "runner").mkdir()
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(os, "link", other_disk)
    take_shared(str(cache), platform(), folder)
    node = folder / "externals/node24/bin/node"
    assert (node.resolve(), node.stat().st_nlink, node.stat().st_mode & 0o777) == (node, 1, 0o755)


def test_a_mounted_folder_is_never_emptied_to_make_way(cache, tmp_path, monkeypatch):
    def rename(path, target, rename=Path.rename):
        if path == folder / "externals":
            raise OSError(errno.EBUSY, "Device or resource busy")
        return rename(path, target)

    folder = lay_out(tmp_path / "runner", "2.335.0")
    monkeypatch.setattr(installed.Path, "rename", rename)
    with pytest.raises(OSError, match="busy"):
        take_shared(str(cache), platform(), folder)
    assert version_in(folder) == (folder / "externals/node24/bin/node").read_text() == "2.335.0"


def test_versions_are_compared_as_numbers():
    assert is_newer("2.336.0", than="2.99.9")
    for other in ("2.336.0", "2.336.1", "", "nightly"):
        assert not is_newer("2.336.0", than=other)
