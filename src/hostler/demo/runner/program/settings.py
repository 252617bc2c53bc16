"""The runner's arguments, and the files that hold its configuration."""

import base64
import json
import os

from .installation import ROOT, Json
from .terminal import complain, say_untraced

_INPUT = "ACTIONS_RUNNER_INPUT_"
_FLAGS = {
    *("unattended", "no-default-labels", "replace", "ephemeral", "disableupdate"),
    *("local", "version"),
}
_VALUES = {"url", "token", "name", "labels", "runnergroup", "work", "jitconfig"}

Arguments = dict[str, str]


class Fatal(Exception):
    """Trying again would not help."""


def load_environment() -> None:
    if (ROOT / ".env").exists():
        for line in (ROOT / ".env").read_text("utf-8").splitlines():
            name, equals, value = line.partition("=")
            if name and equals:
                os.environ[name] = value


def take_arguments(words: list[str]) -> Arguments:
    """Read the command line and the input variables, and unset those so that no job sees them."""
    arguments = {
        name.removeprefix(_INPUT).lower(): os.environ.pop(name)
        for name in list(os.environ)
        if name.startswith(_INPUT)
    }
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        name = word.removeprefix("--").lower()
        if not word.startswith("--"):
            continue
        if name in _FLAGS:
            arguments[name] = "true"
        elif name not in _VALUES:
            complain(f"Unrecognized command-line input arguments: '{name}'.")
        elif not following.startswith("--"):
            arguments[name] = following
    return {k: v for k, v in arguments.items() if k not in _FLAGS or v.lower() == "true"}


def unpack(jit_config: str) -> None:
    try:
        files = json.loads(base64.b64decode(jit_config, validate=True))
        for name, content in files.items():
            (ROOT / name).write_bytes(base64.b64decode(content, validate=True))
    except (ValueError, TypeError, AttributeError, OSError) as error:
        raise Fatal(f"The JIT configuration could not be loaded: {error}") from error


def is_configured() -> bool:
    return (ROOT / ".runner").exists()


def read(name: str) -> Json:
    return dict(json.loads((ROOT / name).read_bytes()))


def write(name: str, content: Json) -> None:
    (ROOT / name).write_text(json.dumps(content, indent=2), "utf-8")


def load() -> Json:
    """Return `.runner`. Its keys are in lower case and its values are text, whoever wrote it."""
    if not is_configured():
        raise Fatal("Not configured. Run config.(sh/cmd) to configure the runner.")
    return {key.lower(): str(value) for key, value in read(".runner").items()}


def forget() -> None:
    (ROOT / ".credentials_rsaparams").unlink(missing_ok=True)
    for name in (".credentials", ".runner"):
        (ROOT / name).unlink(missing_ok=True)
        say_untraced(f"√ Removed {name}")
