"""Where a driver keeps its machines on the host, and how many more that disk has room for."""

import asyncio
import shutil
from pathlib import Path

from hostler.core.model.errors import Refused
from hostler.core.ports import Capacity


def folder_of(instance_id: str, machines: Path) -> Path:
    if "/" in instance_id or instance_id in ("", ".", ".."):
        raise Refused(f"{instance_id!r} cannot name a machine's folder")
    return machines / instance_id


async def disk_capacity(folder: Path, each_mib: int) -> Capacity:
    free_mib = (await asyncio.to_thread(shutil.disk_usage, folder)).free >> 20
    limit = f"the disk of {folder} has {free_mib} MiB free, and needs {each_mib}"
    return Capacity(free_mib // each_mib, limit)
