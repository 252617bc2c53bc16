"""Keeping secrets out of what is printed."""


class Secret:
    """Text that does not show in a log line, a repr or a traceback."""

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def reveal(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return "<secret>"
