"""Showing outside text within our own sentences, so that a reader can see where it ends."""

import re

_PLAIN_NAME = re.compile(r"[\w.@/+-]*\w", re.ASCII)
_INNER_MARKS = str.maketrans("“”", '""')


def quoted(text: str) -> str:
    """The marks are curly, because programs' messages are full of straight ones."""
    return f"“{text.translate(_INNER_MARKS)}”"


def named(name: str) -> str:
    """A name, quoted unless it is one plain word."""
    return name if _PLAIN_NAME.fullmatch(name) else quoted(name)
