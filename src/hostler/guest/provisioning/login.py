"""The variables that a log-in would give a user.

Where the guest is root, each source overrules those before it:

1. the system's locale;
2. the guest's own variables, which in a container are its image's ENV;
3. /etc/environment;
4. a log-in shell, which reads /etc/profile, /etc/profile.d and the user's own profile.

PATH is merged instead, because Ubuntu's stock /etc/environment and Debian's /etc/profile each
replace it whole, and would drop the folders that an image has added.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from hostler.guest.provisioning.account import Account

# Profiles may print anything, so the variables leave by a descriptor of their own.
SHELL = ("bash", "-c", "exec bash --login -c 'exec /usr/bin/env -0 >&9' 9>&1 &>/dev/null")

_LOCALE_FILES = ("/etc/locale.conf", "/etc/default/locale")
_SHELLS_OWN = ("_", "OLDPWD", "PWD", "SHLVL")
_ASSIGNMENT = re.compile(r"[ \t]*(?:export )?([A-Za-z0-9_]+)=([^#\0]*)")


def before_shell(user: Account) -> dict[str, str]:
    """Return what the log-in shell starts with."""
    env = {"LANG": "C.UTF-8"}
    for name in _LOCALE_FILES:
        env.update(_read_as_pam_env(Path(name)))
    env.update(os.environ)
    listed = _etc_environment(str(user.home), env["PATH"])
    return {**env, **listed, **_merged_path(env, listed), **user.variables()}


def after_shell(before: Mapping[str, str], output: bytes) -> dict[str, str]:
    """Return the variables that `SHELL` has printed."""
    pairs = (os.fsdecode(each).partition("=") for each in output.split(b"\0")[:-1])
    env = {name: value for name, _, value in pairs if name not in _SHELLS_OWN}
    return {**env, **_merged_path(before, env)}


def without_root() -> dict[str, str]:
    """Return the guest's own variables, with those of /etc/environment that it lacks.

    No profile is read, because the user may be Hostler's own, and export its secrets there. For
    the same reason the proxy is left to the configuration.
    """
    env = dict(os.environ)
    listed = _etc_environment(env.get("HOME", ""), env.get("PATH", ""))
    listed = {name: value for name, value in listed.items() if not name.lower().endswith("_proxy")}
    return {**listed, **env, **(_merged_path(listed, env) if "PATH" in listed else {})}


def _etc_environment(home: str, path: str) -> dict[str, str]:
    """Read /etc/environment, and fill in $HOME.

    pam_env expands nothing, but GitHub's VM images write $HOME there for a script to fill in.
    """
    known = {"HOME": home, "PATH": path}
    return {
        name: re.sub(r"\$(\{)?(HOME|PATH)(?(1)\}|\b)", lambda found: known[found[2]], value)
        for name, value in _read_as_pam_env(Path("/etc/environment")).items()
    }


def _read_as_pam_env(path: Path) -> dict[str, str]:
    """Parse as pam_env: a backslash joins lines, # ends one even in quotes, outer quotes go."""
    try:
        text = os.fsdecode(path.read_bytes())
    except (FileNotFoundError, PermissionError):
        return {}
    env = {}
    for line in re.sub(r"(?m)^([^#\n]*)\\[ \t]*\n", r"\1", text).split("\n"):
        if found := _ASSIGNMENT.match(line):
            name, value = found.groups()
            env[name] = re.sub("[\"']$", "", value[1:]) if value.startswith(('"', "'")) else value
    return env


def _merged_path(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Return the new PATH with the old one's missing folders, each ahead of its old successor."""
    folders = _folders(new)
    position = len(folders)
    for folder in reversed(_folders(old)):
        if folder in folders:
            position = folders.index(folder)
        else:
            folders.insert(position, folder)
    return {"PATH": ":".join(folders)}


def _folders(env: Mapping[str, str]) -> list[str]:
    return list(dict.fromkeys(filter(None, env.get("PATH", "").split(":"))))
