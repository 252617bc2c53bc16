"""What `hostler init` asks and writes for this driver."""

import os
from collections.abc import Iterator

from hostler.agent.drivers.wizard import Questions
from hostler.config.prompts import Asker, Key


def _limits(asker: Asker, public: bool) -> Iterator[Key]:
    if public:
        yield Key("cpus", min(2, os.cpu_count() or 1), "so that no job can starve the host")
        yield Key("memory", "4GiB")


QUESTIONS = Questions("a Docker or Podman container for each job", more=_limits)
