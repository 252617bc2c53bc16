"""The other side of `forked.py`: it imports Hostler once, then forks a `hostler` for each request.

A request comes on stdin as four descriptors: the standard streams, and a socket. That brings a line
of JSON, and is answered with two lines: the pid, and later the exit code.
"""

import gc
import json
import os
import signal
import socket
import sys

import hostler.app
import hostler.cli
import hostler.providers.ec2.provider
import hostler.stores.dynamodb.store
import hostler.stores.sqlite.wiring


def fork_for_each_request():
    """Return only in a child, with its descriptors."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
    sys.exit()


def fork_and_report(link):
    """Return only in the child, with what was asked."""
    with socket.socket(fileno=link) as caller, caller.makefile() as lines:
        asked = json.loads(lines.readline())
        if pid := os.fork():
            try:
                caller.sendall(b"%d\n" % pid)
                caller.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            finally:
                os._exit(0)
    return asked


def main():
    gc.freeze()
    *streams, link = fork_for_each_request()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    asked = fork_and_report(link)
    os.setsid()
    os.chdir(asked["cwd"])
    os.environ.clear()
    os.environ.update(asked["env"])
    hostler.cli.main(asked["words"], prog_name="hostler")


if __name__ == "__main__":
    main()
