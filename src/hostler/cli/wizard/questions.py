"""The questions, in order. The configuration's own rules read each answer."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from secrets import token_hex
from urllib.parse import urlsplit

from hostler.agent.drivers.proxmox.settings import proxmox_fingerprint, proxmox_token, proxmox_url
from hostler.agent.settings import driver_settings, image_problem
from hostler.aws.settings import region_name
from hostler.cli.wizard.answers import Answers, Ec2, Proxmox
from hostler.cli.wizard.asking import Asker, contents
from hostler.config import addresses, secrets, values
from hostler.config.errors import ConfigError
from hostler.config.network import authorities
from hostler.core.model.scope import Scope
from hostler.core.model.settings import Secret, TokenAuth
from hostler.core.network import is_loopback
from hostler.github.client.routes import MANAGE_RUNNERS, READ_ACTIONS
from hostler.providers.ec2.settings import subnet_ids

GITHUB = "https://github.com"


_HOST_OF_SCOPE = re.compile(r"git@([^:/]+):|(https?://[^/]+)|([^/.]+\.[^/]+)/")
_IMAGE_QUESTIONS = {
    "qemu": "The path of a cloud image (qcow2 or raw)",
    "tart": "The name of a Tart VM or OCI image",
    "proxmox": "The id or name of the VM template",
}


def interview(asker: Asker, kinds: tuple[str, ...]) -> Answers:
    github, scope = _place(asker)
    proxy, ca_file = _network(asker, github)
    auth = _token(asker, scope)
    personal = not auth and scope.kind == "repository" and _is_personal(asker, scope)
    public_url = asker.ask(
        "webhook-url",
        "This server's public address for webhooks, or none to poll",
        _optional(_public_url),
        "none",
    )
    repositories = () if public_url or scope.kind != "enterprise" else _polled(asker, github, scope)
    public, runner_group = _audience(asker, scope)
    machines = asker.ask(
        "machines",
        f"Where do jobs run? {', '.join(kinds)} (that join later)",
        partial(_machines, kinds, public),
        suggestion="container",
    )
    answers = Answers(
        github=github,
        scope=scope,
        proxy=proxy,
        ca_file=ca_file,
        auth=auth,
        personal=personal,
        public_url=public_url,
        webhook_secret=Secret(token_hex(32)) if public_url else None,
        repositories=repositories,
        public=public,
        runner_group=runner_group,
        machines=machines,
        image=_image(asker, machines),
        proxmox=_proxmox(asker) if machines == "proxmox" else None,
        ec2=_ec2(asker) if machines == "ec2" else None,
        hosts_url=_hosts_url(asker) if machines == "hosts" and not public_url else "",
        labels=asker.ask("labels", "The runners' labels", _labels, _usual_labels(machines)),
    )
    asker.finish()
    return answers


def _place(asker: Asker) -> tuple[str, Scope]:
    """A pasted URL names both GitHub and the scope."""
    given = asker.given("github-url", _optional(addresses.github_url))

    def parse(text: str) -> tuple[str, Scope]:
        text = values.trim(text).lower()
        host = _HOST_OF_SCOPE.match(text)
        github = given or (addresses.github_url(host[host.lastindex or 0]) if host else "")
        return github, addresses.scope(text, github or GITHUB)

    question = "Whose jobs? An organisation, owner/repository, enterprises/name, or its URL"
    github, scope = asker.ask("scope", question, parse)
    question = "GitHub's address"
    return github or asker.ask("github-url", question, addresses.github_url, GITHUB), scope


def _network(asker: Asker, github: str) -> tuple[str, str]:
    def proxy(text: str) -> str:
        url = addresses.proxy_url(text).reveal()
        if "@" in url and asker.has("proxy"):
            raise ConfigError("holds a password, which others can see there; use --proxy-file")
        return url

    def ask(flag: str, question: str, parse: Callable[[str], str]) -> str:
        return asker.ask(flag, "" if github == GITHUB else question, _optional(parse), "")

    if asker.has("proxy-file"):
        url = asker.given("proxy-file", lambda path: addresses.proxy_url(contents(path))).reveal()
    else:
        url = ask("proxy", "A proxy's URL (Enter for $https_proxy, or no proxy)", proxy)
    return url, ask("ca-file", "A private authority's PEM file (Enter for none)", _authority)


def _authority(text: str) -> str:
    path = _absolute(text)
    authorities(Path(path))
    return path


def _token(asker: Asker, scope: Scope) -> TokenAuth | None:
    def parse(text: str) -> str:
        kind = values.one_of("app", "token")(text)
        if kind == "app" and scope.kind == "enterprise":
            raise ConfigError("must be token, because an App cannot manage an enterprise's runners")
        return kind

    if scope.kind == "enterprise" or asker.has("token-file", "token-env"):
        kind = asker.given("auth", parse, "token")
    else:
        question = "Create a GitHub App, or use a token? app, token"
        kind = asker.ask("auth", question, parse, suggestion="app")
    if kind == "app":
        return None
    needs = " and ".join(sorted({MANAGE_RUNNERS[scope.kind].classic, READ_ACTIONS.classic}))
    question = f"A token; a classic one needs {needs}"
    return TokenAuth(asker.secret("token", question, secrets.token))


def _is_personal(asker: Asker, scope: Scope) -> bool:
    def parse(text: str) -> bool:
        kind = values.one_of("organisation", "personal")(text.lower().replace("z", "s"))
        return kind == "personal"

    return asker.ask(
        "owner", f"What kind of account is {scope.owner}? organisation, personal", parse
    )


def _public_url(text: str) -> str:
    url = addresses.server_url(text if "://" in text else f"https://{values.trim(text)}")
    if is_loopback(urlsplit(url).hostname or ""):
        raise ConfigError("is an address that GitHub cannot reach; give a public one, or none")
    return url.removesuffix("/webhook")


def _polled(asker: Asker, github: str, scope: Scope) -> tuple[str, ...]:
    def parse(text: str) -> tuple[str, ...]:
        found = [addresses.scope(name, github) for name in values.words(text.split(","))]
        if not found or any(each.kind != "repository" for each in found):
            raise ConfigError('must name repositories, such as "acme/api, acme/web"')
        return tuple(each.path for each in found)

    question = f"GitHub lists no repositories for {scope}. Which should be polled, with commas?"
    return asker.ask("repositories", question, parse)


def _audience(asker: Asker, scope: Scope) -> tuple[bool, str]:
    if scope.kind == "repository":
        return asker.ask("public", f"Is {scope} public? yes, no", _yes, "no"), ""
    if not asker.ask("public", "Serve public repositories too? yes, no", _yes, "no"):
        return False, asker.given("runner-group", values.line)
    question = "The runner group that admits only the public repositories to be served"
    return True, asker.ask("runner-group", question, _filled)


def _machines(kinds: tuple[str, ...], public: bool, text: str) -> str:
    kind = values.one_of(*kinds)(text)
    if public and kind == "process":
        raise ConfigError(
            "cannot be process for a public repository, because anyone's pull request would run "
            "on this host as you; choose container or a VM"
        )
    return kind


def _image(asker: Asker, machines: str) -> str:
    def parse(text: str) -> str:
        image = _absolute(text) if machines in ("process", "qemu") else _filled(text)
        if problem := image_problem(machines, image):
            raise ConfigError(f"is not there: {problem}")
        return image

    if machines in _IMAGE_QUESTIONS:
        return asker.ask("image", _IMAGE_QUESTIONS[machines], parse)
    return "" if machines in ("ec2", "hosts") else asker.given("image", _optional(parse))


def _proxmox(asker: Asker) -> Proxmox:
    return Proxmox(
        url=asker.ask("proxmox-url", "Proxmox's address", proxmox_url),
        node=asker.ask("proxmox-node", "The node that runs the VMs", values.name),
        fingerprint=asker.ask(
            "proxmox-fingerprint",
            "Its certificate's SHA-256, if that is self-signed (Enter for none)",
            _optional(proxmox_fingerprint),
            "",
        ),
        token=asker.secret(
            "proxmox-token", "Its API token, as USER@REALM!NAME=SECRET", proxmox_token
        ),
    )


def _ec2(asker: Asker) -> Ec2:
    usual_region = os.environ.get("AWS_DEFAULT_REGION") or None
    return Ec2(
        region=asker.ask("region", "The AWS region", region_name, usual_region),
        stack=asker.ask("stack", "The stack's output Name", values.installation_name, "hostler"),
        subnets=asker.ask(
            "subnets",
            "The stack's output Subnets (Enter for the launch template's)",
            lambda text: subnet_ids(text.split(",")),
            "",
        ),
    )


def _hosts_url(asker: Asker) -> str:
    def parse(text: str) -> str:
        url = urlsplit(addresses.server_url(text if "://" in text else f"https://{text}"))
        if url.scheme != "https" or url.path:
            raise ConfigError('must be https with no path, such as "https://ci.example.com:8443"')
        return url.geturl() if "://" in text or url.port else f"{url.geturl()}:8443"

    return asker.ask("server-url", "This machine's name or address, as hosts reach it", parse)


def _usual_labels(machines: str) -> str:
    if machines in ("proxmox", "ec2", "hosts"):
        return "self-hosted, linux, x64"
    offered = driver_settings(machines).default_labels()
    return ", ".join(["self-hosted", *sorted(offered, key=lambda it: it not in ("linux", "macos"))])


def _labels(text: str) -> tuple[str, ...]:
    """Also as they are pasted from a workflow."""
    labels = values.labels([item.strip(" \"'") for item in text.strip(" []").split(",")])
    if not labels or "windows" in labels:
        raise ConfigError('must be labels such as "self-hosted, linux"; Windows is not supported')
    return labels


def _optional(parse: Callable[[str], str]) -> Callable[[str], str]:
    return lambda text: "" if values.trim(text).lower() in ("", "none", "no") else parse(text)


def _yes(text: str) -> bool:
    return values.one_of("yes", "y", "no", "n")(text).startswith("y")


def _filled(text: str) -> str:
    if not values.line(text):
        raise ConfigError("is empty; give a value")
    return values.line(text)


def _absolute(text: str) -> str:
    """It was typed from the working folder, and will be read from the file's."""
    return str(Path(os.path.expanduser(_filled(text))).absolute())  # noqa: PTH111
