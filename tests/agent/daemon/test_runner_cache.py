"""A host's one download of each release, and the guests that take it through their mailboxes."""

import asyncio
import contextlib
import dataclasses
import threading

import msgspec
import pytest
import trustme

from hostler.agent.daemon import mailbox_server, runner_cache
from hostler.agent.daemon.mailbox import Mailbox
from hostler.agent.daemon.runner_cache import RunnerCache
from hostler.agent.drivers.port import SOCKET, Reach
from hostler.core.backoff import Exponential
from hostler.core.model.secret import Secret
from hostler.core.model.settings import Network
from hostler.guest.mail.mailbox import AgentMailbox, MailboxAway
from hostler.guest.protocol import HostRunner, Orders, RunnerOrder
from hostler.guest.runner import installer
from hostler.guest.runner.download import Refused
from hostler.guest.runner.installed import version_in
from hostler.guest.runner.installer import Installer
from tests.guest.mail.server import Server
from tests.guest.runner.test_download import offer, tar, tls_for
from tests.guest.runner.test_updating import archive_of, lay_out
from tests.support.waiting import until

pytestmark = pytest.mark.system

PLATFORM = "linux-x64"


class Releases:
    """GitHub's downloads, by version."""

    def __init__(self):
        self.archives = {}
        self.status = 200
        self.open = threading.Event()
        self.open.set()
        self.server = Server(self.answer)

    def answer(self, request):
        self.open.wait(100)
        return self.status, self.archives[request.path.split("/")[-2]]

    def named(self, version, archive=None, url=""):
        archive = self.archives.setdefault(version, archive or archive_of(version))
        download = offer(f"{url or self.server.url}/{version}", archive, "download-token")
        return dataclasses.replace(download, version=version, platform=PLATFORM)

    @property
    def count(self):
        return len(self.server.requests)


@pytest.fixture
def github():
    releases = Releases()
    yield releases
    releases.open.set()
    releases.server.close()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "runners"


@contextlib.asynccontextmanager
async def open_cache(folder, *adopted, unpack=True, **network):
    cache = RunnerCache(folder, Network(**network), unpack=unpack)
    for machine in adopted:
        cache.admit(machine)
    async with cache.running():
        yield cache


def kept(folder):
    return sorted(version_in(each) for each in folder.glob("release-*/files"))


async def test_many_machines_share_one_download_which_outlasts_the_agent(github, folder):
    named = github.named("2.336.0")
    async with open_cache(folder) as cache:
        answers = await asyncio.gather(*(cache.offer(PLATFORM, named, 100) for _ in range(20)))
    async with open_cache(folder) as cache:
        answers += [await cache.offer(PLATFORM, each, 0) for each in (named, github.named("2.1.0"))]
        assert await cache.offer("linux-arm64", None, 0) == HostRunner()
    assert (set(answers), github.count) == ({HostRunner(named.sha256, "2.336.0")}, 1)
    assert github.server.requests[0].headers["Authorization"] == "Bearer download-token"
    unpacked = (folder / PLATFORM / "files").rglob("*")
    modes = {(each.is_dir(), each.stat().st_mode & 0o777) for each in unpacked}
    assert modes == {(True, 0o755), (False, 0o555)}


async def test_the_download_trusts_the_hosts_authority_and_takes_its_proxy(github, folder):
    authority = trustme.CA()
    secure = Server(github.answer, tls_for(authority))
    ca_pem, proxy = authority.cert_pem.bytes().decode(), Secret(github.server.url)
    async with open_cache(folder, proxy=proxy) as cache:
        await cache.offer(PLATFORM, github.named("2.335.0", url="http://127.0.0.1:9"), 100)
    async with open_cache(folder, proxy=proxy, no_proxy=("127.0.0.0/8",), ca_pem=ca_pem) as cache:
        held = await cache.offer(PLATFORM, github.named("2.336.0", url=secure.url), 100)
    secure.close()
    assert held.version == "2.336.0"
    assert [each.path for each in github.server.requests] == [
        "http://127.0.0.1:9/2.335.0/runner.tar.gz"
    ]


@pytest.mark.parametrize(
    "fault", ["answered 404", "its SHA-256 is", "holds no bin/Runner.Listener"]
)
async def test_a_failed_download_leaves_the_last_good_one_and_is_not_repeated_at_once(
    github, folder, fault
):
    async with open_cache(folder) as cache:
        await cache.offer(PLATFORM, github.named("2.335.0"), 100)
        named = github.named("2.336.0", tar(("README", "")) if "holds" in fault else None)
        if "SHA" in fault:
            github.archives["2.336.0"] += b"x"
        github.status = 404 if "404" in fault else 200
        for _ in range(3):
            held = await cache.offer(PLATFORM, named, 100)
            assert (held.version, held.pending, fault in held.problem) == ("2.335.0", False, True)
        assert github.count == 2
        await until(lambda: len(list(folder.glob("release-*"))) == 1)


