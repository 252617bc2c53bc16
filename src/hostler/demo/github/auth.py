"""Who is calling: a person, an App by its JWT, or one of the App's installations."""

import functools
import itertools
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from .actions import Actions
from .model import Account, Refusal

MAX_JWT_LIFE_S = 600


@dataclass(eq=False)
class App:
    id: int
    accounts: set[str] | None  # where it is installed, in lower case; None is everywhere
    key: rsa.RSAPrivateKey = field(repr=False)
    writes_actions: bool = False
    administers: bool = True  # It may manage the runners of repositories.

    @property
    def client_id(self) -> str:
        return f"Iv23li{self.id:014}"

    @property
    def private_key(self) -> str:
        """In PKCS #1, as GitHub hands it out."""
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        ).decode()


@dataclass(frozen=True)
class Installation:
    app: App
    account: Account

    @property
    def id(self) -> int:
        return self.app.id * 1_000_000 + self.account.id


@dataclass(frozen=True)
class Person:
    """The holder of the personal token, who may do anything."""


@dataclass(frozen=True)
class Registrar:
    """The holder of a registration or removal token."""

    scope: str


Caller = Person | App | Installation


@functools.cache
def _key_of(_app_id: int) -> rsa.RSAPrivateKey:
    """A key is slow to make, so all the stand-ins in a process give the same one to the same id."""
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


class Auth:
    def __init__(self, actions: Actions) -> None:
        self.token_life_s = 3600.0
        self.personal_token = "ghp_" + secrets.token_hex(18)
        self._actions = actions
        self._apps: list[App] = []
        self._app_ids = itertools.count(4001)
        self._issued: dict[str, tuple[Installation | Registrar, float]] = {}
        actions.on_rename.append(self._follow)

    def _follow(self, old: str, new: str) -> None:
        for app in self._apps:
            if app.accounts and old in app.accounts:
                app.accounts = app.accounts - {old} | {new}
        for token, (holder, expires_at) in self._issued.items():
            if holder == Registrar(old):
                self._issued[token] = Registrar(new), expires_at

    def add_app(self, accounts: Iterable[str] | None) -> App:
        logins = None if accounts is None else {login.lower() for login in accounts}
        app_id = next(self._app_ids)
        self._apps.append(App(app_id, logins, _key_of(app_id)))
        return self._apps[-1]

    def installations(self) -> list[Installation]:
        return [
            Installation(app, account)
            for app in self._apps
            for login, account in self._actions.accounts.items()
            if app.accounts is None or login in app.accounts
        ]

    def issue(self, holder: Installation | Registrar) -> tuple[str, float]:
        """Return a new token, and when it expires."""
        if isinstance(holder, Installation):
            token = f"ghs_{holder.app.id}_{secrets.token_urlsafe(96)}"
        else:
            token = "A" + secrets.token_hex(14).upper()
        expires_at = self._actions.clock() + self.token_life_s
        self._issued[token] = holder, expires_at
        return token, expires_at

    def revoke_tokens(self) -> None:
        """End every installation, registration and removal token before its time."""
        self._issued.clear()

    def holder(self, token: str) -> Installation | Registrar | None:
        holder, expires_at = self._issued.get(token, (None, 0.0))
        return holder if self._actions.clock() < expires_at else None

    def identify(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() not in ("bearer", "token"):
            raise Refusal(401, "Requires authentication")
        if token == self.personal_token:
            return Person()
        if isinstance(holder := self.holder(token), Installation):
            return holder
        if scheme.lower() == "bearer" and token.count(".") == 2:
            return self._verify(token)
        raise Refusal(401, "Bad credentials")

    def _verify(self, token: str) -> App:
        try:
            claims = jwt.decode(token, options={"verify_signature": False})
            issuer = str(claims.get("iss"))
            app = next((app for app in self._apps if issuer in (str(app.id), app.client_id)), None)
            if app is None:
                raise Refusal(404, "Integration not found")
            # The signature alone: the library would judge the times by the wall clock.
            jwt.PyJWS().decode(token, app.key.public_key(), algorithms=["RS256"])
        except jwt.InvalidTokenError:
            raise Refusal(401, "A JSON web token could not be decoded") from None
        now, issued_at, expires_at = self._actions.clock(), claims.get("iat"), claims.get("exp")
        if not isinstance(issued_at, int) or issued_at > now:
            raise Refusal(401, "'Issued at' claim ('iat') must be an Integer in the past")
        if not isinstance(expires_at, int) or expires_at <= now:
            raise Refusal(401, "'Expiration time' claim ('exp') must be a time in the future")
        if expires_at > now + MAX_JWT_LIFE_S:
            raise Refusal(401, "'Expiration time' claim ('exp') is too far in the future")
        return app
