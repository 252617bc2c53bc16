"""What differs between two configurations."""

from operator import attrgetter

import msgspec

from hostler.core.model.settings import Config, Secret

# What `assemble` reads, as the file spells it.

_READ_AT_START = (
    "name",
    "state_dir",
    "[server]",
    "github.webhook_secret",
    "[network]",
    "[store]",
    "[aws]",
    "[agent]",
)


def needing_restart(old: Config, new: Config) -> list[str]:
    parts = ((name, attrgetter(name.strip("[]"))) for name in _READ_AT_START)
    return [name for name, part in parts if not same(part(old), part(new))]


def same(old: object, new: object) -> bool:
    """Secrets are compared by their text."""
    return _plain(old) == _plain(new)


def _plain(settings: object) -> object:
    return msgspec.to_builtins(settings, enc_hook=_text, order="deterministic")


def _text(value: object) -> str:
    return value.reveal() if isinstance(value, Secret) else str(value)
