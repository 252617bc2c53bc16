"""Installing what an image lacks, from its distribution's own packages.

What a machine *needs* is tried for a bounded time, and then fails the boot. What is only
*wanted* gets one try, which ends within seconds where no mirror is in reach.
"""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hostler.guest.logs import last_lines, log
from hostler.guest.provisioning.system import System
from hostler.guest.steps import failure


class Package(NamedTuple):
    apt: str  # apt-get takes a pattern too
    dnf: str


# Packages are keyed by the program or library that each one brings.
_PACKAGES = {
    "libicuuc.so": Package("^libicu[0-9]+$", "libicu"),
    "libatomic.so": Package("libatomic1", "libatomic"),
    "useradd": Package("passwd", "shadow-utils"),
    "update-ca-certificates": Package("ca-certificates", "ca-certificates"),
    "dockerd": Package("^docker([.]io|-cli)$", "docker"),  # Debian 13 splits the client off.
    "xz": Package("xz-utils", "xz"),
}
# Where Docker's client looks for plug-ins, in its order of preference.
_PLUGIN_FOLDERS = [
    Path(prefix, "docker/cli-plugins")
    for prefix in ("/usr/local/lib", "/usr/local/libexec", "/usr/lib", "/usr/libexec")
]

_APT = ("apt-get", "-qy", "-o", "DPkg::Lock::Timeout=60", "-o", "Acquire::Retries=2")
_APT_INSTALL = (*_APT, "install", "--no-install-recommends")
_FAIL_FAST = ("env", "LC_ALL=C", "RES_OPTIONS=timeout:1 attempts:1")
_FAIL_FAST_APT = (*_FAIL_FAST, *_APT, "-o", "Acquire::Retries=0", "-o", "Acquire::http::Timeout=2")
_FAIL_FAST_DNF_OPTIONS = ("--setopt=timeout=2", "--setopt=retries=1")


class Packages:
    def __init__(self, system: System) -> None:
        self._system = system
        self._manager = next(filter(shutil.which, ("apt-get", "dnf", "yum")), "")
        self._index_is_fresh = False
        self.installed: set[str] = set()  # what this boot has had to install

    def need(self, *programs: str) -> None:
        """Install what is missing of these programs and libraries, or fail."""
        if not (missing := lacking(programs)):
            return
        aim = f"could not install {', '.join(missing)}"
        if not self._manager:
            raise failure(f"{aim}, for there is no apt-get, dnf or yum; add that to the image")
        # A fresh machine's own updates hold locks that not every command waits for.
        for _ in self._system.tries():
            if self._manager == "apt-get" and not self._index_is_fresh:
                # The update's result is ignored, because one dead repository fails an update that
                # is otherwise good enough.
                self._system.attempt([*_APT, "update"])
            problem = self._install(self._names(missing))
            self._index_is_fresh = not problem
            if not problem:
                self.installed.update(missing)
                return
        mend = "let the machine reach its package mirror, or add that to the image"
        raise failure(f"{aim}; {mend}. {problem}")

    def want(self, programs: list[str], plugins: list[str]) -> None:
        """Install these programs and these packages of Docker's plug-ins, or log why not."""
        if not (programs or plugins):
            return
        self._index_is_fresh = self._index_is_fresh or self._reaches_mirror()
        if not self._index_is_fresh:
            _do_without([*programs, *plugins], "no package mirror is in reach")
            return
        if programs:
            _do_without(programs, self._install(self._names(programs)))
        if plugins:
            add = self._install if "dockerd" in self.installed else self._unpack_plugins
            _do_without(plugins, add(plugins))

    def _names(self, programs: list[str]) -> list[str]:
        packages = [_PACKAGES.get(each, Package(each, each)) for each in programs]
        return [each.apt if self._manager == "apt-get" else each.dnf for each in packages]

    def _install(self, names: list[str]) -> str:
        command = _APT_INSTALL if self._manager == "apt-get" else (self._manager, "install", "-y")
        return self._system.attempt([*command, *names])

    def _reaches_mirror(self) -> bool:
        """Fetch the index, but give up on a server after two seconds of silence."""
        if not self._manager:
            return False
        if self._manager != "apt-get":
            argv = [*_FAIL_FAST, self._manager, *_FAIL_FAST_DNF_OPTIONS, "makecache"]
            return not self._system.attempt(argv)
        # Read the output, because apt exits 0 even when an update reaches no server at all.
        output = self._system.home / "apt-update.log"
        self._system.attempt([*_FAIL_FAST_APT, "update"], output=output)
        results = set(re.findall(r"(?m)^(Get|Hit|Err):\d+ https?:", last_lines(output)))
        reached = bool(results - {"Err"})
        if reached and "Err" in results:  # The mirror may only be slow.
            self._system.attempt([*_APT, "update"])
        return reached

    def _unpack_plugins(self, names: list[str]) -> str:
        """Take only the plug-ins, for their packages' dependencies could replace this Docker."""
        unpack = 'for deb in *.deb; do dpkg-deb --extract "$deb" . || exit; done'
        with tempfile.TemporaryDirectory(dir=self._system.home) as folder:
            for argv in ([*_APT, "download", *names], ["sh", "-c", unpack]):
                if problem := self._system.attempt(["env", f"--chdir={folder}", *argv]):
                    return problem
            _PLUGIN_FOLDERS[0].mkdir(parents=True, exist_ok=True)
            for plugin in Path(folder).glob("usr/*/docker/cli-plugins/docker-*"):
                shutil.copy(plugin, _PLUGIN_FOLDERS[0])
        return ""


def lacking(programs: Iterable[str]) -> list[str]:
    return [each for each in programs if not _has(each)]


def lacking_docker_plugins() -> list[str]:
    """Return the packages of the plug-ins that are missing, where the distribution has them."""
    return [
        package
        for plugin, package in _plugin_packages().items()
        if not any((folder / f"docker-{plugin}").exists() for folder in _PLUGIN_FOLDERS)
    ]


def _plugin_packages() -> dict[str, str]:
    """Return this distribution's packages of Docker's plug-ins.

    Debian 12 has neither plug-in. Amazon Linux has buildx in its package `docker`, and no Compose.
    """
    path = Path("/etc/os-release")
    text = path.read_text("utf-8") if path.exists() else ""
    release = dict(re.findall(r'(?m)^(\w+)="?([^"\n]*)', text))
    if "ubuntu" in (release.get("ID"), *release.get("ID_LIKE", "").split()):
        return {"buildx": "docker-buildx", "compose": "docker-compose-v2"}
    if release.get("ID") == "debian" and release.get("VERSION_ID") not in ("11", "12"):
        return {"buildx": "docker-buildx", "compose": "docker-compose"}
    return {}


def _has(program: str) -> bool:
    if not program.endswith(".so"):
        return shutil.which(program) is not None
    if not shutil.which("ldconfig"):
        return False
    libraries = subprocess.run(["ldconfig", "-p"], capture_output=True, timeout=30).stdout
    return program.encode() in libraries


def _do_without(wanted: list[str], problem: str) -> None:
    if problem:
        log(f"jobs will have to do without {', '.join(wanted)}: {problem}")
