"""The token to call GitHub with: a personal one, or that of an App's installation."""

import math
from functools import cached_property
from typing import Protocol

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from msgspec.structs import replace

from hostler.core.model.errors import Refused
from hostler.core.model.names import Names
from hostler.core.model.scope import Scope
from hostler.core.model.secret import Secret
from hostler.core.model.settings import AppAuth, GitHubSettings, TokenAuth
from hostler.github.client.budget import Budget, Priority, Ticket
from hostler.github.client.caches import Expiring
from hostler.github.client.messages import Reply, Request
from hostler.github.client.payloads import Identified, TokenPayload
from hostler.github.client.routes import THE_APP, Permission, by_id, locate
from hostler.github.client.transport import Transport

JWT_BACKDATED_S = 60
JWT_LIFE_S = 300  # half of what GitHub allows, so a clock may be minutes slow or a minute fast
TOKEN_MARGIN_S = 300
PERMISSION_LAG_S = 60  # how soon a permission that the operator has added is noticed

_APP_MEND = "Check that `github.private_key` is a current key of the App in `github.app_id`."


class Credentials(Protocol):
    def account(self, scope: Scope) -> str:
        """Whose rate limits apply to calls in this scope."""

    async def token(self, scope: Scope, deadline: float) -> Secret:
        """Return a token for calls in this scope."""

    def rejected(self, scope: Scope, reply: Reply) -> bool:
        """Note a 401 or 403, and say whether another token is worth trying at once."""

    def forget(self, scope: Scope) -> bool:
        """Drop what was found out about a scope that may have moved. Say if there was anything."""

    def mend(self, scope: Scope, permission: Permission, status: int) -> str:
        """What the operator can do about a 401, 403 or 404."""


def credentials_for(
    settings: GitHubSettings, transport: Transport, budget: Budget, names: Names
) -> Credentials:
    if isinstance(settings.auth, AppAuth):
        return App(settings.auth, settings.scopes, transport, budget, names)
    return PersonalToken(settings.auth)


class PersonalToken:
    def __init__(self, auth: TokenAuth) -> None:
        self._auth = auth

    def account(self, scope: Scope) -> str:
        return "(token)"

    async def token(self, scope: Scope, deadline: float) -> Secret:
        return self._auth.token

    def rejected(self, scope: Scope, reply: Reply) -> bool:
        return False

    def forget(self, scope: Scope) -> bool:
        return False

    def mend(self, scope: Scope, permission: Permission, status: int) -> str:
        if status == 401:
            return f"The token is wrong, expired or revoked: replace `{self._auth.name}`."
        fine_grained = permission.fine_grained and (
            f', or as a fine-grained token the permission "{permission.fine_grained}"'
        )
        return (
            f"Check that {scope} exists and that the token may reach it. "
            f"It needs the classic scope `{permission.classic}`{fine_grained}."
        )


class _Uninstalled(Refused):
    """An installation that we knew no longer exists."""


