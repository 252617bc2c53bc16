"""The `agent` commands, as typed on a host."""

import asyncio
import os
import pty
import sys
import termios

import pytest
from click.testing import CliRunner

from hostler.agent.link.joining import Address, Token
from hostler.cli.operate.agent import agent


@pytest.fixture
def host_file(tmp_path):
    (path := tmp_path / "host.toml").write_text(
        '[agent]\ndriver = "process"\nprocess.expose_secrets = true\n'
    )
    return str(path)


@pytest.mark.parametrize("words", ["list", "token", "drain a", "revoke a"])
def test_the_coordinators_commands_say_where_to_run_them(host_file, words):
    result = CliRunner().invoke(agent, [*words.split(), "--config", host_file])
    assert "Run this command on the coordinator" in str(result.exception)


async def test_join_asks_at_a_terminal_and_takes_a_token_longer_than_its_lines(host_file):
    # Plain HTTP is refused once the token has been read, and before anything is sent.
    token = Token(Address("http://ci.example.com"), os.urandom(6000).hex()).encode()
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "wb") as keyboard, os.fdopen(theirs, "rb") as terminal:
        before = termios.tcgetattr(terminal)
        command = [sys.executable, "-m", "hostler", "agent", "join", "-", "--config", host_file]
        joining = await asyncio.create_subprocess_exec(
            *command, stdin=terminal, stderr=asyncio.subprocess.PIPE
        )
        await joining.stderr.readuntil(b"press Enter: ")
        await asyncio.to_thread(keyboard.write, f"{token}\r".encode())
        await asyncio.to_thread(keyboard.flush)
        assert b"--allow-http" in (await joining.communicate())[1]
        assert termios.tcgetattr(terminal) == before
