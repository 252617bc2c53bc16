"""Reading `data/`, putting it where Hostler looks, and comparing with it."""

import base64
import json
import shutil
import time
from pathlib import Path

DATA = Path(__file__).with_name("data")
WRITTEN_AT = 1767225600  # the time by the stored records' clock


def document(name):
    return json.loads((DATA / name).read_bytes())


def lines(name):
    return set((DATA / name).read_text().splitlines())


def losses(released, found, path=""):
    """Say where `found` lacks a released value. Only an object may have gained something."""
    if isinstance(released, dict) and isinstance(found, dict):
        gone = [f"{path}/{key} is gone" for key in released if key not in found]
        pairs = [(key, released[key], found[key]) for key in released if key in found]
    elif isinstance(released, list) and isinstance(found, list) and len(released) == len(found):
        gone, pairs = [], zip(range(len(found)), released, found, strict=True)
    else:
        return [] if released == found else [f"{path} was {released!r}, and is {found!r}"]
    return gone + [loss for key, was, now in pairs for loss in losses(was, now, f"{path}/{key}")]


def restore_folder(name, folder):
    folder.mkdir(mode=0o700)
    for relative, entry in document(name).items():
        path = folder / relative
        if "text" in entry:
            path.write_text(entry["text"])
        elif "base64" in entry:
            path.write_bytes(base64.b64decode(entry["base64"]))
        else:
            path.mkdir()
        path.chmod(int(entry["mode"], 8))


def restore_sqlite(state_dir):
    restore_folder("sqlite/state_dir.json", state_dir)
    return Path(shutil.copy(DATA / "sqlite/hostler.db", state_dir))


async def restore_table(call):
    """`call` asks DynamoDB about the table. Items expire as if they had been written just now."""
    table = document("dynamodb/table.json")
    items = table.pop("Items")
    await call("CreateTable", BillingMode="PAY_PER_REQUEST", **table)
    for item in items:
        if expiry := item.get("expires_at"):
            expiry["N"] = str(int(expiry["N"]) - WRITTEN_AT + int(time.time()))
        await call("PutItem", Item=item)
