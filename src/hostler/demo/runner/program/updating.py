"""The listener's half of a self-update (src/Runner.Listener/SelfUpdaterV2.cs).

It puts the new version beside the old. A script, which outlives it, then makes the switch.
"""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from . import web
from .installation import BIN, ROOT, Json, scaled, version
from .terminal import complain, say, trace_error

_SCRIPT_S = 3.0


def update(offer: Json, work: Path) -> bool:
    """Say whether the listener should now exit, so that the script can finish."""
    target = offer["target_version"]
    say("Runner update in progress, do not shutdown runner.")
    say(f"Downloading {target} runner")
    try:
        _place(_download(offer, work / "_update"), target)
        say("Waiting for current job finish running.\nGenerate and execute update script.")
        script = shutil.copy(BIN / "update.sh.template", work / "_update.sh")
        words = (script, ROOT, os.getpid(), version(), target, scaled(_SCRIPT_S))
        subprocess.Popen(["/bin/sh", *map(str, words)])
        say("Runner will exit shortly for update, should be back online within 10 seconds.")
        return True
    except (web.Failed, OSError, ValueError, subprocess.CalledProcessError) as error:
        trace_error("SelfUpdaterV2", error)
        complain(f"Runner update failed: {error}")
        return False
    finally:
        say("Runner update process finished.")


def _download(offer: Json, folder: Path) -> Path:
    package = web.send("GET", offer["download_url"], {})
    if (checksum := hashlib.sha256(package).hexdigest()) != offer["sha256_checksum"]:
        raise ValueError(f"Computed runner hash {checksum} did not match expected Runner Hash")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    subprocess.run(["tar", "-xzf", "-"], cwd=folder, input=package, check=True)
    return folder


def _place(unpacked: Path, target: str) -> None:
    for path in unpacked.iterdir():
        if path.is_dir():
            shutil.copytree(path, ROOT / f"{path.name}.{target}", dirs_exist_ok=True)
        else:
            (ROOT / path.name).unlink(missing_ok=True)
            shutil.copy(path, ROOT)
