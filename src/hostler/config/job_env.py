"""A pool's `env`: the variables that its jobs get. No message quotes a value."""

import re

from hostler.config.errors import ConfigError

MAX_BYTES = 64 * 1024  # Linux starts no program that has a variable of twice this.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RUNNERS_ARGUMENTS = "ACTIONS_RUNNER_INPUT_"


def job_env(pairs: dict[str, str]) -> tuple[tuple[str, str], ...]:
    for name in pairs:
        if not _NAME.fullmatch(name):
            # What follows the first stray character may be a value, as in "TOKEN=...".

            start = re.split(r"(?<=\W)", name, flags=re.ASCII)[0][:32]
            raise ConfigError(
                f"has a name that starts {start!a}; a name is letters, digits and _, "
                "with no digit first"
            )
        if name.upper().startswith(_RUNNERS_ARGUMENTS):
            raise ConfigError("would change how Hostler registers the runner; remove it", key=name)
    if sum(len(f"{name}={value}".encode()) for name, value in pairs.items()) > MAX_BYTES:
        raise ConfigError(
            f"is larger than {MAX_BYTES // 1024} KiB; have the pre-runner script write the long "
            "values to files"
        )
    return tuple(sorted(pairs.items()))
