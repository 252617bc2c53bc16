"""Making a stock Linux image fit for a runner. An image that has a thing already is left alone."""

import re
import resource
import shutil
from contextlib import suppress
from pathlib import Path

from hostler.guest.account import Account
from hostler.guest.docker import start_docker
from hostler.guest.environment import CA_VARIABLES, proxy_variables
from hostler.guest.system import System, write

# The runner needs ICU to start at all, and the commonest actions need the rest.
_RUNNER_NEEDS = ("libicuuc.so", "git", "tar", "gzip")
_OPEN_FILES = 65536
_TRUST_STORES = {
    "update-ca-certificates": "/usr/local/share/ca-certificates",  # Debian, Ubuntu
    "update-ca-trust": "/etc/pki/ca-trust/source/anchors",  # Amazon Linux, Fedora, RHEL
}


def furnish(system: System) -> Account:
    """Return the runner's user."""
    profile = system.profile
    _raise_file_limit()
    if profile.ca_pem:  # first, for the package mirror may be behind it
        _trust(system)
    system.install(*_RUNNER_NEEDS, *["sudo"] * profile.sudo, *["dockerd"] * profile.docker)
    user = _make_user(system)
    if user.uid != 0 and shutil.which("sudo"):
        _rule_sudo(system, user)
    if profile.docker:
        start_docker(system, user)
    return user


def revive(system: System) -> Account:
    """On a furnished machine, do again only what a shutdown undoes."""
    _raise_file_limit()
    user = Account.named(system.profile.user)
    if system.profile.docker:
        start_docker(system, user)
    return user


def _raise_file_limit() -> None:
    """Builds outgrow the 1,024 that a service starts with. Our children inherit this."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for ceiling in (hard, max(hard, _OPEN_FILES)):
        with suppress(ValueError, OSError):  # a container may not raise its hard limit
            limits = max(soft, min(ceiling, _OPEN_FILES)), ceiling
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def _trust(system: System) -> None:
    if not any(map(shutil.which, _TRUST_STORES)):
        system.install("update-ca-certificates")
    tool = next(filter(shutil.which, _TRUST_STORES), "update-ca-certificates")
    # Debian's tool wants one certificate in each file.
    pattern = r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----"
    for number, certificate in enumerate(re.findall(pattern, system.profile.ca_pem), 1):
        write(Path(_TRUST_STORES[tool], f"hostler-{number}.crt"), certificate + "\n")
    system.must("trust the authority", "check network.ca_file", tool)


def _make_user(system: System) -> Account:
    name = system.profile.user
    with suppress(KeyError):
        return Account.named(name)
    system.install("useradd")
    aim, mend = f"make the user {name!r}", "change the pool's user, or add it to the image"
    system.must(aim, mend, "useradd", "--create-home", "--shell", "/bin/bash", "--", name)
    return Account.named(name)


def _rule_sudo(system: System, user: Account) -> None:
    """Grant it, or take away what the image granted. The last rule wins, hence the file's name."""
    who = f"#{user.uid}"  # a name would need quoting
    rules = f"{who} ALL=(ALL:ALL) {'NOPASSWD: ALL' if system.profile.sudo else '!ALL'}\n"
    kept = [*proxy_variables(system.profile), *(CA_VARIABLES if system.profile.ca_pem else ())]
    if kept:
        rules += f'Defaults:{who} env_keep += "{" ".join(kept)}"\n'
    write(Path("/etc/sudoers.d/zz-hostler"), rules, 0o440)

    # GitHub's runner image has rules that read no folder.
    main = Path("/etc/sudoers")
    text = main.read_text("utf-8") if main.exists() else ""
    if not re.search(r"^[#@]includedir\s+/etc/sudoers\.d", text, re.MULTILINE):
        write(main, f"{text}\n#includedir /etc/sudoers.d\n", 0o440)
