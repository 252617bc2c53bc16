"""A sandbox's first process, which runs commands as root on request, and its `sudo`.

bubblewrap turns set-uid bits off, so the real sudo cannot raise itself. Ours passes its command
and its three streams to the first process, which consults sudoers and starts the real one.
That one warns that it cannot write to the audit log, which is the host's, and carries on.
"""

import json
import os
import pwd
import signal
import socket
import struct
import subprocess
import sys
import time

_CONTROL = "/run/sandbox/control"
_SUDO = "/run/sandbox/real/sudo"


def request(address, argv, cwd, env, streams):
    """Return a socket on which the exit status will arrive."""
    link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        link.connect(address)
        socket.send_fds(link, [json.dumps([argv, cwd, env]).encode()], streams)
    except OSError:
        link.close()
        raise
    return link


def _init():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps the orphans too
    signal.signal(signal.SIGUSR2, lambda *_: os._exit(0))  # takes every process along
    signal.signal(signal.SIGUSR1, _shut_down)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    os.umask(0)
    server.bind(_CONTROL)
    os.umask(0o022)
    server.listen()
    print("ready", flush=True)
    while True:
        with server.accept()[0] as link:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                link.send(b"%d" % _serve(link))
                os._exit(0)


def _shut_down(*_):
    """As init does: SIGTERM for all, and a while for them to go."""
    assert os.getpid() == 1, "only as the sandbox's first process does -1 mean its own"
    give_up_at = time.monotonic() + 20
    try:
        os.kill(-1, signal.SIGTERM)
        while time.monotonic() < give_up_at:
            os.kill(-1, 0)
            time.sleep(0.01)
    finally:
        os._exit(0)


def _serve(link):
    message, (stdin, stdout, stderr), _, _ = socket.recv_fds(link, 1 << 18, 3)
    argv, cwd, env = json.loads(message)
    _, uid, _ = struct.unpack("3i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if uid != 0:
        rules = subprocess.run([_SUDO, "-lU", pwd.getpwuid(uid).pw_name], capture_output=True)
        if b"NOPASSWD: ALL" not in rules.stdout:
            os.write(stderr, b"sudo: a password is required\n")
            return 1
    streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
    try:
        status = subprocess.call(argv, cwd=cwd, env=env, start_new_session=True, **streams)
    except OSError as error:
        os.write(stderr, f"{error}\n".encode())
        return 127
    return status if status >= 0 else 128 - status


def _sudo(args):
    with request(
        _CONTROL, [_SUDO, *args], os.path.realpath("."), {**os.environ}, [0, 1, 2]
    ) as link:
        return int(link.recv(16) or 1)


if __name__ == "__main__":
    sys.exit(_sudo(sys.argv[2:]) if sys.argv[1] == "sudo" else _init())
