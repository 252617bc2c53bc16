"""The options of `hostler init` that answer this driver's questions."""

import click

OPTIONS = [
    click.option("--proxmox-url", metavar="URL", help="Such as https://pve.example.com:8006."),
    click.option("--proxmox-node", metavar="NAME", help="The node that runs the VMs."),
    click.option("--proxmox-fingerprint", metavar="SHA256", help="Of a self-signed certificate."),
    click.option("--proxmox-token-file", metavar="PATH", help="Holds the API token; - is stdin."),
    click.option(
        "--proxmox-token-env", metavar="NAME", help="The variable that holds the API token."
    ),
]
