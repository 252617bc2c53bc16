"""What `init` has been told, checked and tidied."""

from msgspec import Struct

from hostler.core.model.scope import Scope
from hostler.core.model.settings import AppAuth, Secret, TokenAuth


class Proxmox(Struct, frozen=True, kw_only=True):
    url: str
    node: str
    fingerprint: str
    token: Secret


class Ec2(Struct, frozen=True, kw_only=True):
    region: str
    stack: str  # names the installation, the table and the launch template
    subnets: tuple[str, ...]


class Answers(Struct, frozen=True, kw_only=True):
    github: str
    scope: Scope
    proxy: str = ""  # may hold a password
    ca_file: str = ""
    auth: AppAuth | TokenAuth | None = None  # None: an App is yet to be made
    personal: bool = False  # the scope's owner is a person
    public_url: str = ""  # "": no webhooks
    webhook_secret: Secret | None = None
    repositories: tuple[str, ...] = ()
    public: bool = False
    runner_group: str = ""
    machines: str
    image: str = ""
    proxmox: Proxmox | None = None
    ec2: Ec2 | None = None
    hosts_url: str = ""  # where hosts dial, if there is no `public_url`
    labels: tuple[str, ...]

    @property
    def webhook_url(self) -> str:
        return self.public_url and f"{self.public_url}/webhook"
