"""The versions of GitHub's runner, such as 2.336.0."""

import re

VERSION_PATTERN = r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9}"


def is_newer(version: str, than: str) -> bool:
    """A version that cannot be read is neither newer nor older than any other."""
    if not all(re.fullmatch(VERSION_PATTERN, each) for each in (version, than)):
        return False
    return [*map(int, version.split("."))] > [*map(int, than.split("."))]
