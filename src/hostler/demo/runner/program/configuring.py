"""The two commands of config.sh (src/Runner.Listener/Configuration/ConfigurationManager.cs)."""

import os
from urllib.parse import quote, urlsplit

from . import settings
from .client import keys, web
from .client.proxies import runners_rule
from .installation import ROOT, Json, platform, version
from .settings import Arguments, Fatal
from .terminal import complain, say, say_untraced


class _Api:
    def __init__(self, url: str, token: str) -> None:
        address = urlsplit(url)
        # The real runner builds this address from the host alone, and so loses the port.
        self._base = f"{address.scheme}://{address.hostname}/api/v3"
        self._token = token
        scope = address.path.strip("/")
        kind = "" if scope.startswith("enterprises/") else "repos/" if "/" in scope else "orgs/"
        self.scope = f"/{kind}{scope}"

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        url = self._base + path
        try:
            return web.call(method, url, f"RemoteAuth {self._token}", body, runners_rule)
        except web.Refused as refusal:
            complain(f"Http response code: {refusal.status} from '{method} {url}'\n{refusal}")
            message = f"Response status code does not indicate success: {refusal.status}."
            raise Fatal(message) from None


def configure(arguments: Arguments) -> None:
    if settings.is_configured():
        raise Fatal("Cannot configure the runner because it is already configured.")
    if "unattended" not in arguments:
        raise Fatal("Cannot read keys when the console input has been redirected.")
    url, name = _required(arguments, "url"), arguments.get("name", os.uname().nodename)
    api = _Api(url, _required(arguments, "token"))
    tenant = api.call(
        "POST", "/actions/runner-registration", {"url": url, "runner_event": "register"}
    )
    say_untraced("√ Connected to GitHub")
    key = _key()
    wish = {
        "url": url,
        "group_id": _group_id(api, arguments.get("runnergroup")),
        "name": name,
        "version": version(),
        "updates_disabled": "disableupdate" in arguments,
        "ephemeral": "ephemeral" in arguments,
        "labels": [{"name": label} for label in _labels(arguments)],
        "public_key": keys.public_xml(key),
    }
    for other in api.call("GET", f"{api.scope}/actions/runners?name={quote(name)}")["runners"]:
        say("A runner exists with the same name")
        if "replace" not in arguments:
            raise Fatal(f"A runner exists with the same name {name}.")
        wish |= {"runner_id": other["id"], "replace": True}
    runner = api.call("POST", "/actions/runners/register", wish)
    say_untraced("√ Runner successfully added")
    _save(runner, wish, tenant["url"], arguments.get("work", "_work"))
    say_untraced("√ Settings Saved.")


def remove(arguments: Arguments) -> None:
    if "local" not in arguments and settings.is_configured():
        own = settings.load()
        api = _Api(own["githuburl"], _required(arguments, "token"))
        api.call("DELETE", f"{api.scope}/actions/runners/{own['agentid']}")
        say_untraced("√ Runner removed successfully")
    settings.forget()


def _key() -> keys.Key:
    """A key that was left behind is used again."""
    path = ROOT / ".credentials_rsaparams"
    if not path.exists():
        settings.write(path.name, keys.generate())
        path.chmod(0o600)
    return settings.read(path.name)


def _group_id(api: _Api, name: str | None) -> int:
    for group in api.call("GET", f"{api.scope}/actions/runner-groups")["runner_groups"]:
        if group["name"].lower() == name.lower() if name else group["default"]:
            return int(group["id"])
    raise Fatal(f'Could not find any self-hosted runner group named "{name}".')


def _labels(arguments: Arguments) -> list[str]:
    labels = [label for label in arguments.get("labels", "").split(",") if label]
    if "no-default-labels" not in arguments:
        labels = ["self-hosted", *platform(), *labels]
    elif not labels:
        raise Fatal("Disabling the default labels via --no-default-labels needs --labels.")
    return list({label.lower(): label for label in labels}.values())


def _save(runner: Json, wish: Json, server_url: str, work_folder: str) -> None:
    granted = runner["authorization"]
    client = {"clientId": granted["client_id"], "authorizationUrl": granted["authorization_url"]}
    settings.write(".credentials", {"scheme": "OAuth", "data": client})
    own = {
        "agentId": runner["id"],
        "agentName": runner["name"],
        "poolId": wish["group_id"],
        "disableUpdate": wish["updates_disabled"],
        "ephemeral": wish["ephemeral"],
        "serverUrl": server_url,
        "gitHubUrl": wish["url"],
        "workFolder": work_folder,
        "useV2Flow": True,
        "serverUrlV2": granted["server_url"],
    }
    settings.write(".runner", own)
    (ROOT / "svc.sh").write_text("#!/bin/sh\necho 'The stand-in cannot be a service.'; exit 1\n")
    (ROOT / "svc.sh").chmod(0o755)


def _required(arguments: Arguments, name: str) -> str:
    if not arguments.get(name):
        raise Fatal(f"Invalid configuration provided for {name}.")
    return arguments[name]
