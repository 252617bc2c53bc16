"""A VM's way to its agent, and what the host's network needs for that."""

import asyncio
import contextlib
import ipaddress
import plistlib
import re
import shlex
import shutil
import stat
import subprocess
from importlib import resources
from pathlib import Path

import structlog
from yarl import URL

from hostler.agent.drivers import handover
from hostler.agent.drivers.handover import Shell
from hostler.core.model.errors import Refused, Unavailable

DHCP_SETTINGS = Path(
    "/Library/Preferences/SystemConfiguration/com.apple.InternetSharing.default.plist"
)
MAX_LEASE_S = 3600
SUDO_S = 10

_SHORTEN_LEASES = (
    f"set agent.tart.softnet, or run `sudo defaults write {DHCP_SETTINGS} bootpd -dict "
    "DHCPLeaseTimeSecs -int 600`"
)

log = structlog.get_logger()


async def find_gateway(shell: Shell, *, macos: bool) -> str:
    """Return the host's address, as a VM sees it."""

    async def ask() -> str:
        route = await shell("route -n get default" if macos else "ip -4 route show default")
        found = re.search(r"(?:gateway:|via) (\S+)", route)
        try:
            return str(ipaddress.IPv4Address(found[1] if found else ""))
        except ValueError:
            raise Unavailable(
                "it has no default route. If the host's leases have run out, remove "
                f"/var/db/dhcpd_leases, and {_SHORTEN_LEASES}"
            ) from None

    return await handover.retrying(ask, handover.STEP_S, "the VM got no address by DHCP")


async def start_relay(shell: Shell, mailbox: URL) -> URL:
    """Start `relay` in a macOS VM, and return the mailbox's URL by way of it."""
    program = await asyncio.to_thread(resources.files(__package__).joinpath("relay.py").read_text)
    python = shlex.join(["sudo", "-n", "python3", "-", str(mailbox.host), str(mailbox.port)])

    async def start() -> URL:
        port = await shell(f"printf %s {shlex.quote(program)} | {python}")
        try:
            return mailbox.with_host("127.0.0.1").with_port(int(port))
        except ValueError:
            raise Unavailable(f"it printed {port!r:.100} in place of its port") from None

    failure = "the VM, which needs python3, did not start its relay to the agent"
    return await handover.retrying(start, handover.STEP_S, failure)


def check_softnet() -> None:
    """Check that Softnet can become root. Tart arranges that only on a terminal. This blocks."""
    if (found := shutil.which("softnet")) is None:
        raise Refused(
            "agent.tart.softnet is set, but softnet is not on the agent's PATH: "
            "run `brew install cirruslabs/cli/softnet`"
        )
    program = Path(found).resolve()
    info = program.stat()
    if info.st_uid == 0 and info.st_mode & stat.S_ISUID:
        return
    # Without the set-uid bit, it starts itself again through sudo.
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["sudo", "-n", str(program), "--help"]
        subprocess.run(command, input=b"", capture_output=True, timeout=SUDO_S, check=True)
        return
    path = shlex.quote(str(program))
    raise Refused(
        f"softnet needs root: run `sudo chown root {path} && sudo chmod u+s {path}`, and again "
        "after each upgrade of it"
    )


def check_leases() -> None:
    """Warn of long DHCP leases. This blocks.

    Without Softnet, each VM holds one of 253 addresses, for a day by default.
    """
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if plistlib.loads(DHCP_SETTINGS.read_bytes())["bootpd"]["DHCPLeaseTimeSecs"] <= MAX_LEASE_S:
            return
    log.warning("DHCP leases may run out, at about 253 VMs a day", mend=_SHORTEN_LEASES)
