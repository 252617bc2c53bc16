"""A pool's scripts, and the variables of its jobs. No message quotes a value.

A script is told apart from the other things that people give a machine as user data, because bash
would run most of those line by line, and might even exit 0.
"""

import re

from hostler.config.errors import ConfigError
from hostler.config.files import unix_lines

MAX_ENV_BYTES = 64 * 1024  # Linux starts no program that has a variable of twice this.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RUNNERS_ARGUMENTS = "ACTIONS_RUNNER_INPUT_"
_SCRIPT_IT = "write its steps as shell commands"
_NOT_WINDOWS = "guests are Linux or macOS, so write it for bash"
_DECODE_IT = "give the script itself, as plain text"

# A row has how a kind of text starts, what it is, and the mend. The headers are cloud-init's.
_NOT_SCRIPTS = (
    (r"#cloud-config", "cloud-init's #cloud-config", _SCRIPT_IT),
    (r"#include(-once)?\s", "cloud-init's #include list", "fetch and run those files with curl"),
    (r"#cloud-boothook", "a cloud-init boot hook", "remove that line to run it once, after boot"),
    (r"#part-handler", "a cloud-init part handler", _SCRIPT_IT),
    (r"## *template: *jinja", "a cloud-init Jinja template", "give the script that it renders"),
    (r"(content-type|mime-version): ", "a MIME multipart message", "give its shell script alone"),
    (
        r"(#.*\n|\n|---\n)*(runcmd|bootcmd|write_files|packages|package_update|users):\s",
        "cloud-init's YAML",
        _SCRIPT_IT,
    ),
    (
        r"<powershell>|#ps1|#requires -|<#|param *\(\s*[$\[]|\$ErrorActionPreference *=",
        "PowerShell",
        "write it for bash, or start it with #!/usr/bin/env pwsh if the image has that",
    ),
    (r"<script>|@echo off|rem cmd", "a Windows batch file", _NOT_WINDOWS),
    (r'\{\s*"[^"\n]*"\s*:', "JSON", _SCRIPT_IT),
    (r"<!doctype|<html|<\?xml", "a web page or XML", "download the raw file instead"),
    (r"\{\\rtf", "rich text", _DECODE_IT),
    (r"(?-i:IyEv|IyEg|I2Nsb3Vk|H4sI)[a-z0-9+/=\n]+\Z", "base64", _DECODE_IT),
)


def script(text: str) -> str:
    text = unix_lines(text)
    start = text.lstrip()
    if start.startswith("#!"):
        return start  # The kernel heeds that line only at the very start.
    for pattern, what, mend in _NOT_SCRIPTS:
        if re.match(pattern, start, re.IGNORECASE):
            raise ConfigError(f"is {what}, not a script; {mend}")
    return text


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
    if sum(len(f"{name}={value}".encode()) for name, value in pairs.items()) > MAX_ENV_BYTES:
        raise ConfigError(
            f"is larger than {MAX_ENV_BYTES // 1024} KiB; have the pre-runner script write the "
            "long values to files"
        )
    return tuple(sorted(pairs.items()))