class App:
    """Finds the installation for each scope, and keeps one token for each installation."""

    def __init__(
        self,
        auth: AppAuth,
        scopes: tuple[Scope, ...],
        transport: Transport,
        budget: Budget,
        names: Names | None = None,
    ) -> None:
        self._auth = auth
        self._organisations = {scope for scope in scopes if scope.kind == "organisation"}
        self._names = names or Names()
        self._strays: set[int] = set()  # Repositories that may have left those organisations.
        self._transport = transport
        self._budget = budget
        self._installations: Expiring[Scope, int] = Expiring(transport.github_time)
        self._tokens: Expiring[int, Secret] = Expiring(transport.github_time)

    def account(self, scope: Scope) -> str:
        return scope.owner

    async def token(self, scope: Scope, deadline: float) -> Secret:
        if scope == THE_APP:
            return self._jwt()
        if scope.kind == "enterprise":
            raise Refused(
                f"A GitHub App cannot manage the runners of {scope}. Set `github.token` to a "
                "classic token with the scope `manage_runners:enterprise`."
            )
        scope = self._installed_on(scope)
        ticket = Ticket("(app)", Priority.REGISTRATION, deadline)
        try:
            return await self._token(scope, ticket)
        except _Uninstalled:
            # An App that was installed again has a new installation id.
            return await self._token(scope, ticket)

    def rejected(self, scope: Scope, reply: Reply) -> bool:
        # A token keeps the permissions that it was made with. Only a new one has added ones.
        revoked = reply.status == 401
        installation = self._installations.peek(self._installed_on(scope))
        if installation and (token := reply.token):
            self._tokens.expire(installation, token, within_s=0 if revoked else PERMISSION_LAG_S)
        return revoked

    def forget(self, scope: Scope) -> bool:
        if scope.kind == "repository":
            self._strays.add(scope.id)
        self._installations.forget(scope)
        return True

    def mend(self, scope: Scope, permission: Permission, status: int) -> str:
        if scope == THE_APP:
            return _APP_MEND
        if status == 401:
            return f"Check that the App is still installed on {scope.owner}, and not suspended."
        return (
            f"Check that {scope} exists and that the App's installation includes it. The App needs "
            f'the permission "{permission.fine_grained}", accepted by {scope.owner}.'
        )

    def _installed_on(self, scope: Scope) -> Scope:
        """One lookup serves all of an organisation's repositories."""
        if scope.kind != "repository" or scope.id in self._strays:
            return scope
        owners = map(self._names.locate, self._organisations)
        return next((owner for owner in owners if owner.path == scope.owner), scope)

    async def _token(self, scope: Scope, ticket: Ticket) -> Secret:
        installation = await self._installations.get(scope, lambda: self._find(scope, ticket))
        try:
            return await self._tokens.get(installation, lambda: self._mint(installation, ticket))
        except _Uninstalled:
            self._installations.expire(scope, installation)
            raise

    async def _find(self, scope: Scope, ticket: Ticket) -> tuple[int, float]:
        base, variables = locate(scope)
        request = self._transport.request("GET", f"{base}/installation", variables)
        url = by_id(request.url, scope)
        reply = await self._send(ticket, replace(request, url=url or request.url))
        if url and reply.status == 404:
            # If another has the name by now, its token opens nothing that has this scope's id.
            reply = await self._send(ticket, request)
        if reply.status == 404:
            raise reply.failure(
                f"Install the App on {scope}, or correct `github.scope` or `github.app_id`. For a "
                'personal account, name each repository as a scope: "owner/name".'
            )
        if not reply.ok:
            raise reply.failure(_APP_MEND)
        return reply.parse(Identified).id, math.inf

    async def _mint(self, installation: int, ticket: Ticket) -> tuple[Secret, float]:
        route = "/app/installations/{installation_id}/access_tokens"
        request = self._transport.request("POST", route, {"installation_id": str(installation)})
        reply = await self._send(ticket, request)
        if reply.status == 404:
            raise _Uninstalled(str(reply.failure("The App was uninstalled: install it again.")))
        if reply.status == 403:
            raise reply.failure("Check that the App's installation is not suspended.")
        if not reply.ok:
            raise reply.failure(_APP_MEND)
        return reply.parse(TokenPayload).until(TOKEN_MARGIN_S)

    async def _send(self, ticket: Ticket, request: Request) -> Reply:
        reply = await self._budget.send(ticket, request, self._jwt())
        if reply.status == 401:  # if our clock was to blame, that reply has corrected it
            reply = await self._budget.send(ticket, request, self._jwt())
        return reply

    def _jwt(self) -> Secret:
        now = int(self._transport.github_time())
        claims = {"iss": self._auth.app_id, "iat": now - JWT_BACKDATED_S, "exp": now + JWT_LIFE_S}
        return Secret(jwt.encode(claims, self._key, algorithm="RS256"))

    @cached_property
    def _key(self) -> RSAPrivateKey:
        try:
            key = load_pem_private_key(self._auth.private_key.reveal().encode(), password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, RSAPrivateKey):
            raise Refused("`github.private_key` must be the App's RSA key, as GitHub's PEM file.")
        return key
