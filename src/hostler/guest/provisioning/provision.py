"""Making a stock Linux image fit for a runner. An image that has a thing already is left alone."""

import grp
import os
import re
import resource
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hostler.guest.provisioning.account import Account
from hostler.guest.provisioning.background_updates import stop_background_updates
from hostler.guest.provisioning.environment import CA_VARIABLES, proxy_variables
from hostler.guest.provisioning.packages import Packages, lacking, lacking_docker_plugins
from hostler.guest.provisioning.system import System, write

# The runner needs ICU to start at all, and the commonest actions need the rest.
_RUNNER_NEEDS = ("libicuuc.so", "git", "tar", "gzip")
# Actions unpack tools with unzip and xz, and caches with zstd. Node.js links libatomic from 25 on.
_ACTIONS_WANT = ("curl", "jq", "libatomic.so", "unzip", "xz", "zstd")
# setup-ruby and setup-dotnet install here, whatever the runner's tool cache is.
_HOSTED_CACHE = Path("/opt/hostedtoolcache")
_DOTNET = Path("/usr/share/dotnet")
_TOOL_CACHE_VARIABLES = ("RUNNER_TOOL_CACHE", "RUNNER_TOOLSDIRECTORY", "AGENT_TOOLSDIRECTORY")
_OPEN_FILES = 65536
_TRUST_STORES = {
    "update-ca-certificates": "/usr/local/share/ca-certificates",  # Debian, Ubuntu
    "update-ca-trust": "/etc/pki/ca-trust/source/anchors",  # Amazon Linux, Fedora, RHEL
}


def provision(system: System, packages: Packages) -> Account:
    """Install and set up what the image lacks, and return the runner's user."""
    profile = system.profile
    stop_background_updates(system)
    if profile.ca_pem:  # Trust the CA first, because the package mirror may need it.
        _trust(system, packages)
    packages.need(*_RUNNER_NEEDS, *["sudo"] * profile.sudo, *["dockerd"] * profile.docker)
    user = _make_user(system, packages)
    _install_wanted(system, packages)
    if shutil.which("sudo"):
        _rule_sudo(system, user)
    return user


def open_tool_folders(user: Account, env: Mapping[str, str]) -> None:
    """Let the runner's user install tools where actions put them, and in the tool cache."""
    cache = next(filter(None, map(env.get, _TOOL_CACHE_VARIABLES)), "")
    for folder in filter(Path.is_absolute, {_HOSTED_CACHE, _DOTNET, Path(cache)}):
        with suppress(OSError):  # The folder may be read-only, and only some jobs need it.
            if not folder.exists():
                user.make_folder(folder)
                user.take(folder)
            elif folder != _DOTNET and not folder.is_mount():
                _open_cache(user, folder)


def _open_cache(user: Account, cache: Path) -> None:
    """Let the user add tools to the cache.

    No link is followed, because the cache may lie in a mount that other machines' jobs write to.
    """
    for folder, subfolders, _, descriptor in os.fwalk(cache):
        if not os.fstat(descriptor).st_mode & stat.S_IWOTH:
            os.fchown(descriptor, user.uid, user.gid)
        # A new tool goes in TOOL/VERSION/ARCH, so stop here. What lies deeper may be many
        # gigabytes.
        if Path(folder).parent.parent == cache:
            subfolders.clear()


def raise_file_limit() -> None:
    """Raise the limit on open files for our children, since builds outgrow a service's 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for new_hard in (hard, max(hard, _OPEN_FILES)):
        with suppress(ValueError, OSError):  # a container may not raise its hard limit
            limits = max(soft, min(new_hard, _OPEN_FILES)), new_hard
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def _install_wanted(system: System, packages: Packages) -> None:
    profile = system.profile
    scripts_use_sudo = re.search(
        r"\bsudo\b", f"{profile.pre_runner_script} {profile.cleanup_script}"
    )
    programs = lacking(["sudo"] if scripts_use_sudo else [])
    plugins = lacking_docker_plugins() if profile.docker else []
    # A container starts in a second, so it goes to the mirror for the optional tools only if it
    # must go there anyway.
    if system.is_vm or packages.installed or programs or plugins:
        programs += lacking(_ACTIONS_WANT)
    packages.want(programs, plugins)


def _trust(system: System, packages: Packages) -> None:
    if not any(map(shutil.which, _TRUST_STORES)):
        packages.need("update-ca-certificates")
    tool = next(filter(shutil.which, _TRUST_STORES), "update-ca-certificates")
    # Debian's tool wants one certificate in each file.
    pattern = r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----"
    for number, certificate in enumerate(re.findall(pattern, system.profile.ca_pem), 1):
        write(Path(_TRUST_STORES[tool], f"hostler-{number}.crt"), certificate + "\n")
    system.must("trust the authority", "check network.ca_file", tool)


def _make_user(system: System, packages: Packages) -> Account:
    name = system.profile.user
    with suppress(KeyError):
        return Account.named(name)
    packages.need("useradd")
    aim, mend = f"make the user {name!r}", "change the pool's user, or add it to the image"
    options = ["--create-home", "--shell", "/bin/bash"]
    # useradd will not make a group that exists, as Ubuntu's "admin" does. Joining it could give
    # jobs rights that the pool did not ask for.
    with suppress(KeyError):
        grp.getgrnam(name)
        options.append("--no-user-group")
    system.must(aim, mend, "useradd", *options, "--", name)
    return Account.named(name)


def _rule_sudo(system: System, user: Account) -> None:
    """Grant sudo, or revoke what the image granted. The last rule wins, hence the file's name."""
    who = f"#{user.uid}"  # a name would need quoting
    rules = f"{who} ALL=(ALL:ALL) {'NOPASSWD: ALL' if system.profile.sudo else '!ALL'}\n"
    # The pool's scripts run as root and may use sudo too, but GitHub's runner image has no rule for
    # root.
    rules += "root ALL=(ALL:ALL) NOPASSWD: ALL\n"
    kept = [*proxy_variables(system.profile), *(CA_VARIABLES if system.profile.ca_pem else ())]
    if kept:
        rules += f'Defaults:root,{who} env_keep += "{" ".join(kept)}"\n'
    write(Path("/etc/sudoers.d/zz-hostler"), rules, 0o440)

    # In GitHub's runner image, /etc/sudoers includes no folder of rules.
    main = Path("/etc/sudoers")
    text = main.read_text("utf-8") if main.exists() else ""
    if not re.search(r"^[#@]includedir\s+/etc/sudoers\.d", text, re.MULTILINE):
        write(main, f"{text}\n#includedir /etc/sudoers.d\n", 0o440)
