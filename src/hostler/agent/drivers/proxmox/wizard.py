"""What `hostler init` asks and writes for this driver."""

from collections.abc import Iterator

from hostler.agent.drivers.proxmox.settings import proxmox_fingerprint, proxmox_token, proxmox_url
from hostler.agent.drivers.wizard import Questions
from hostler.config import values
from hostler.config.prompts import Asker, Key, optional


def _server(asker: Asker, public: bool) -> Iterator[Key]:
    yield Key("proxmox.url", asker.ask("proxmox-url", "Proxmox's address", proxmox_url))
    yield Key("proxmox.node", asker.ask("proxmox-node", "The node that runs the VMs", values.name))
    question = "Its certificate's SHA-256, if that is self-signed (Enter for none)"
    fingerprint = asker.ask("proxmox-fingerprint", question, optional(proxmox_fingerprint), "")
    question = "Its API token, as USER@REALM!NAME=SECRET"
    yield Key("proxmox.token", asker.secret("proxmox-token", question, proxmox_token))
    if fingerprint:
        yield Key("proxmox.fingerprint", fingerprint)


QUESTIONS = Questions("a VM for each job", "The id or name of the VM template", _server)
