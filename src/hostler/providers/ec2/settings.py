"""A pool's `ec2` table, after checking."""

from typing import ClassVar, Literal

from msgspec import Struct

from hostler.core.model.pools import Needs
from hostler.core.model.settings import Config


class Ec2Needs(Struct, Needs, frozen=True, kw_only=True):
    """A launch template, and what the pool lays over it. What is left empty is the template's."""

    keeps_standbys: ClassVar[bool] = True
    minimum_billed_s: ClassVar[float] = 60
    no_proxy: ClassVar[tuple[str, ...]] = ("169.254.169.254",)  # the instance metadata service

    launch_template: str  # a name or an id
    ami: str = ""  # an id, or the path of an SSM parameter
    instance_types: tuple[str, ...] = ()  # in order of preference
    subnets: tuple[str, ...] = ()
    disk_gb: int | None = None
    markets: tuple[Literal["spot", "on-demand"], ...] = ("on-demand",)  # in order of preference
    tags: tuple[tuple[str, str], ...] = ()

    def spec(self, config: Config) -> dict[str, object]:
        return {
            "launch_template": self.launch_template,
            "ami": self.ami,
            "instance_types": self.instance_types,
            "subnets": self.subnets,
            "disk_gb": self.disk_gb,
            "markets": () if self.markets == ("on-demand",) else self.markets,
            "tags": self.tags,
        }
