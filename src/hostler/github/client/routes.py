"""Where a scope lies in the REST API, and what a credential needs to be let in."""

from msgspec import Struct
from yarl import URL

from hostler.core.model.scope import Scope


class Permission(Struct, frozen=True):
    fine_grained: str  # Its name in GitHub's settings, for an App or a fine-grained token.
    classic: str


READ_ACTIONS = Permission("Actions: read", "repo")
WRITE_ACTIONS = Permission("Actions: read and write", "repo")
READ_METADATA = Permission("Metadata: read", "repo")
READ_HOOKS = {
    "repository": Permission("Webhooks: read", "read:repo_hook"),
    "organisation": Permission("Webhooks: read", "admin:org_hook"),
}
MANAGE_RUNNERS = {
    "repository": Permission("Administration: read and write", "repo"),
    "organisation": Permission("Self-hosted runners: read and write", "admin:org"),
    "enterprise": Permission("", "manage_runners:enterprise"),
}

THE_APP = Scope("(app)")  # for the calls that an App makes as itself, and not as an installation

_BASES = {
    "repository": "/repos/{owner}/{repo}",
    "organisation": "/orgs/{owner}",
    "enterprise": "/enterprises/{owner}",
}
# GitHub's redirects and `Link` headers use these, though its API description leaves them out.
_BY_ID = {"repository": ("repos", "repositories"), "organisation": ("orgs", "organizations")}


def by_id(url: URL, scope: Scope) -> URL | None:
    """Return an address in a scope with the scope's id for its name. None if it cannot have one."""
    if not scope.id:
        return None
    named, numbered = _BY_ID[scope.kind]
    api, found, rest = f"{url.raw_path}/".partition(f"/{named}/{scope.path}/")
    if not found:
        return None
    path = f"{api}/{numbered}/{scope.id}/{rest}".removesuffix("/")
    return url.with_path(path, encoded=True, keep_query=True)


def locate(scope: Scope) -> tuple[str, dict[str, str]]:
    """Return the start of the scope's routes, as a URI template, and its variables."""
    return _BASES[scope.kind], {"owner": scope.owner, "repo": scope.path.partition("/")[2]}


def repository_listing(*, as_app: bool) -> tuple[str, str | None]:
    """Return the route of an organisation's repositories, and the key that they lie under."""
    return ("/installation/repositories", "repositories") if as_app else ("repos", None)
