"""The listener's half of a self-update (src/Runner.Listener/SelfUpdaterV2.cs).

It puts the new version beside the old. A script, which outlives it, then makes the switch.
"""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from .client import web
from .client.proxies import runners_rule
from .installation import ROOT, Json, version
from .terminal import complain, say, trace_error


def update(offer: Json, work: Path) -> bool:
    """Say whether the listener should now exit, so that the script can finish."""
    target = offer["target_version"]
    say("Runner update in progress, do not shutdown runner.")
    say(f"Downloading {target} runner")
    try:
        _place(_download(offer, work / "_update"), target)
        say("Waiting for current job finish running.\nGenerate and execute update script.")
        (work / "_update.sh").write_text(_script(target), "utf-8")
        subprocess.Popen(["bash", work / "_update.sh"])
        say("Runner will exit shortly for update, should be back online within 10 seconds.")
        return True
    except (web.Failed, OSError, ValueError, subprocess.CalledProcessError) as error:
        trace_error("SelfUpdaterV2", error)
        complain(f"Runner update failed: {error}")
        return False
    finally:
        say("Runner update process finished.")


def _download(offer: Json, folder: Path) -> Path:
    package = web.send("GET", offer["download_url"], {}, rule=runners_rule)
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


def _script(target: str) -> str:
    """The template is the new version's, which may be a real runner."""
    script = (ROOT / f"bin.{target}/update.sh.template").read_text("utf-8")
    values = {
        "_PROCESS_ID_": os.getpid(),
        "_ROOT_FOLDER_": ROOT,
        "_EXIST_RUNNER_VERSION_": version(),
        "_DOWNLOAD_RUNNER_VERSION_": target,
        "_UPDATE_LOG_": ROOT / "_diag/SelfUpdate.log",
        "_RESTART_INTERACTIVE_RUNNER_": 0,
    }
    for name, value in values.items():
        script = script.replace(name, str(value))
    return script
