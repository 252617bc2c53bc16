"""Keeping background work alive through failures, and remembering why it fails."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from hostler.core.model.errors import HostlerError, LeaseLost

log = structlog.get_logger()

Key = tuple[str, ...]  # what is being done, then to what


class Problems(dict[Key, str]):
    """What is failing now, in the operator's words. Each is logged as it begins and as it ends."""

    @contextmanager
    def noting(self, key: Key) -> Iterator[None]:
        """Turn a failure into a problem, which the next success clears.

        A bug counts as a failure too: one machine's must not stop the care of the others.
        """
        try:
            yield
        except LeaseLost:
            raise
        except Exception as error:
            expected = isinstance(error, HostlerError)
            if key not in self:
                log.warning(
                    f"could not {key[0]}", **_of(key), error=str(error), exc_info=not expected
                )
            self[key] = str(error) if expected else f"A bug in Hostler: {error!r}"
        else:
            if self.pop(key, None) is not None:
                log.info(f"no longer failing to {key[0]}", **_of(key))


def _of(key: Key) -> dict[str, str]:
    return {"of": " ".join(key[1:])} if key[1:] else {}
