"""From macOS 15, a launch agent needs the user's consent to reach the local network.

Commands in a terminal need none, so `join` and `doctor` can work where the agent then does not.
"""

import platform

FIRST_MACOS = 15


def consent_advice() -> str:
    """Return a sentence to add to a message, or "" on a host that asks for no consent."""
    major = platform.mac_ver()[0].partition(".")[0]
    if not major or int(major) < FIRST_MACOS:
        return ""
    return (
        " Under launchd, an agent reaches a coordinator on this Mac's own network only once it is "
        "allowed in System Settings > Privacy & Security > Local Network."
    )
