"""The version that a build gets: the release series, then the number of commits in its history.

pip upgrades from a git URL only if the version has changed. A commit's history holds its parents'
and itself, so each commit installs as a higher version than they do, with no tag to remember.
"""

import subprocess
from pathlib import Path

SERIES = "0.2"


def version() -> str:
    root = Path(__file__).parent
    if not (root / ".git").exists():  # an exported tree, which may lie inside another repository
        return f"{SERIES}.0"
    count = subprocess.check_output(["git", "rev-list", "--count", "HEAD"], cwd=root, text=True)
    return f"{SERIES}.{count.strip()}"
