"""What the process driver can and cannot do. It has no keys of its own."""

from pathlib import Path

from hostler.agent.settings import DriverSettings, this_host
from hostler.core.model.pools import Pool


class ProcessSettings(DriverSettings):
    isolates = False
    image_is_a = "folder"

    @classmethod
    def default_labels(cls) -> tuple[str, ...]:
        return this_host()

    @classmethod
    def runner_version_in(cls, image: str) -> str:
        from hostler.guest.runner.installed import version_in  # Loading a file does not need it.

        return version_in(Path(image)) if image else ""

    def breach(self) -> str:
        return "the process driver is no security boundary: use containers or VMs"

    def why_not(self, pool: Pool) -> str:
        if pool.allow_public:
            return "may not serve allow_public, because the process driver is no security boundary"
        if pool.docker:
            return "cannot give jobs a Docker daemon of their own under the process driver"
        return ""


SETTINGS = ProcessSettings
