"""Registering an App from a manifest: its pages, the conversion of its code, and installing it."""

import html
import secrets
from dataclasses import dataclass

import msgspec
from aiohttp import web
from yarl import URL

from . import documents
from .actions import Actions
from .auth import App, Auth
from .gateway import Reply
from .model import Account, Refusal, found

CODE_LIFE_S = 3600
MAX_NAME_CHARS = 34


class Hook(msgspec.Struct, forbid_unknown_fields=True):
    url: str
    active: bool = True


class Manifest(msgspec.Struct):
    url: str
    name: str = ""
    redirect_url: str = ""
    public: bool = False
    hook_attributes: Hook | None = None
    default_permissions: dict[str, str] = {}
    default_events: list[str] = []


@dataclass
class Draft:
    manifest: Manifest
    owner: Account
    state: str


@dataclass
class Registered:
    app: App
    manifest: Manifest
    owner: Account
    webhook_secret: str | None
    at: float


class Manifests:
    """The browser is signed in as `user`, who owns every organisation. No webhook is delivered."""

    def __init__(self, actions: Actions, auth: Auth) -> None:
        self.user = ""
        self.registered: dict[str, Registered] = {}  # by slug
        self._actions = actions
        self._auth = auth
        self._drafts: dict[str, Draft] = {}
        self._codes: dict[str, Registered] = {}

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/settings/apps/new", self._review),
            web.post("/organizations/{org}/settings/apps/new", self._review),
            web.post("/settings/apps/drafts/{draft}", self._create),
            web.post(documents.API + "/app-manifests/{code}/conversions", self._convert),
            web.get("/github-apps/{slug}/installations/new", self._offer),
            web.post("/github-apps/{slug}/installations", self._install),
        ]

    async def _review(self, request: web.Request) -> web.Response:
        organisation = request.match_info.get("org", "")
        owner = self._actions.accounts.get((organisation or self.user).lower())
        if not owner or owner.personal == bool(organisation):
            raise web.HTTPNotFound
        try:
            manifest = _read(str((await request.post()).get("manifest", "")))
        except ValueError as error:
            return _page(f"Invalid GitHub App configuration: {error}", status=422)
        draft = secrets.token_hex(8)
        self._drafts[draft] = Draft(manifest, owner, request.query.get("state", ""))
        button = f"Create GitHub App for {owner.login}"
        return _page(manifest.name, button, f"/settings/apps/drafts/{draft}")

    async def _create(self, request: web.Request) -> web.Response:
        if not (draft := self._drafts.pop(request.match_info["draft"], None)):
            raise web.HTTPNotFound
        app, code = self._auth.add_app([]), secrets.token_hex(20)
        app.writes_actions = draft.manifest.default_permissions.get("actions") == "write"
        app.administers = draft.manifest.default_permissions.get("administration") == "write"
        secret = secrets.token_hex(20) if draft.manifest.hook_attributes else None
        made = Registered(app, draft.manifest, draft.owner, secret, self._actions.clock())
        self._codes[code] = self.registered[_slug(app)] = made
        query = {"code": code} | ({"state": draft.state} if draft.state else {})
        raise web.HTTPFound(URL(draft.manifest.redirect_url).update_query(query))

    async def _convert(self, request: web.Request) -> web.Response:
        try:
            if "Authorization" in request.headers:  # none is needed, but a bad one is refused
                self._auth.identify(request.headers["Authorization"])
            made = found(self._codes.pop(request.match_info["code"], None))
            found(made if self._actions.clock() < made.at + CODE_LIFE_S else None)
        except Refusal as refusal:
            return web.json_response(Reply.refusing(refusal).body, status=refusal.status)
        site = str(request.url.origin())
        document = {
            "id": made.app.id,
            "slug": _slug(made.app),
            "name": made.manifest.name,
            "owner": documents.account(site, made.owner),
            "html_url": f"{site}/github-apps/{_slug(made.app)}",
            "permissions": made.manifest.default_permissions,
            "events": made.manifest.default_events,
            "client_id": made.app.client_id,
            "client_secret": secrets.token_hex(20),
            "webhook_secret": made.webhook_secret,
            "pem": made.app.private_key,
        }
        return web.json_response(document, status=201)

    async def _offer(self, request: web.Request) -> web.Response:
        made = self._named(request)
        action = f"/github-apps/{_slug(made.app)}/installations"
        return _page(f"Install {made.manifest.name} on {made.owner.login}", "Install", action)

    async def _install(self, request: web.Request) -> web.Response:
        made = self._named(request)
        made.app.accounts = {made.owner.login.lower()}
        return _page(f"{made.manifest.name} was installed")

    def _named(self, request: web.Request) -> Registered:
        if not (made := self.registered.get(request.match_info["slug"])):
            raise web.HTTPNotFound
        return made


def _read(text: str) -> Manifest:
    try:
        manifest = msgspec.json.decode(text, type=Manifest)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    if len(manifest.name) > MAX_NAME_CHARS:
        raise ValueError("Name is too long")
    if manifest.default_events and not manifest.hook_attributes:
        raise ValueError("Hook url cannot be blank")
    if "workflow_job" in manifest.default_events and "actions" not in manifest.default_permissions:
        raise ValueError("Default events are not supported by permissions: workflow_job")
    return manifest


def _slug(app: App) -> str:
    return f"app-{app.id}"


def _page(title: str, button: str = "", action: str = "", *, status: int = 200) -> web.Response:
    form = f'<form method="post" action="{action}"><button>{html.escape(button)}</button></form>'
    text = f"<!doctype html><title>GitHub</title><h1>{html.escape(title)}</h1>{button and form}"
    return web.Response(text=text, content_type="text/html", status=status)
