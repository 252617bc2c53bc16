"""The relay as QEMU starts it: a process whose input is the guest's socket."""

import contextlib
import socket
import subprocess
import sys

import pytest

from hostler.agent.drivers.qemu import relay


@pytest.fixture
def mailbox():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield listener


@pytest.fixture
def dial(mailbox, tmp_path):
    command = [sys.executable, "-SP", relay.__file__, str(mailbox.getsockname()[1])]
    with contextlib.ExitStack() as stack:

        def dial():
            guest, end = socket.socketpair()
            with end:
                process = subprocess.Popen(command, stdin=end, stdout=end, stderr=end, cwd=tmp_path)
            stack.enter_context(process)
            stack.callback(process.kill)
            guest.settimeout(60)
            return stack.enter_context(guest), process

        yield dial


def test_an_answer_arrives_after_the_guest_has_finished_asking(dial, mailbox):
    guest, process = dial()
    guest.sendall(b"question")
    guest.shutdown(socket.SHUT_WR)
    with mailbox.accept()[0] as agent, agent.makefile("rb") as asked:
        agent.sendall(asked.read().upper())
    assert (guest.recv(100), process.wait()) == (b"QUESTION", 0)


def test_a_mailbox_that_is_away_is_a_closed_connection(dial, mailbox):
    mailbox.shutdown(socket.SHUT_RDWR)
    assert dial()[0].recv(100) == b""


def test_a_vm_has_only_so_many_relays_at_once(dial, mailbox):
    with contextlib.ExitStack() as stack:
        _, first = dial()
        oldest = stack.enter_context(mailbox.accept()[0])
        for _ in range(relay.MAX_AT_ONCE - 1):
            dial()
            stack.enter_context(mailbox.accept()[0])
        assert dial()[0].recv(100) == b""

        oldest.close()
        first.wait()
        guest, _ = dial()
        stack.enter_context(mailbox.accept()[0]).sendall(b"hello")
        assert guest.recv(100) == b"hello"
