"""The answers as a short, commented configuration."""

import json
import os
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

from hostler.cli.wizard.answers import Answers
from hostler.cli.wizard.questions import GITHUB
from hostler.config.pools import default_name
from hostler.core.model.settings import AppAuth, Secret

Keep = Callable[[str, Secret], str]  # stores a secret under a name like this one, and says where


_COMMENT_COLUMN = 34
_DRIVERS = {
    "container": "a Docker or Podman container for each job",
    "process": "no security boundary: jobs run here, as this user",
}


def compose(answers: Answers, keep: Keep) -> str:
    # [github] is worked out first, so that a new App's key is stored before anything can fail.

    github = list(_github(answers, keep))
    parts = [
        ["# Test with `hostler doctor`, run with `hostler serve`. Keys: docs/configuration.md."],
        [_key("name", answers.ec2.stack, "the stack's output Name")] if answers.ec2 else [],
        github,
        _table("server", _server(answers)),
        _table("network", _network(answers, keep)),
        *_machines(answers, keep),
        list(_pool(answers)),
    ]
    return "\n\n".join("\n".join(part) for part in parts if part) + "\n"


def _github(answers: Answers, keep: Keep) -> Iterator[str]:
    yield "[github]"
    if answers.github != GITHUB:
        yield _key("url", answers.github)
    yield _key("scope", answers.scope.path, "where runners register")
    if isinstance(answers.auth, AppAuth):
        key_file = keep(f"app-{answers.auth.app_id}.pem", answers.auth.private_key)
        yield _key("app_id", int(answers.auth.app_id))
        yield _key("private_key_file", key_file)
    elif answers.auth:
        yield _key("token_file", keep("github-token", answers.auth.token))
    if answers.webhook_secret:
        yield _key("webhook_secret_file", keep("webhook-secret", answers.webhook_secret))
    else:
        yield "# With no webhook_secret, polling finds the jobs."


def _server(answers: Answers) -> Iterator[str]:
    if answers.public_url:
        yield _key("url", answers.public_url, "GitHub posts to /webhook here")
        yield _key("listen", "127.0.0.1:8080", "behind your proxy; or add tls_cert and tls_key")
    elif answers.hosts_url:
        url = urlsplit(answers.hosts_url)
        everywhere = "[::]" if ":" in (url.hostname or "") else ""
        yield _key("url", answers.hosts_url, "hosts dial this")
        yield _key("listen", f"{everywhere}:{url.port or 443}")
        yield _key("tls", "self-signed", "a host's token pins the certificate")


def _network(answers: Answers, keep: Keep) -> Iterator[str]:
    if "@" in answers.proxy:
        yield _key("proxy_file", keep("proxy", Secret(answers.proxy)))
    elif answers.proxy:
        yield _key("proxy", answers.proxy, "for machines and their jobs too")
    if answers.ca_file:
        yield _key("ca_file", answers.ca_file, "trusted as well as the system's authorities")


def _machines(answers: Answers, keep: Keep) -> Iterator[list[str]]:
    if answers.ec2:
        table = _key("table", answers.ec2.stack, "the stack's output Table")
        yield ["[aws]", _key("region", answers.ec2.region)]
        yield ["[store]", _key("kind", "dynamodb"), table]
    elif answers.machines != "hosts":
        yield _table("agent", _agent(answers, keep))


def _agent(answers: Answers, keep: Keep) -> Iterator[str]:
    yield _key("driver", answers.machines, _DRIVERS.get(answers.machines, "a VM for each job"))
    if answers.image:
        yield _key("image", answers.image)
    if proxmox := answers.proxmox:
        yield _key("proxmox.url", proxmox.url)
        yield _key("proxmox.node", proxmox.node)
        yield _key("proxmox.token_file", keep("proxmox-token", proxmox.token))
        if proxmox.fingerprint:
            yield _key("proxmox.fingerprint", proxmox.fingerprint)
    if answers.public and answers.machines == "container":
        yield _key("cpus", min(2, os.cpu_count() or 1), "so that no job can starve the host")
        yield _key("memory", "4GiB")


def _pool(answers: Answers) -> Iterator[str]:
    yield "[[pools]]"
    yield _key("name", default_name(tuple(answers.labels)), "a pause and a budget go by this")
    yield _key("labels", answers.labels, "a job may name any of these, and no others")
    yield _key("max", 4, "machines at once; `warm = 1` keeps one ready")
    if answers.runner_group:
        yield _key("runner_group", answers.runner_group)
    if answers.repositories:
        yield _key("repositories", answers.repositories, "what is polled")
    if answers.public:
        yield _key("allow_public", True, "any job may be hostile: add no reuse, docker or mounts")
        yield _key("sudo", False)
        yield _key("job_timeout", "1h", "ends any longer job, whatever its timeout-minutes")
    if ec2 := answers.ec2:
        yield _key("ec2.launch_template", ec2.stack, "the stack's output LaunchTemplate")
        if ec2.subnets:
            yield _key("ec2.subnets", ec2.subnets)


def _table(name: str, keys: Iterator[str]) -> list[str]:
    lines = list(keys)
    return lines and [f"[{name}]", *lines]


def _key(name: str, value: object, comment: str = "") -> str:
    """JSON's strings, numbers and arrays are TOML's too. An answer never becomes a variable."""
    line = f"{name} = {json.dumps(value, ensure_ascii=False)}".replace("${", "$${")
    return f"{line:{_COMMENT_COLUMN}}  # {comment}" if comment else line