async def test_no_machine_waits_for_a_retry(github, folder, monkeypatch):
    monkeypatch.setattr(runner_cache, "RETRY", Exponential(0, 0))
    named, github.status = github.named("2.336.0"), 404
    async with open_cache(folder) as cache:
        await cache.offer(PLATFORM, named, 100)
        github.status = 200
        github.open.clear()
        assert not (await cache.offer(PLATFORM, named, 100)).pending
        github.open.set()
        await until(lambda: (folder / PLATFORM).exists())


async def test_a_replaced_release_stays_until_the_machines_that_may_use_it_have_ended(
    github, folder
):
    async with open_cache(folder, "early") as cache:
        for version in ("2.335.0", "2.336.0"):
            await cache.offer(PLATFORM, github.named(version), 100)
    async with open_cache(folder, "early") as cache:
        cache.admit("late")
        await cache.offer(PLATFORM, github.named("2.337.0"), 100)
        assert kept(folder) == ["2.335.0", "2.336.0", "2.337.0"]
        cache.dismiss("early")
        await until(lambda: kept(folder) == ["2.336.0", "2.337.0"])
        cache.dismiss("late")
        await until(lambda: kept(folder) == ["2.337.0"])


async def test_files_that_a_job_has_changed_are_downloaded_again(github, folder):
    named, node = github.named("2.336.0"), folder / PLATFORM / "files/externals/node24/bin/node"
    async with open_cache(folder, "careless") as cache:
        await cache.offer(PLATFORM, named, 100)
        node.chmod(0o755)
        node.write_text("damaged")
        cache.dismiss("careless")
        await until(lambda: not kept(folder))
        await cache.offer(PLATFORM, named, 100)
    assert node.read_text() == "2.336.0"


class Host:
    """An agent's mailboxes as VMs reach them: over TLS, with no folder in common."""

    def __init__(self, folder, mailboxes):
        self._folder = folder
        self._mailboxes = mailboxes

    def mailbox(self, name, download=None):
        boxes = self._mailboxes
        boxes.add(name, box := Mailbox(b"", lambda: None))
        box.put_report(msgspec.json.encode({"seq": 1, "platform": PLATFORM}))
        # The second orders leave the runner out, as they do once the guest has taken it.
        for orders in (Orders(1, 9, RunnerOrder("r", download=download)), Orders(2, 9)):
            box.put_orders(orders.seq, msgspec.to_builtins(orders))
        return AgentMailbox(boxes.url(name), boxes.token(name), "", boxes.cert_pem)

    async def machine(self, name, download, image=""):
        """Return the version that a machine ends up with."""
        (folder := self._folder / name).mkdir()
        if image:
            lay_out(folder, image)
        install = Installer(folder, PLATFORM, cache="", spare_s=100).install
        with contextlib.suppress(Refused):
            await asyncio.to_thread(install, download, self.mailbox(name, download))
        return version_in(folder)


@pytest.fixture
async def host(tmp_path, folder):
    endpoint = await mailbox_server.bind(tmp_path, Reach.NETWORK, tmp_path / SOCKET)
    async with open_cache(folder, unpack=False) as cache, mailbox_server.serving(endpoint, cache):
        yield Host(tmp_path, endpoint.mailboxes)


async def test_vms_get_the_archive_from_their_host(host, github):
    named = github.named("2.336.0")
    images = {"a": "", "b": "2.335.0", "c": "2.335.0"}
    versions = await asyncio.gather(*(host.machine(n, named, images[n]) for n in images))
    assert (versions, github.count) == (["2.336.0"] * 3, 1)


async def test_a_vm_with_no_runner_falls_back_on_its_hosts_last(host, github, monkeypatch):
    await host.machine("a", github.named("2.335.0"))
    assert await host.machine("with-no-release-named", None) == "2.335.0"
    github.status = 404
    assert await host.machine("failed", github.named("2.336.0")) == "2.335.0"
    assert await host.machine("newer", github.named("2.336.0"), image="2.335.1") == "2.335.1"
    monkeypatch.setattr(installer, "HOST_WAIT_S", 0.1)
    github.open.clear()
    assert await host.machine("slow", github.named("2.337.0")) == "2.335.0"


async def test_a_machine_downloads_for_itself_what_its_host_could_not(host, github):
    statuses = iter([403, 200])
    github.server.answer = lambda _: (next(statuses), github.archives["2.336.0"])
    assert await host.machine("a", github.named("2.336.0"), image="2.335.0") == "2.336.0"


async def test_a_guest_gets_only_an_archive_that_the_host_has(host, github):
    def fetch(name):
        with mailbox.host_archive(name):
            pass

    mailbox = host.mailbox("a")
    assert await asyncio.to_thread(mailbox.host_runner, 1) == HostRunner()
    with pytest.raises(MailboxAway, match="404"):
        await asyncio.to_thread(fetch, github.named("2.336.0").sha256)
    assert github.count == 0
