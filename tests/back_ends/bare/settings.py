from hostler.agent.settings import DriverSettings, Program
from hostler.config.fields import key


class BareSettings(DriverSettings):
    """`[agent.bare]`."""

    isolates = False
    image_is_a = "folder"

    shell: Program = key("bash", "What runs a machine's user data.")

    def why_not(self, pool):
        return "has no Docker" if pool.docker else ""


SETTINGS = BareSettings
