"""Where runners are registered, and where jobs come from. GitHub ignores case in both."""

from typing import Literal

from msgspec import Struct

_ENTERPRISES = "enterprises/"


class Repository(Struct, frozen=True):
    name: str  # "owner/name"
    public: bool
    enterprise: str = ""  # its slug, where GitHub has named it


class Scope(Struct, frozen=True, order=True):
    """A repository ("acme/api"), an organisation ("acme") or "enterprises/acme", in lower case."""

    path: str

    def __str__(self) -> str:
        return self.path

    @property
    def kind(self) -> Literal["repository", "organisation", "enterprise"]:
        if self.path.startswith(_ENTERPRISES):
            return "enterprise"
        return "repository" if "/" in self.path else "organisation"

    @property
    def owner(self) -> str:
        """The account's name, or the enterprise's slug."""
        return self.path.removeprefix(_ENTERPRISES).partition("/")[0]

    def covers(self, repository: Repository) -> bool:
        if self.kind == "enterprise":
            return repository.enterprise.lower() == self.owner
        name = repository.name.lower()
        return self.path in (name, name.partition("/")[0])
