"""A VM's two disks: an overlay on its base image, and a NoCloud seed. Everything here blocks."""

import re
from pathlib import Path

import msgspec

from hostler.agent.drivers.qemu.tools import Tools, run
from hostler.agent.files import write_private
from hostler.core.model.errors import Refused

OVERLAY = "disk.qcow2"
SEED = "seed.iso"
GUEST_LOG = "/var/log/user-data.log"
# A stock image has too little space for a job. Only what is written takes space on the host.
DEFAULT_DISK_GB = 40

# Until a guest has reported, only the console can say what went wrong. So its log is copied there,
# and when the bootstrap gives up, the copy gets a moment to catch up.
_PREAMBLE = f"""\
#!/bin/bash
(umask 077 && : >>{GUEST_LOG})
tail -n +1 -f {GUEST_LOG} </dev/null >/dev/console 2>&1 &
poweroff() {{ sleep 2; command poweroff "$@"; }}
"""


class Base(msgspec.Struct, frozen=True, rename="kebab"):
    """What `qemu-img info` says."""

    filename: str
    format: str
    virtual_size: int


def probe(tools: Tools, image: str) -> Base:
    if not image:
        raise Refused("the qemu driver needs a base image: set agent.image, or the pool's image")
    if not (Path(image).is_absolute() and Path(image).is_file()):
        raise Refused(f"there is no image {image}: give the absolute path of a file on this host")
    # Resolve the path once, so that an operator can point a link at a new image at any moment.
    answer = run(tools.qemu_img, "info", "--output=json", Path(image).resolve())
    return msgspec.json.decode(answer, type=Base)


def make_overlay(tools: Tools, folder: Path, base: Base, disk_gb: int | None) -> None:
    size = max(base.virtual_size, (disk_gb or DEFAULT_DISK_GB) << 30)
    backing = ("-b", base.filename, "-F", base.format)
    run(tools.qemu_img, "create", "-f", "qcow2", *backing, OVERLAY, str(size), cwd=folder)


def make_seed(tools: Tools, folder: Path, instance_id: str, user_data: str) -> None:
    hostname = re.sub(r"[^a-z0-9]+", "-", instance_id.lower())[-63:].strip("-")
    files = {
        # cloud-init reads YAML, and JSON is valid YAML.
        "meta-data": msgspec.json.encode({"instance-id": instance_id, "local-hostname": hostname}),
        "user-data": (_PREAMBLE + user_data).encode(),
    }
    for name, content in files.items():
        write_private(folder / name, content)
    options = ("-quiet", "-volid", "cidata", "-joliet", "-rock")
    write_private(folder / SEED, run(tools.iso_maker, *options, *files, cwd=folder))
    for name in files:
        (folder / name).unlink()
