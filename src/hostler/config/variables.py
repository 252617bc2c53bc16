"""`${NAME}` in a string is replaced from the environment, once; `$${` is a literal `${`.

A script shares that syntax with its shell. What can only be meant for the shell is left to it: any
form but a plain name, and the names that describe the machine that the script runs on.
"""

import re
from collections.abc import Collection, Mapping

from hostler.config.errors import ConfigError
from hostler.guest.settings import FILLED_IN_ON_THE_MACHINE

_SET_BY_THE_GUEST = ("INSTANCE_ID", "TABLE_NAME", "GH_OWNER", "GH_REPO")
_SET_BY_THE_MACHINE = ("HOME", "HOSTNAME", "LOGNAME", "PATH", "PWD", "SHELL", "TMPDIR", "USER")
LEFT_FOR_THE_SHELL = _SET_BY_THE_GUEST + _SET_BY_THE_MACHINE

_REFERENCE = re.compile(r"(?P<escape>\$\$\{)|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)\})?")
_MACHINES_NAME = "|".join(FILLED_IN_ON_THE_MACHINE)
_FOR_THE_MACHINE = re.compile(rf"(?<!\$)(\$(?:\{{(?:{_MACHINES_NAME})\}}|(?:{_MACHINES_NAME})\b))")


def names_in(typed: object) -> list[str]:
    """List the variables that a string, or a list of strings, refers to."""
    texts = (
        each for each in (typed if isinstance(typed, list) else [typed]) if isinstance(each, str)
    )
    return [found["name"] for found in _REFERENCE.finditer(" ".join(texts)) if found["name"]]


def expand(text: str, environ: Mapping[str, str], *, secret: bool = False) -> str:
    def replace(found: re.Match[str]) -> str:
        name = found["name"]
        if found["escape"]:
            return "${"
        if not name:
            raise ConfigError(
                "holds a ${ that is not a plain ${NAME}; write $${ for the text itself"
            )
        if name not in environ:
            raise ConfigError(f"the environment variable {name} is not set; set it")
        if secret and not environ[name].strip():
            raise ConfigError(f"the environment variable {name} is empty; give it a value")
        return environ[name]

    return _REFERENCE.sub(replace, text)


def expand_for_jobs(text: str, environ: Mapping[str, str]) -> str:
    """Return a `string.Template`, whose only placeholders are those that the machine fills in."""
    parts = _FOR_THE_MACHINE.split(text)
    parts[::2] = [expand(part, environ).replace("$", "$$") for part in parts[::2]]
    # Braces keep the text that follows from becoming part of the name.
    parts[1::2] = [f"${{{part.strip('${}')}}}" for part in parts[1::2]]
    return "".join(parts)


def check_shared(script: str, environ: Mapping[str, str], shared: Collection[str]) -> None:
    """Jobs can read a script, so it gets only the variables that the file lists for that."""
    for name in names_in(script):
        if name in environ and name not in (*shared, *LEFT_FOR_THE_SHELL):
            raise ConfigError(
                f"would copy the coordinator's variable {name} to machines, where jobs can read "
                f'it; if that is meant, add script_variables = ["{name}"] to the pool, and if it '
                f"is the script's own, write $${{{name}}}"
            )


def expand_script(text: str, environ: Mapping[str, str]) -> str:
    def replace(found: re.Match[str]) -> str:
        name = found["name"]
        if found["escape"]:
            return "${"
        if not name or name in LEFT_FOR_THE_SHELL:
            return found[0]
        if name not in environ:
            raise ConfigError(
                f"the environment variable {name} is not set; if it is the script's own, write "
                f"$${{{name}}}, or move the script to a file and use this key's _file twin"
            )
        return environ[name]

    return _REFERENCE.sub(replace, text)
