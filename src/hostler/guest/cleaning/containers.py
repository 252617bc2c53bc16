"""What jobs have left in the machine's own Docker. Images and named volumes are caches."""

import re
from pathlib import Path

from hostler.guest.logs import last_line
from hostler.guest.steps import Steps, failure

# How to list each kind and how to remove it. Containers come before the things that they use.
_KINDS = {
    "containers": ("ps --all --quiet --no-trunc", "rm --force --volumes"),
    "networks": ("network ls --quiet --no-trunc --filter type=custom", "network rm"),
    "volumes": ("volume ls --quiet", "volume rm --force"),
}
_ID = re.compile(r"(?m)^[0-9a-f]{64}$")  # An anonymous volume's name has this form too.
_BATCH = 500
_TRIES = 3  # a container that is removing itself refuses us for a moment
_PAUSE_S = 0.5


class Containers:
    def __init__(self, steps: Steps, output: Path) -> None:
        self._steps = steps
        self._output = output
        self._settled = {kind: self._list(kind) for kind in _KINDS}

    def remove_new(self) -> None:
        for kind in _KINDS:
            self._remove_new(kind)

    def _remove_new(self, kind: str) -> None:
        tries, problem = 0, ""
        while new := sorted(self._list(kind) - self._settled[kind]):
            if tries == _TRIES:
                raise failure(f"could not remove {len(new)} of Docker's {kind}: {problem}")
            self._steps.pause(tries * _PAUSE_S)
            tries += 1
            for start in range(0, len(new), _BATCH):
                self._docker(_KINDS[kind][1], *new[start : start + _BATCH])
                problem = last_line(self._output)

    def _list(self, kind: str) -> set[str]:
        if not self._docker(_KINDS[kind][0]):
            raise failure(f"could not list Docker's {kind}: {last_line(self._output)}")
        return set(_ID.findall(self._output.read_text(errors="replace")))

    def _docker(self, verb: str, *ids: str) -> bool:
        self._output.unlink(missing_ok=True)
        argv = ["docker", *verb.split(), *ids]
        command = self._steps.system_command(argv, output=self._output)
        return self._steps.run(f"docker {verb}", command) == 0
