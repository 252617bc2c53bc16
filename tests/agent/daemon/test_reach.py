"""The real guest and the real mailbox, over a Unix socket and over TLS."""

import asyncio
import contextlib
import dataclasses

import pytest

from hostler.agent.daemon import mailbox_server
from hostler.agent.daemon.mailbox import Mailbox
from hostler.agent.daemon.runner_cache import RunnerCache
from hostler.agent.drivers.port import SOCKET, Reach
from hostler.agent.drivers.process.driver import ProcessDriver
from hostler.agent.link import certificates
from hostler.core.model.settings import Network
from hostler.guest.mail.mailbox import AgentMailbox, MailboxAway
from hostler.guest.protocol import Report, Signal
from tests.agent.rig import hear, start
from tests.agent.test_local import agent


@pytest.mark.parametrize("reach", [Reach.SOCKET, Reach.NETWORK])
async def test_a_guest_finds_a_restarted_agent_with_a_deep_state_folder(
    tmp_path, processes, monkeypatch, reach
):
    deep = tmp_path / ("deep" * 30)
    sockets = deep / "state/agent/process" / SOCKET
    (mounted := tmp_path / "m").symlink_to(sockets.parent)
    localise = ProcessDriver.localise

    def as_in_a_container(self, settings):
        inside = settings.mailbox_socket and f"../../../../../../../m/{sockets.name}"
        return dataclasses.replace(localise(self, settings), mailbox_socket=inside)

    monkeypatch.setattr(ProcessDriver, "reach", reach)
    monkeypatch.setattr(ProcessDriver, "localise", as_in_a_container)
    async with agent(deep) as provider:
        instance = await start(provider, "a")
        await hear(provider, lambda report: report.signal is Signal.UD_OK)
    if reach is Reach.SOCKET:
        (mounted / "witness").touch()
    async with agent(deep) as provider:
        await hear(provider, lambda report: report.signal is Signal.UD_OK)
        await provider.end(instance)
    assert (mounted / "witness").exists() == (reach is Reach.SOCKET)


@contextlib.asynccontextmanager
async def tls_mailbox(folder):
    endpoint = await mailbox_server.bind(folder, Reach.NETWORK, folder / SOCKET)
    endpoint.mailboxes.add("a", box := Mailbox(b"", lambda: None))
    async with mailbox_server.serving(endpoint, RunnerCache(folder / "runners", Network())):
        yield endpoint.mailboxes, box


async def test_a_guest_tells_nothing_to_a_server_with_another_certificate(tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    other = certificates.ensure(tmp_path / "other")[0].read_text()
    async with tls_mailbox(tmp_path) as (mailboxes, box):

        async def report(cert_pem):
            mailbox = AgentMailbox(mailboxes.url("a"), mailboxes.token("a"), "", cert_pem)
            await asyncio.to_thread(mailbox.put_report, Report(seq=1))

        with pytest.raises(MailboxAway, match="not the agent's"):
            await report(other)
        assert box.report is None
        await report(mailboxes.cert_pem)
        assert box.report["seq"] == 1
