"""The insides of the stand-in's VMs, after cirruslabs' macOS and Linux image templates.

Its "macOS" is Linux too, less `poweroff` and `setsid`, with stand-ins for `launchctl`, `route`,
`shutdown` and `codesign`. So it shows that the steps fit together, and nothing about how Apple's
own programs behave.
"""

import os
import shutil

from tests.support.machines.sandbox import Sandbox

# The host, as a VM sees it. It stands for an address on the local network.
GATEWAY = "127.0.0.2"

# That of data/tart-guest-agent.plist, which lacks /sbin.
_MACOS_EXEC_PATH = "/bin:/usr/bin:/usr/sbin:/usr/local/bin:/opt/homebrew/bin"

# The first question about the route comes before DHCP has answered.
_LEASED = "[ -e /tmp/leased ] || { touch /tmp/leased; exit 0; }\n"

_LAUNCHCTL = """#!/usr/bin/env python3
import os, plistlib, subprocess, sys
verb, domain, *rest = sys.argv[1:]
if domain != f"gui/{os.getuid()}" or not os.path.exists("/run/logged-in"):
    print("Could not find domain for", domain, file=sys.stderr)
    sys.exit(112)
if verb == "bootstrap":
    job = plistlib.load(open(rest[0], "rb"))
    try:
        open(f"/tmp/loaded-{job['Label']}", "x").close()
    except OSError:
        print("Bootstrap failed: 5: Input/output error", file=sys.stderr)
        sys.exit(5)
    env = {"HOME": "/home/admin", "USER": "admin", "SHELL": "/bin/bash"}
    env["PATH"] = "/usr/bin:/bin:/usr/sbin:/sbin"
    env["PYTHONPATH"] = "/opt/privacy"
    env["SECURITYSESSIONID"] = "new" if job.get("SessionCreate") else "gui"
    if job.get("RunAtLoad"):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.Popen(job["ProgramArguments"], env=env, start_new_session=True, **quiet)
"""
_CODESIGN = '[ "$SECURITYSESSIONID" = gui ] || { echo errSecInternalComponent >&2; exit 1; }'

# From macOS 15, a launch agent reaches the local network only with the user's consent, and root
# needs none. Consent is for one program, so here Tart's guest agent has it and no other does.
_PRIVACY = f"""
import errno, os, runpy, sys
runpy.run_path("/run/sandbox/guard/sitecustomize.py")

def refuse(event, args):
    if event == "socket.connect" and args[1][0] == {GATEWAY!r} and os.geteuid() != 0:
        raise OSError(errno.EHOSTUNREACH, "No route to host")

sys.addaudithook(refuse)
"""

_ZPROFILE = """\
export LANG=en_US.UTF-8
export PATH=/opt/homebrew/bin:/usr/local/bin:$PATH
export HOMEBREW_NO_AUTO_UPDATE=1
"""


class Guest(Sandbox):
    def __init__(self, folder, config):
        super().__init__(folder)
        self._add_admin(config.get("files", {}))
        self.exec_env = {**self.env, "HOME": "/home/admin"}

    def _add_admin(self, files):
        accounts = {"passwd": "x:501:100::/home/admin:/bin/bash", "shadow": "*:20000:0:99999:7:::"}
        for name, line in accounts.items():
            with self.path(f"/etc/{name}").open("a") as file:
                file.write(f"admin:{line}\n")
        self.write("/etc/sudoers.d/admin", "admin ALL=(ALL) NOPASSWD: ALL\n", 0o440)
        (home := self.path("/home/admin")).mkdir()
        for inside, source in files.items():
            shutil.copytree(source, self.path(inside))
        for path in (home, *home.rglob("*")):
            os.chown(path, 501, 100)


class Linux(Guest):
    def __init__(self, folder, config):
        super().__init__(folder, config)
        self.add_program("ip", f"{_LEASED}echo default via {GATEWAY} dev enp0s1 proto dhcp")


class MacOs(Guest):
    def __init__(self, folder, config):
        super().__init__(folder, config)
        self.exec_env["PATH"] = _MACOS_EXEC_PATH
        for name in ("poweroff", "setsid", "systemctl", "ip", "route"):
            self.remove_program(name)
        route = rf"printf '   route to: default\n    gateway: {GATEWAY}\n'"
        self.write("/sbin/route", f"#!/bin/sh\n{_LEASED}{route}\n", 0o755)
        self.add_program("codesign", _CODESIGN)
        self.write("/usr/local/bin/launchctl", _LAUNCHCTL, 0o755)
        self.write("/opt/privacy/sitecustomize.py", _PRIVACY)
        self.write("/opt/homebrew/bin/brew", "#!/bin/sh\necho Homebrew\n", 0o755)
        self.write("/home/admin/.zprofile", _ZPROFILE + config.get("zprofile", ""))
        self.path("/home/admin/.profile").symlink_to(".zprofile")
        if config.get("logged_in", True):
            self.write("/run/logged-in", "")

    def _file_system(self):
        """Give it an /sbin of its own, where this machine may have a link to /usr/sbin."""
        args = super()._file_system()
        last = max(at for at, word in enumerate(args) if str(word) == "/sbin")
        args[last - 2 : last] = ["--ro-bind", self.path("/sbin")]
        return args
