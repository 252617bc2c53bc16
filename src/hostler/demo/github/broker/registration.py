"""How a runner comes by its credentials: in a JIT config, or through the calls of config.sh.

Follows src/Runner.Listener/Configuration/ConfigurationManager.cs, and in src/Runner.Common,
RunnerDotcomServer.cs and ConfigurationStore.cs.
"""

import base64
import functools
import json
import re
import secrets
from xml.etree import ElementTree

from aiohttp import web
from aiohttp.typedefs import Handler
from cryptography.hazmat.primitives.asymmetric import rsa
from yarl import URL

from .. import documents
from ..actions import Actions
from ..auth import Auth, Registrar
from ..model import Json, Refusal, Runner, found
from . import addresses
from .oauth import OAuth

_SCOPED = re.compile(r"/(?:orgs/|repos/)?(?P<scope>.+)/actions/(?P<resource>runner.*)")


class Registration:
    def __init__(self, actions: Actions, auth: Auth, oauth: OAuth) -> None:
        self._actions = actions
        self._auth = auth
        self._oauth = oauth

    def jit_config(self, runner: Runner, site: str, work_folder: str, disable_update: bool) -> str:
        key = _jit_key()
        settings = {
            "AgentId": str(runner.id),
            "AgentName": runner.name,
            "PoolId": str(runner.group.id),
            "ServerUrl": site + addresses.BROKER,
            "WorkFolder": work_folder,
            "Ephemeral": str(runner.ephemeral),
            "DisableUpdate": str(disable_update),
            "UseV2Flow": "True",
            "ServerUrlV2": site + addresses.BROKER,
        }
        client = {
            "clientId": self._oauth.enrol(runner, key.public_key()),
            "authorizationUrl": site + addresses.TOKEN,
        }
        files = {
            ".runner": settings,
            ".credentials": {"scheme": "OAuth", "data": client},
            ".credentials_rsaparams": _parameters(key),
        }
        return _encode({name: _encode(content) for name, content in files.items()})

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        is_runner = "GitHubActionsRunner" in request.headers.get("User-Agent", "")
        if scheme != "RemoteAuth" or not is_runner:
            return await handler(request)
        try:
            body = await request.json() if request.can_read_body else {}
            return web.json_response(self._answer(request, token, body))
        except Refusal as refusal:
            return web.json_response({"message": refusal.message}, status=refusal.status)

    def _answer(self, request: web.Request, token: str, body: Json) -> Json:
        site, path = str(request.url.origin()), request.path.removeprefix(documents.API)
        if path.startswith("/actions/"):
            scope, resource = URL(body["url"]).path.strip("/"), path.removeprefix("/actions/")
        else:
            scope, resource = found(_SCOPED.fullmatch(path)).group("scope", "resource")
        scope = scope.lower()
        if self._auth.holder(token) != Registrar(scope):
            raise Refusal(404, "Not Found")
        runners = [runner for runner in self._actions.runners if runner.scope == scope]
        match request.method, resource.split("/"):
            case "POST", ["runner-registration"]:
                return {
                    "url": site + addresses.BROKER,
                    "token_schema": "OAuthAccessToken",
                    "token": secrets.token_urlsafe(),  # With `use_v2_flow`, it is never used.
                    "use_v2_flow": True,
                }
            case "GET", ["runner-groups"]:
                groups = [documents.group(site, group) for group in self._actions.groups[scope]]
                return {"total_count": len(groups), "runner_groups": groups}
            case "GET", ["runners"]:
                named = [documents.runner(r) for r in runners if r.name == request.query["name"]]
                return {"total_count": len(named), "runners": named}
            case "POST", ["runners", "register"]:
                return self._register(site, scope, body)
            case "DELETE", ["runners", number]:
                by_id = {str(runner.id): runner for runner in runners}
                self._actions.remove_runner(found(by_id.get(number)))
                return {}
        raise Refusal(404, "Not Found")

    def _register(self, site: str, scope: str, body: Json) -> Json:
        runner = self._actions.register(
            scope,
            body["name"],
            [label["name"] for label in body["labels"]],
            group_id=body["group_id"],
            ephemeral=bool(body["ephemeral"]),
            replace=body.get("replace", False),
        )
        authorization = {
            "authorization_url": site + addresses.TOKEN,
            "server_url": site + addresses.BROKER,
            "client_id": self._oauth.enrol(runner, _public_key(body["public_key"])),
        }
        return {"id": runner.id, "name": runner.name, "authorization": authorization}


@functools.cache
def _jit_key() -> rsa.RSAPrivateKey:
    """All JIT configs share one key, because making one takes longer than starting a machine."""
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def _parameters(key: rsa.RSAPrivateKey) -> dict[str, str]:
    """Write a key as .NET's RSAParameters, in which each number has a fixed length."""
    private, whole = key.private_numbers(), key.key_size // 8
    numbers = {
        "modulus": (private.public_numbers.n, whole),
        "exponent": (private.public_numbers.e, 3),
        "d": (private.d, whole),
        "p": (private.p, whole // 2),
        "q": (private.q, whole // 2),
        "dp": (private.dmp1, whole // 2),
        "dq": (private.dmq1, whole // 2),
        "inverseQ": (private.iqmp, whole // 2),
    }
    return {
        name: base64.b64encode(n.to_bytes(size)).decode() for name, (n, size) in numbers.items()
    }


def _public_key(xml: str) -> rsa.RSAPublicKey:
    parts = {part.tag: base64.b64decode(part.text or "") for part in ElementTree.fromstring(xml)}
    exponent, modulus = int.from_bytes(parts["Exponent"]), int.from_bytes(parts["Modulus"])
    return rsa.RSAPublicNumbers(exponent, modulus).public_key()


def _encode(content: object) -> str:
    return base64.b64encode(json.dumps(content).encode()).decode()
