"""How a mistake finds its address: each layer that it passes adds the part that it knows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hostler.core.model.errors import HostlerError


class ConfigError(HostlerError):
    """The message names the file, the key and the mend, and never holds a secret."""


class Mistake(Exception):
    """What is wrong and how to mend it. It quotes no unchecked value: that may be a secret."""

    def __init__(self, problem: str, *, key: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.key = key
        self.pool = ""


@contextmanager
def at(key: str, *, pool: str = "") -> Iterator[None]:
    """Mistakes made in this block are in `key`, or below it."""
    try:
        yield
    except Mistake as mistake:
        mistake.key = f"{key}.{mistake.key}" if mistake.key else key
        mistake.pool = mistake.pool or pool
        raise


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    try:
        yield
    except Mistake as mistake:
        place = f'{mistake.key} (pool "{mistake.pool}")' if mistake.pool else mistake.key
        raise ConfigError(": ".join(filter(None, [str(path), place, mistake.problem]))) from None
